//! Getting a state out of an instance and into a new one. All that it takes is drawn from the plugin's reserve.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use hanki_abi::actor::{Layout, Plan};
use hanki_abi::wire::Reader;
use smallvec::SmallVec;

use super::unshown::Shown;
use super::{Program, journal};
use crate::Data;
use crate::budget::{Hold, Resource};
use crate::call::{self, Frame};
use crate::engine::{memory, stack};
use crate::error::Stop;
use crate::module::Instance;
use crate::owner::Owner;

/// The most that one `read` gives.
const LARGEST_READ: usize = 1 << 20;
/// About what an entry of one of the maps below takes.
const ENTRY_BYTES: usize = 40;
/// The slowest that a state is expected to move, in bytes a second.
const SLOWEST: f64 = (4 << 20) as f64;

/// A snapshot of one actor.
pub(crate) struct Image {
    pub bytes: Vec<u8>,
    /// `None` for a component from another language.
    pub layout: Option<Arc<Layout>>,
    /// Where each field starts.
    pub offsets: SmallVec<u32, 4>,
    /// How long it took to make.
    pub took: Duration,
    pub _charge: Hold,
}

/// What a new instance starts from, before the journal.
#[derive(Clone)]
pub(crate) struct Base {
    pub image: Arc<Image>,
    /// `None` for a component from another language.
    pub plan: Option<Arc<Plan>>,
}

/// How often an instance holds each handle.
pub(super) type Counts = HashMap<u32, i64>;

/// What `hanki:plugin/state` works on. While an instance has one, its other imports have no effect.
pub(crate) struct Upkeep {
    written: Vec<u8>,
    seen: HashMap<(u32, u32, u32), u32>,
    shown: Shown,
    image: Option<Arc<Image>>,
    remembered: HashMap<(u32, u32), (u32, u32, u32)>,
    counts: Counts,
    journal: Vec<u8>,
    /// The offset of the next record to replay.
    at: usize,
    charge: Hold,
}

/// Runs upkeep under a time limit of its own: no caller's deadline or cancelling can leave it half done.
pub(super) fn apart<R>(time: Option<Duration>, work: impl FnOnce() -> Result<R, Stop>) -> Result<R, Stop> {
    stack::with_fresh_room(|| Frame::apart(time).run(work))
}

/// The time limit, and more in proportion for moving that many bytes.
pub(super) fn time_to_move(owner: &Owner, bytes: u64) -> Option<Duration> {
    owner.terms.limits.timeout.map(|limit| limit.saturating_add(Duration::from_secs_f64(bytes as f64 / SLOWEST)))
}

/// Snapshots an instance that is between messages. After a failure the instance is of no more use.
pub(super) fn save(instance: &mut Instance, program: &Program) -> Result<(Base, Counts), Stop> {
    let (started, budget) = (Instant::now(), instance.state().owner.budget.clone());
    let Some(kind) = program.kind() else {
        let (bytes, _) = with(instance, None, |instance| instance.take_snapshot())?;
        let _charge = budget.hold(Resource::Reserve, bytes.len() as u64)?;
        let image = Image { bytes, layout: None, offsets: SmallVec::new(), took: started.elapsed(), _charge };
        return Ok((Base { image: Arc::new(image), plan: None }, Counts::default()));
    };
    let (offsets, mut upkeep) = with(instance, None, |instance| {
        let memory = instance.state().limiter.used() as usize;
        instance.state_mut().upkeep()?.expect_about(memory);
        let reply = instance.call_entry(kind.declared.save, &[])?;
        Ok(Reader::new(reply, reply.len()).whole(Vec::<u32>::read).map_err(Stop::from)?)
    })?;
    if offsets.len() != kind.layout.fields().len() {
        return Err(Stop::trap("its snapshot does not have the fields that its manifest lists"));
    }
    std::mem::take(&mut upkeep.shown).erase_rest(&mut upkeep.written);
    upkeep.written.shrink_to_fit();
    upkeep.charge.resize(upkeep.written.len() as u64)?;
    let Upkeep { written: bytes, counts, charge: _charge, .. } = *upkeep;
    let image = Image {
        bytes,
        layout: Some(kind.layout.clone()),
        offsets: offsets[..].into(),
        took: started.elapsed(),
        _charge,
    };
    Ok((Base { image: Arc::new(image), plan: Some(kind.plan(&kind.layout).map_err(Stop::trap)?) }, counts))
}

/// Brings a new instance to the state that a snapshot and a journal describe.
pub(super) fn restore(instance: &mut Instance, base: Option<&Base>, journal: &mut Vec<u8>) -> Result<Counts, Stop> {
    let outcome = with(instance, base.map(|base| base.image.clone()), |instance| {
        match base {
            Some(Base { image, plan: Some(plan) }) => {
                _ = instance.call_entry(plan.entry, &plan.arguments(&image.offsets))?
            }
            Some(Base { image, plan: None }) => instance.restore_snapshot(&image.bytes)?,
            None => {}
        }
        let upkeep = instance.state_mut().upkeep()?;
        (upkeep.image, upkeep.remembered) = Default::default();
        std::mem::swap(&mut upkeep.journal, journal);
        let replayed = replay(instance);
        std::mem::swap(&mut instance.state_mut().upkeep()?.journal, journal);
        replayed
    });
    outcome.map(|((), upkeep)| upkeep.counts)
}

