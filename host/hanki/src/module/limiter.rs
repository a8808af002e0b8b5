//! Charging a store's memories and tables.

use std::sync::Arc;

use wasmtime::ResourceLimiter;

use crate::budget::{Budget, Exhausted, Hold, Resource};
use crate::code::Code;
use crate::owner::Owner;

/// Each takes 4 GiB of address space, however little of it is used.
const MOST_MEMORIES: usize = 8;

/// What pays for a new instance.
pub(crate) enum Funding<'a> {
    Limit(&'a Arc<Budget>),
    /// It takes another's place. It has that one's memory, if given, and then the plugin's reserve, until it settles.
    Reserve(&'a mut Option<Hold>),
}

pub(crate) struct Limiter {
    used: u64,
    memory: Hold,
    /// What the reserve pays for.
    overdraft: Option<Hold>,
    pub is_on_reserve: bool,
    /// A migration holds the old state and the new, so with the reserve one instance may have twice the limit.
    most: u64,
    /// Why growth was last refused, in this call.
    pub refusal: Option<Exhausted>,
}

impl Limiter {
    /// Also gives the instance's place among those of the host.
    pub fn new(owner: &Owner, funding: Funding, code: &Code) -> Result<(Limiter, Hold), Exhausted> {
        let budget = if let Funding::Limit(budget) = funding { budget } else { &owner.budget };
        let place = budget.hold(Resource::Instances, code.memories.min(MOST_MEMORIES as u64))?;
        let (is_on_reserve, kept) =
            if let Funding::Reserve(kept) = funding { (true, kept.take()) } else { (false, None) };
        let memory = kept.unwrap_or_else(|| budget.empty_hold(Resource::Memory));
        let most = owner.terms.limits.memory.saturating_mul(2);
        let mut limiter = Limiter { used: 0, memory, overdraft: None, is_on_reserve, most, refusal: None };
        if code.hidden_bytes > 0 {
            limiter.grow(code.hidden_bytes);
        }
        limiter.refusal.map_or(Ok((limiter, place)), Err)
    }

    #[inline]
    pub fn used(&self) -> u64 {
        self.used
    }

    /// Leaves the reserve, with the help of what a former instance had. If the limit has no room, the rest stays on the
    /// reserve, and the instance cannot grow until it has.
    pub fn settle(&mut self, kept: Option<Hold>) {
        kept.into_iter().for_each(|kept| self.memory.absorb(kept));
        self.is_on_reserve = false;
        if self.pay(self.used).is_err() {
            self.overdraw(self.used);
        }
    }

    /// Its memory, for the instance that takes its place.
    pub fn give_up(&mut self) -> Hold {
        let nothing = self.memory.budget().empty_hold(Resource::Memory);
        std::mem::replace(&mut self.memory, nothing)
    }

    fn pay(&mut self, total: u64) -> Result<(), Exhausted> {
        self.memory.resize(total).map(|()| self.overdraft = None)
    }

    fn overdraw(&mut self, total: u64) -> bool {
        let overdraft = self.overdraft.get_or_insert_with(|| self.memory.budget().empty_hold(Resource::Reserve));
        overdraft.resize(total.saturating_sub(self.memory.amount())).is_ok()
    }

    /// Refuses with `false` and not an error, so that the guest's allocator can ask again for less.
    fn grow(&mut self, bytes: u64) -> bool {
        let total = self.used.saturating_add(bytes);
        let is_covered = self.is_on_reserve && total <= self.most && self.overdraw(total);
        self.refusal = if is_covered { None } else { self.pay(total).err() };
        if self.refusal.is_none() {
            self.used = total;
        }
        self.refusal.is_none()
    }
}

impl ResourceLimiter for Limiter {
    fn memory_growing(&mut self, current: usize, desired: usize, most: Option<usize>) -> wasmtime::Result<bool> {
        Ok(most.is_none_or(|most| desired <= most) && self.grow((desired - current) as u64))
    }

    fn table_growing(&mut self, current: usize, desired: usize, most: Option<usize>) -> wasmtime::Result<bool> {
        let bytes = (desired.saturating_sub(current) as u64).saturating_mul(size_of::<usize>() as u64);
        Ok(most.is_none_or(|most| desired <= most) && self.grow(bytes))
    }

    fn instances(&self) -> usize {
        1000
    }

    fn tables(&self) -> usize {
        1000
    }

    fn memories(&self) -> usize {
        MOST_MEMORIES
    }
}
