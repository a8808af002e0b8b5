//! Where a plugin's printing goes.

use std::sync::Arc;

use super::terminal;
use crate::call;
use crate::error::Stop;
use crate::owner::Owner;
use crate::text::{printable, size};

/// Text goes out in pieces of this size, with a look at the deadline between them.
const PIECE: usize = 32 << 10;

#[derive(Clone, Default)]
pub(crate) enum Console {
    /// `tracing` events.
    #[default]
    Log,
    Lines(Arc<dyn Fn(&str) + Send + Sync>),
    /// This process's own streams. Without standard output, all goes to standard error.
    Terminal {
        has_stdout: bool,
    },
    Withheld,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stream {
    Out,
    Error,
}

/// What one call has printed.
#[derive(Default)]
pub(crate) struct Output {
    /// For each stream, the start of a line or of a character whose end has not come yet.
    unfinished: [Vec<u8>; 2],
    captured: u64,
    has_dropped: bool,
    has_used_terminal: bool,
}

impl Output {
    pub fn write(&mut self, owner: &Owner, stream: Stream, bytes: &[u8]) -> Result<(), Stop> {
        for (number, piece) in bytes.chunks(PIECE).enumerate() {
            if number > 0 {
                call::check()?;
            }
            match owner.terms.console {
                Console::Withheld => {}
                Console::Terminal { has_stdout } => {
                    self.show(owner, if has_stdout { stream } else { Stream::Error }, piece)?
                }
                Console::Log | Console::Lines(_) => self.capture(owner, stream, piece),
            }
        }
        Ok(())
    }

    pub fn flush(&self) -> Result<(), Stop> {
        if self.has_used_terminal { terminal::flush() } else { Ok(()) }
    }

    /// Ends a call: hands over its last line, and starts the count again.
    pub fn finish(&mut self, owner: &Owner) -> Result<(), Stop> {
        let ended = std::mem::take(self);
        if !matches!(owner.terms.console, Console::Terminal { .. }) {
            ended.unfinished.iter().filter(|line| !line.is_empty()).for_each(|line| emit(owner, line));
        }
        if ended.has_dropped {
            emit(
                owner,
                format!("[output past the limit of {} for a call was dropped]", size(owner.terms.limits.console))
                    .as_bytes(),
            );
        }
        ended.flush()
    }

    /// A pipe or a file gets the very bytes. A terminal would obey some of them, so only trusted code may send it those.
    fn show(&mut self, owner: &Owner, stream: Stream, bytes: &[u8]) -> Result<(), Stop> {
        self.has_used_terminal = true;
        if owner.terms.is_trusted || !terminal::is_terminal(stream) {
            return terminal::write(stream, bytes);
        }
        let pending = &mut self.unfinished[stream as usize];
        pending.extend_from_slice(bytes);
        let cut_short = str::from_utf8(pending).err().filter(|error| error.error_len().is_none());
        let rest = pending.split_off(cut_short.map_or(pending.len(), |error| error.valid_up_to()));
        let whole = std::mem::replace(pending, rest);
        terminal::write(stream, printable(&String::from_utf8_lossy(&whole).replace("\r\n", "\n")).as_bytes())
    }

    fn capture(&mut self, owner: &Owner, stream: Stream, bytes: &[u8]) {
        let (mut room, mut is_first_loss) = (bytes.len() as u64, true);
        // The limit is a total over a call and all the calls inside it, whichever instances they go to.
        for (depth, above) in owner.lineage().enumerate() {
            let counted = call::count_printed(&above.cancellations, bytes.len() as u64);
            let Some(before) = counted.or((depth == 0).then_some(self.captured)) else { continue };
            room = room.min(above.terms.limits.console.saturating_sub(before));
            is_first_loss &= before <= above.terms.limits.console;
        }
        let kept = &bytes[..room as usize];
        self.captured += bytes.len() as u64;
        self.has_dropped |= is_first_loss && kept.len() < bytes.len();
        let line = &mut self.unfinished[stream as usize];
        for part in kept.split_inclusive(|&byte| byte == b'\n') {
            line.extend_from_slice(part);
            if let Some(whole) = line.strip_suffix(b"\n") {
                emit(owner, whole.trim_suffix(b"\r"));
                line.clear();
            }
        }
    }
}

fn emit(owner: &Owner, line: &[u8]) {
    let line = String::from_utf8_lossy(line);
    match &owner.terms.console {
        Console::Lines(each_line) => each_line(&printable(&line)),
        _ => tracing::info!(target: "hanki::console", "{}", printable(&line)),
    }
}