fn replay(instance: &mut Instance) -> wasmtime::Result<()> {
    let mut message = Vec::new();
    loop {
        let Upkeep { journal, at, counts, .. } = instance.state_mut().upkeep()?;
        match journal::next(journal, at) {
            None => return Ok(()),
            Some((journal::IMPORT, _)) => return Err(diverged().into()),
            Some((journal::GAINS, numbers)) => numbers
                .as_chunks()
                .0
                .iter()
                .for_each(|number| *counts.entry(u32::from_le_bytes(*number)).or_default() += 1),
            Some((entry, arguments)) => {
                arguments.clone_into(&mut message);
                instance.call_entry(entry, &message)?;
            }
        }
    }
}

pub(super) fn with<R>(
    instance: &mut Instance,
    image: Option<Arc<Image>>,
    work: impl FnOnce(&mut Instance) -> wasmtime::Result<R>,
) -> Result<(R, Box<Upkeep>), Stop> {
    let state = instance.state_mut();
    let (written, seen, shown, remembered, counts, journal, at) = Default::default();
    let charge = state.owner.budget.empty_hold(Resource::Reserve);
    state.upkeep = Some(Box::new(Upkeep { written, seen, shown, image, remembered, counts, journal, at, charge }));
    let was_on_reserve = std::mem::replace(&mut state.limiter.is_on_reserve, true);
    let outcome = instance.run(work);
    let state = instance.state_mut();
    state.limiter.is_on_reserve = was_on_reserve;
    let upkeep = state.upkeep.take().expect("it was just put there");
    outcome.map(|answer| (answer, upkeep))
}

fn diverged() -> Stop {
    Stop::trap("it did not do again what its journal says that it did")
}

impl Upkeep {
    /// The journal's answer to an import, which has to be the one that was made the first time.
    pub fn answer<R: Data>(&mut self, fingerprint: u64) -> Result<R, Stop> {
        let answer = match journal::next(&self.journal, &mut self.at) {
            Some((journal::IMPORT, record)) => {
                record.strip_prefix(&fingerprint.to_le_bytes()).or_else(|| record.strip_prefix(&journal::UNCHECKED))
            }
            None if self.journal.is_empty() => {
                return Err(Stop::trap("saving or restoring a state may have no effects"));
            }
            _ => None,
        };
        Ok(Reader::new(answer.ok_or_else(diverged)?, usize::MAX).whole(R::read)?)
    }

    /// Makes room at once for a large snapshot, most of whose cost would otherwise be page faults.
    fn expect_about(&mut self, bytes: usize) {
        if bytes >= memory::LARGE && self.written.try_reserve(bytes).is_ok() {
            memory::prefer_huge_pages(self.written.as_ptr(), self.written.capacity());
        }
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        let length = self.written.len() + bytes.len();
        if length > u32::MAX as usize {
            return Err(crate::Fault::OutOfMemory.into());
        }
        // Room that is never written to is never resident, so only the length is charged.
        self.charge(length)?;
        self.written.extend_from_slice(bytes);
        Ok(())
    }

    pub fn seen(&mut self, identity: (u32, u32, u32), at: u32) -> Result<u32, Stop> {
        self.charge_entry(self.seen.len())?;
        Ok(*self.seen.entry(identity).or_insert(at))
    }

    pub fn seen_part(&mut self, address: u32, room: u32, at: u32, from: u32, length: u32) -> Result<u32, Stop> {
        let first = self.seen((0, address, room), at)?;
        self.charge_entry(self.shown.len())?;
        self.shown.add(first, from, length);
        Ok(first)
    }

    pub fn count(&mut self, handle: u32, change: i64) -> Result<(), Stop> {
        self.charge_entry(self.counts.len())?;
        *self.counts.entry(handle).or_default() += change;
        Ok(())
    }

    pub fn read(&self, at: u32, most: u32) -> Vec<u8> {
        let rest = self.image.as_ref().and_then(|image| image.bytes.get(at as usize..)).unwrap_or_default();
        rest[..rest.len().min(most as usize).min(LARGEST_READ)].into()
    }

    pub fn remember(&mut self, key: (u32, u32), words: (u32, u32, u32)) -> Result<(), Stop> {
        self.charge_entry(self.remembered.len())?;
        self.remembered.insert(key, words);
        Ok(())
    }

    pub fn recall(&self, key: (u32, u32)) -> Option<(u32, u32, u32)> {
        self.remembered.get(&key).copied()
    }

    fn charge_entry(&mut self, entries: usize) -> Result<(), Stop> {
        if entries % 1024 == 1023 { call::check().and_then(|()| self.charge(self.written.len())) } else { Ok(()) }
    }

    fn charge(&mut self, written: usize) -> Result<(), Stop> {
        let entries = self.seen.len() + self.remembered.len() + self.counts.len();
        Ok(self.charge.resize((written + entries * ENTRY_BYTES + self.shown.size()) as u64)?)
    }
}
