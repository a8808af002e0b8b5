//! Keeping out of a snapshot what the state does not hold.
//!
//! Strings that share a buffer are stored with the whole of it. The rest of that buffer is spare room, or text that has
//! been cut off, and may be anything that the actor once had in memory.

/// The parts of buffers that values show.
#[derive(Default)]
pub(super) struct Shown(Vec<Part>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Part {
    /// The snapshot's offset of the buffer's mark, which its length and its bytes follow.
    buffer: u32,
    from: u32,
    to: u32,
}

impl Shown {
    pub fn add(&mut self, buffer: u32, from: u32, length: u32) {
        let to = from.saturating_add(length);
        match self.0.last_mut() {
            Some(last) if last.buffer == buffer && (last.from..=last.to).contains(&from) => last.to = to.max(last.to),
            _ => self.0.push(Part { buffer, from, to }),
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn size(&self) -> usize {
        size_of_val(&*self.0)
    }

    /// Sets the rest of each buffer to zeros. The guest chose the numbers, so this only ever moves forward.
    pub fn erase_rest(mut self, snapshot: &mut [u8]) {
        self.0.sort_unstable();
        let mut done = 0;
        for parts in self.0.chunk_by(|one, other| one.buffer == other.buffer) {
            let start = parts[0].buffer as usize + 5;
            let Some(&room) = snapshot.get(..start).and_then(<[u8]>::last_chunk) else { return };
            let room = u32::from_le_bytes(room);
            done = start.max(done);
            for (from, to) in parts.iter().map(|part| (part.from, part.to)).chain([(room, room)]) {
                snapshot.get_mut(done..start + from as usize).unwrap_or_default().fill(0);
                done = done.max(start + to as usize);
            }
        }
    }
}
