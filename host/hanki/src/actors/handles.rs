//! What a guest refers to by number. An actor's table outlives its instances; a function's lasts for one call.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use foldhash::HashMap;

use super::{Actor, Promise};
use crate::Fault;
use crate::budget::{Budget, Hold, Resource};
use crate::error::Stop;
use crate::sys::Loaded;
use crate::sys::net::Conn;

/// In every table, what has ended or was never there.
pub(super) const GONE: u32 = 0;
/// In an actor's table, that actor. It is no entry, or the actor would keep itself alive.
pub(crate) const MYSELF: u32 = 2;
/// Entries are charged for this many at a time, at about what they take.
const STEP: usize = 32;
const ENTRY_BYTES: usize = 128;

#[derive(Clone)]
pub(crate) enum Thing {
    Gone,
    Actor(Arc<Actor>),
    Module(Arc<Loaded>),
    Future(Arc<Promise>),
    Conn(Arc<Conn>),
}

/// A message or a reply on its way between two tables.
#[derive(Default)]
pub(crate) struct Parcel {
    pub bytes: Vec<u8>,
    pub things: Things,
}

/// The offset of each handle in a message, and what it stands for.
#[derive(Default)]
pub(crate) struct Things(Vec<(usize, Thing)>);

#[derive(Default)]
pub(crate) struct Handles {
    /// Set in an actor's table, whose changes are provisional until its message is answered.
    me: Option<Weak<Actor>>,
    /// Most actors never hold a handle.
    table: Option<Box<Table>>,
}

/// Futures and connections are counted, and have odd numbers, which come round again. The rest have even numbers that
/// are never used twice, so a stale one finds nothing.
#[derive(Default)]
struct Table {
    entries: HashMap<u32, Entry>,
    /// By address, so that one thing has one number.
    numbers: HashMap<usize, u32>,
    last_even: u32,
    last_odd: u32,
    /// How many entries there were after the last look for actors that have ended.
    kept: usize,
    charge: Option<Hold>,
    /// By the message in hand.
    changes: Vec<Change>,
    /// What `module.share!` has offered to modules loaded later.
    shared: Vec<Arc<Loaded>>,
}

struct Entry {
    thing: Thing,
    count: i64,
}

enum Change {
    /// A new entry, or one more count.
    Gained(u32),
    Released(u32),
    /// The message itself spawned or opened it.
    Made(Thing),
}

impl Handles {
    pub fn of_actor(me: Weak<Actor>) -> Handles {
        Handles { me: Some(me), table: None }
    }

    pub fn get(&self, number: u32) -> Thing {
        match (number, &self.me) {
            (MYSELF, Some(me)) => me.upgrade().map(Thing::Actor),
            _ => self.table.as_ref().and_then(|table| table.entries.get(&number)).map(|entry| entry.thing.clone()),
        }
        .unwrap_or(Thing::Gone)
    }

    /// Enters something that this guest has just made.
    pub fn add(&mut self, thing: Thing, budget: &Arc<Budget>) -> Result<u32, Stop> {
        if self.me.is_some() && matches!(thing, Thing::Actor(_) | Thing::Conn(_)) {
            self.table().changes.push(Change::Made(thing.clone()));
        }
        self.gain(thing, budget)
    }

    pub fn release(&mut self, number: u32) {
        match (&mut self.table, &self.me) {
            // The reply may yet hold it, and a fault would bring it back. No entry can be released more often than gained.
            (Some(table), Some(_)) => {
                if let Some(entry) = table.entries.get_mut(&number).filter(|entry| number % 2 == 1 && entry.count > 0) {
                    entry.count -= 1;
                    table.changes.push(Change::Released(number));
                }
            }
            (Some(table), None) if number % 2 == 1 => table.lose(number),
            _ => {}
        }
    }

    pub fn remove(&mut self, number: u32) {
        self.table().remove(number);
    }

    pub fn shared(&mut self) -> &mut Vec<Arc<Loaded>> {
        &mut self.table().shared
    }

