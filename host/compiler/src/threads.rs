//! Work that is shared with a second thread. What comes out never depends on which thread did what.

use std::cmp::Reverse;
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::graph::Component;
use crate::ir::{FuncId, Function};

/// Below this many low-level instructions, starting a thread costs more than it saves.
const LEAST_SHARED: usize = 1_000;

/// Runs `work` here while another thread runs `help`, which must be fine to leave out. That thread has a small stack.
pub(crate) fn beside<T>(help: impl FnOnce() + Send, work: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        _ = std::thread::Builder::new().name("hanki-compile".into()).spawn_scoped(scope, help);
        work()
    })
}

/// Starts the items in their order. `size` is how many low-level instructions they come to.
pub(crate) fn each<I: Iterator + Send>(items: I, size: usize, work: impl Fn(I::Item) + Sync) {
    let items = Mutex::new(items);
    let next = || items.lock().unwrap_or_else(PoisonError::into_inner).next();
    let drain = || std::iter::from_fn(next).for_each(&work);
    if size < LEAST_SHARED { drain() } else { beside(drain, drain) }
}

/// The functions that come before the one in hand.
pub(crate) struct Earlier<'a, T> {
    queue: &'a Queue<'a, T>,
    rank: usize,
}

type Work<'a, T> = dyn Fn(FuncId, &mut Function, Earlier<T>) -> T + Sync + 'a;

struct Queue<'a, T> {
    /// Those that are not being changed.
    others: &'a [Function],
    /// Where each function is in `slots`.
    ranks: Vec<Option<usize>>,
    slots: Vec<Slot<T>>,
    work: &'a Work<'a, T>,
}

struct Slot<T> {
    id: FuncId,
    before: Mutex<Option<Function>>,
    after: OnceLock<(Function, T)>,
}

/// Changes each function of the groups after all that it calls outside its cycle, and gives what `work` found of each.
pub(crate) fn callees_first<T: Send + Sync>(
    functions: &mut [Function],
    groups: &[Component],
    work: impl Fn(FuncId, &mut Function, Earlier<T>) -> T + Sync,
) -> Vec<(FuncId, T)> {
    // Functions of one height do not call each other, so neither thread waits for long.
    let (mut heights, mut order) = (vec![0; functions.len()], Vec::new());
    for &id in groups.iter().flat_map(|group| &group.nodes) {
        heights[id] = 1 + functions[id].callees().map(|callee| heights[callee.index()]).max().unwrap_or(0);
        order.push((heights[id], Reverse(functions[id].size()), id));
    }
    order.sort_unstable();
    let (mut ranks, mut slots) = (vec![None; functions.len()], Vec::with_capacity(order.len()));
    for &(.., id) in &order {
        ranks[id] = Some(slots.len());
        let before = Mutex::new(Some(std::mem::take(&mut functions[id])));
        slots.push(Slot { id: FuncId(id as u32), before, after: OnceLock::new() });
    }
    let queue = Queue { others: functions, ranks, slots, work: &work };
    each(0..order.len(), order.iter().map(|(_, size, _)| size.0).sum(), |rank| _ = queue.finish(rank));
    let slots = queue.slots;
    let put_back = |slot: Slot<T>| {
        let (function, found) = slot.after.into_inner()?;
        functions[slot.id.index()] = function;
        Some((slot.id, found))
    };
    slots.into_iter().filter_map(put_back).collect()
}

impl<T> Queue<'_, T> {
    /// Waits if the other thread has it in hand.
    fn finish(&self, rank: usize) -> &(Function, T) {
        let slot = &self.slots[rank];
        slot.after.get_or_init(|| {
            let taken = slot.before.lock().unwrap_or_else(PoisonError::into_inner).take();
            let mut function = taken.expect("the other thread did not panic over it");
            let found = (self.work)(slot.id, &mut function, Earlier { queue: self, rank });
            (function, found)
        })
    }
}

impl<'a, T> Earlier<'a, T> {
    /// A function in its finished form, with what was found of it if it is one of the groups'. None for the one in hand,
    /// and for those of its cycle that come later.
    pub fn get(&self, id: FuncId) -> Option<(&'a Function, Option<&'a T>)> {
        let Some(rank) = self.queue.ranks[id.index()] else { return Some((&self.queue.others[id.index()], None)) };
        (rank < self.rank).then(|| self.queue.finish(rank)).map(|(function, found)| (function, Some(found)))
    }
}