    /// Parts a message of this guest's from its list of handles, and looks those up.
    pub fn export<'a>(&self, message: &'a [u8], has_handles: bool) -> Result<(&'a [u8], Things), Stop> {
        if !has_handles {
            return Ok((message, Things::default()));
        }
        let look_up = || {
            let (rest, count) = message.split_last_chunk()?;
            let listed = rest.len().checked_sub(u32::from_le_bytes(*count) as usize * 4)?;
            let (bytes, offsets) = rest.split_at(listed);
            let thing = |offset: &[u8; 4]| {
                let offset = u32::from_le_bytes(*offset) as usize;
                let thing = self.get(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?));
                if let Thing::Actor(actor) = &thing {
                    actor.is_known.store(true, Relaxed);
                }
                Some((offset, thing))
            };
            let offsets = Some(offsets).filter(|offsets| offsets.len() <= bytes.len())?;
            Some((bytes, Things(offsets.as_chunks().0.iter().map(thing).collect::<Option<_>>()?)))
        };
        look_up().ok_or_else(|| Stop::trap("the message is malformed: its list of handles is wrong"))
    }

    /// A message with this table's numbers in it. The guest gains a count of each handle.
    pub fn import<'a>(
        &mut self,
        bytes: impl Into<Cow<'a, [u8]>>,
        things: &Things,
        budget: &Arc<Budget>,
    ) -> Result<Cow<'a, [u8]>, Stop> {
        let mut bytes = bytes.into();
        for (offset, thing) in &things.0 {
            bytes.to_mut()[*offset..][..4].copy_from_slice(&self.gain(thing.clone(), budget)?.to_le_bytes());
        }
        Ok(bytes)
    }

    #[inline]
    pub(super) fn has_changes(&self) -> bool {
        self.table.as_ref().is_some_and(|table| !table.changes.is_empty())
    }

    /// The counted handles that the message in hand has gained, once for each count.
    pub(super) fn gains(&self) -> impl Iterator<Item = u32> {
        self.table.iter().flat_map(|table| &table.changes).filter_map(|change| match change {
            Change::Gained(number) if number % 2 == 1 => Some(*number),
            _ => None,
        })
    }

    /// The message was answered.
    pub(super) fn commit(&mut self) {
        let Some(table) = &mut self.table else { return };
        for change in std::mem::take(&mut table.changes) {
            match change {
                Change::Released(number) if table.entries.get(&number).is_some_and(|entry| entry.count == 0) => {
                    table.remove(number)
                }
                _ => {}
            }
        }
    }

    /// The message faulted.
    pub(super) fn undo(&mut self) {
        let Some(table) = &mut self.table else { return };
        for change in std::mem::take(&mut table.changes).into_iter().rev() {
            match change {
                Change::Gained(number) => table.lose(number),
                Change::Released(number) => _ = table.entries.entry(number).and_modify(|entry| entry.count += 1),
                Change::Made(Thing::Conn(connection)) => connection.close(),
                Change::Made(Thing::Actor(actor)) if !actor.is_known.load(Relaxed) => actor.stop(),
                Change::Made(_) => {}
            }
        }
    }

    /// Keeps only what a snapshot holds, and modules that still have mail to handle.
    pub(super) fn sweep(&mut self, held: &HashMap<u32, i64>) {
        let Some(table) = &mut self.table else { return };
        table.retain(|number, entry| {
            held.contains_key(&number) || matches!(&entry.thing, Thing::Module(it) if it.has_mail())
        });
    }

    /// Sets the counts to those of a new instance, which shares values differently.
    pub(super) fn recount(&mut self, counts: &HashMap<u32, i64>) {
        let Some(table) = &mut self.table else { return };
        table.retain(|number, entry| {
            entry.count = if number % 2 == 1 { counts.get(&number).copied().unwrap_or(0) } else { 1 };
            entry.count > 0
        });
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (u32, &Thing)> {
        self.table.iter().flat_map(|table| &table.entries).map(|(number, entry)| (*number, &entry.thing))
    }

    /// The last even number given out. A stored state may hold any up to it.
    pub(super) fn last(&self) -> u32 {
        self.table.as_ref().map_or(0, |table| table.last_even)
    }

    /// Fills the table of an actor that was stored.
    pub(super) fn restore(&mut self, last: u32, entries: Vec<(u32, Thing)>, budget: &Arc<Budget>) -> Result<(), Stop> {
        if last != 0 {
            self.table().last_even = last & !1;
        }
        entries.into_iter().try_for_each(|(number, thing)| self.table().insert(number, thing, budget))
    }

    fn table(&mut self) -> &mut Table {
        self.table.get_or_insert_default()
    }

    fn gain(&mut self, thing: Thing, budget: &Arc<Budget>) -> Result<u32, Stop> {
        match (&thing, &self.me) {
            (Thing::Gone, _) => return Ok(GONE),
            (Thing::Actor(actor), Some(me)) if Arc::as_ptr(actor) == me.as_ptr() => return Ok(MYSELF),
            _ => {}
        }
        let (is_provisional, table) = (self.me.is_some(), self.table());
        let number = match table.numbers.get(&thing.address()) {
            Some(&number) if number % 2 == 0 => return Ok(number),
            Some(&number) => {
                table.entries.entry(number).and_modify(|entry| entry.count += 1);
                number
            }
            None => {
                let number = table.next(matches!(thing, Thing::Future(_) | Thing::Conn(_)))?;
                table.insert(number, thing, budget)?;
                number
            }
        };
        if is_provisional {
            table.changes.push(Change::Gained(number));
            table.charge(budget)?;
        }
        Ok(number)
    }
}

impl Table {
    fn next(&mut self, is_counted: bool) -> Result<u32, Stop> {
        if !is_counted {
            self.last_even = self.last_even.max(MYSELF).checked_add(2).ok_or(Fault::Overloaded)?;
            return Ok(self.last_even);
        }
        loop {
            self.last_odd = self.last_odd.wrapping_add(2) | 1;
            if !self.entries.contains_key(&self.last_odd) {
                return Ok(self.last_odd);
            }
        }
    }

    fn insert(&mut self, number: u32, thing: Thing, budget: &Arc<Budget>) -> Result<(), Stop> {
        if self.entries.len() > 2 * self.kept + STEP {
            // Nobody else can hand such an actor back, so its number need not be known again.
            let is_over = |actor: &Arc<Actor>| Arc::strong_count(actor) == 1 && actor.has_ended();
            self.retain(|_, entry| !matches!(&entry.thing, Thing::Actor(actor) if is_over(actor)));
        }
        self.charge(budget)?;
        self.numbers.insert(thing.address(), number);
        self.entries.insert(number, Entry { thing, count: 1 });
        Ok(())
    }

    fn charge(&mut self, budget: &Arc<Budget>) -> Result<(), Stop> {
        let bytes = (self.entries.len() + self.changes.len() / 4) / STEP * STEP * ENTRY_BYTES;
        Ok(self.charge.get_or_insert_with(|| budget.empty_hold(Resource::Memory)).resize(bytes as u64)?)
    }

    fn lose(&mut self, number: u32) {
        let Some(entry) = self.entries.get_mut(&number) else { return };
        entry.count -= 1;
        if entry.count <= 0 {
            self.remove(number);
        }
    }

    fn remove(&mut self, number: u32) {
        if let Some(entry) = self.entries.remove(&number) {
            self.numbers.remove(&entry.thing.address());
        }
    }

    fn retain(&mut self, mut is_kept: impl FnMut(u32, &mut Entry) -> bool) {
        for (_, entry) in self.entries.extract_if(|number, entry| !is_kept(*number, entry)) {
            self.numbers.remove(&entry.thing.address());
        }
        self.kept = self.entries.len();
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        bury(self.entries.drain().map(|(_, entry)| entry.thing));
    }
}

impl Drop for Things {
    #[inline]
    fn drop(&mut self) {
        if !self.0.is_empty() {
            bury(self.0.drain(..).map(|(_, thing)| thing));
        }
    }
}

/// Drops things in a loop, since a chain of actors that each hold the next would overflow the stack.
fn bury(mut things: impl Iterator<Item = Thing>) {
    thread_local!(static DUE: RefCell<Option<Vec<Thing>>> = const { RefCell::new(None) });
    let is_outermost = DUE.try_with(|due| {
        let mut due = due.borrow_mut();
        let is_outermost = due.is_none();
        due.get_or_insert_default().extend(&mut things);
        is_outermost
    });
    if is_outermost == Ok(true) {
        while let Some(thing) = DUE.with_borrow_mut(|due| due.as_mut()?.pop()) {
            drop(thing);
        }
        DUE.set(None);
    }
}

impl Thing {
    fn address(&self) -> usize {
        match self {
            Thing::Gone => 0,
            Thing::Actor(actor) => Arc::as_ptr(actor).addr(),
            Thing::Module(module) => Arc::as_ptr(module).addr(),
            Thing::Future(promise) => Arc::as_ptr(promise).addr(),
            Thing::Conn(connection) => Arc::as_ptr(connection).addr(),
        }
    }
}

impl From<Vec<(usize, Thing)>> for Things {
    fn from(things: Vec<(usize, Thing)>) -> Things {
        Things(things)
    }
}

impl Things {
    pub(super) fn iter(&self) -> impl Iterator<Item = &(usize, Thing)> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Parcel {
    pub fn new((bytes, things): (&[u8], Things)) -> Parcel {
        Parcel { bytes: bytes.into(), things }
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.things.0[..])
    }
}
