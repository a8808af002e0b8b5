//! Moving a whole tree of actors to new code, all or none.
//!
//! With the tree at a halt, each state is snapshotted and shown to fit the new code, while the old instances stay as they
//! are. Only then is anything changed, and nothing can fail from there on.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashMap;
use hanki_abi::actor::{Layout, Part, Plan};

use super::body::{PATIENCE, retire};
use super::mailbox::Chore;
use super::tree::Pause;
use super::upkeep::{self, Base, Counts, Image};
use super::{Actor, Program, Turn, Work, hibernation};
use crate::call::Frame;
use crate::error::Stop;
use crate::module::{Funding, Instance, Version};
use crate::owner::Owner;
use crate::text::excerpt;
use crate::{Fault, ModuleLoadError};

/// An actor's state, shown to fit new code.
pub(super) struct Staged {
    program: Program,
    base: Base,
    /// Only a module's own actor has its instance made ahead. The rest would need twice the room, so they wake later.
    instance: Option<(Box<Instance>, Counts)>,
    /// The handles that are left after a migration.
    held: Option<Counts>,
}

/// Works out each way from an old layout to a new kind once.
#[derive(Default)]
pub(super) struct Plans(HashMap<(usize, usize), (Arc<Layout>, Arc<Plan>)>);

/// Brings the tree to a halt within the module's time limit.
pub(super) fn pause(owner: &Owner) -> Result<Pause<'_>, Stop> {
    owner.tree.pause(owner.terms.limits.timeout)
}

/// The turn of each actor of a paused tree that has not ended.
pub(super) fn seize_all<'a>(pause: &'a Pause) -> Result<Vec<Turn<'a>>, Stop> {
    let mut turns = Vec::with_capacity(pause.actors.len());
    for actor in &pause.actors {
        // Only unloading takes a turn now, and not for long.
        let mut turn = loop {
            match actor.seize() {
                Some(turn) => break turn,
                None => crate::call::check().map(|()| std::thread::yield_now())?,
            }
        };
        if turn.body().is_ok() {
            turns.push(turn);
        }
    }
    Ok(turns)
}

/// `first` is an instance of the new code. `switch` points the module at that code, and is called before any actor runs it.
pub(crate) fn reload(
    owner: &Arc<Owner>,
    root: Option<&Arc<Actor>>,
    version: &Arc<Version>,
    first: Box<Instance>,
    switch: impl FnOnce() -> Result<(), ModuleLoadError>,
) -> Result<(), ModuleLoadError> {
    let file = version.compiled.name();
    let refused = |stop: Stop| {
        let why = match stop.into_report() {
            report if report.fault == Fault::Timeout => "its actors did not come to rest within the time limit".into(),
            report if report.fault == Fault::Deadlock => "one of its own calls is waiting for this reload".into(),
            report => format!("the state of its actors cannot be saved: {report}"),
        };
        ModuleLoadError::cannot_load(file, why)
    };
    let (mut plans, mut first, mut old) = (Plans::default(), Some(first), Vec::new());
    let pause = pause(owner).map_err(refused)?;
    let mut turns = seize_all(&pause).map_err(refused)?;
    let is_root = |turn: &Turn| root.is_some_and(|root| Arc::ptr_eq(root, turn.actor));
    if root.is_some() && !turns.iter().any(is_root) {
        return Err(ModuleLoadError::InvalidHandle("the module's actor is stopped or dead".into()));
    }
    let mut programs = Vec::with_capacity(turns.len());
    for turn in &mut turns {
        let (actor, is_root) = (turn.actor, is_root(turn));
        let was = &turn.body().map_err(refused)?.program;
        let program = successor(was.kind().map(|kind| &*kind.declared.name), version, is_root)?;
        actor.each_letter(|letter| redirect(&letter.work, was, &program).map(drop))?;
        programs.push(program);
    }
    let mut staged = Vec::with_capacity(turns.len());
    for (turn, program) in turns.iter_mut().zip(programs) {
        turn.save().map_err(refused)?;
        let instance = first.take_if(|_| is_root(turn));
        let image = turn.body().map_err(refused)?.base.as_ref().expect("it was just saved").image.clone();
        staged.push(Staged::new(owner, image, program, instance, &mut plans, false)?);
    }
    switch()?;
    for (turn, staged) in turns.iter_mut().zip(staged) {
        old.extend(staged.commit(turn));
    }
    drop(turns);
    drop(pause);
    old.into_iter().for_each(|(instance, program)| retire(instance, &program));
    Ok(())
}

/// What an actor of that name runs in the new code. The module's own is found by its interface, and the rest by name.
pub(super) fn successor(name: Option<&str>, version: &Arc<Version>, is_root: bool) -> Result<Program, ModuleLoadError> {
    let (file, code) = (version.compiled.name(), &version.compiled.code);
    let named = code.actors.iter().position(|kind| Some(&*kind.declared.name) == name);
    let incompatible = |why: &str| {
        let name = excerpt(name.unwrap_or_default(), 200);
        ModuleLoadError::IncompatibleInterface(name.clone(), format!("in {file}, the actor `{name}` {why}"))
    };
    let kind = match version.compiled.bound.actor {
        Some(kind) if is_root => {
            let is_referred_to = |layout: &Layout| {
                layout.parts.iter().any(|part| matches!(part, Part::ActorRef(other) if Some(&**other) == name))
            };
            if named.is_some() && named != kind && code.actors.iter().any(|kind| is_referred_to(&kind.layout)) {
                return Err(incompatible(
                    "is no longer the module's own, but references to that one still have its name",
                ));
            }
            kind
        }
        _ => Some(named.ok_or_else(|| incompatible("is gone, but one is still live; stop it first"))?),
    };
    Ok(Program { version: version.clone(), kind })
}

/// The position in the new code of the handler that a letter is for, which must not have changed.
fn redirect(work: &Work, was: &Program, program: &Program) -> Result<Option<usize>, ModuleLoadError> {
    let (Some(old), Some(new)) = (was.kind(), program.kind()) else { return Ok(None) };
    let old = match work {
        Work::Handler(at, _) => old.declared.handlers.get(*at),
        Work::Outside { name, .. } => old.declared.handlers.iter().find(|handler| handler.name == *name),
    };
    let Some(old) = old else { return Ok(None) };
    match handler_for(program, &old.name, [&old.message, &old.reply]) {
        // The interface has vouched for it.
        Err(_)
            if matches!(work, Work::Outside { .. })
                && program.version.compiled.bound.has_contract()
                && new.declared.handlers.iter().any(|new| new.name == old.name) =>
        {
            Ok(None)
        }
        found => found.map(Some),
    }
}

/// The position of the handler of that name, whose message and reply must have those layouts.
pub(super) fn handler_for(program: &Program, name: &str, layouts: [&Layout; 2]) -> Result<usize, ModuleLoadError> {
    let handlers = program.kind().into_iter().flat_map(|kind| &kind.declared.handlers);
    let why = match handlers.enumerate().find(|(_, handler)| handler.name == name) {
        Some((at, new)) if new.takes(layouts) => return Ok(at),
        Some(_) => "takes or gives another structure",
        None => "is gone",
    };
    let (name, file, actor) = (excerpt(name, 200), program.version.compiled.name(), excerpt(program.name(), 200));
    let why = format!("in {file}, the handler `{name}` of `{actor}` {why}, but mail is waiting for it");
    Err(ModuleLoadError::IncompatibleInterface(name, why))
}

impl Staged {
    /// A state that moves as it is needs no trial, unless it `is_untried`: it comes from outside this process.
    pub(super) fn new(
        owner: &Arc<Owner>,
        image: Arc<Image>,
        program: Program,
        instance: Option<Box<Instance>>,
        plans: &mut Plans,
        is_untried: bool,
    ) -> Result<Staged, ModuleLoadError> {
        let (file, name) = (program.version.compiled.name(), excerpt(program.name(), 200));
        let required =
            |why: &str| ModuleLoadError::StateMigrationRequired(format!("cannot load {file}: {}", excerpt(why, 8000)));
        let plan = match (&image.layout, program.kind.zip(program.kind())) {
            (Some(layout), Some((at, kind))) => Some(match plans.0.get(&(Arc::as_ptr(layout).addr(), at)) {
                Some((_, plan)) => plan.clone(),
                None => {
                    let plan = kind.plan(layout).map_err(|why| required(&why))?;
                    plans.0.insert((Arc::as_ptr(layout).addr(), at), (layout.clone(), plan.clone()));
                    plan
                }
            }),
            (None, None) => None,
            _ => return Err(required("a state cannot move between Hanki and another language")),
        };
        let migrates = plan.as_ref().map(|plan| plan.entry) != program.kind().map(|kind| kind.declared.restore);
        let (base, is_kept) = (Base { image, plan }, instance.is_some());
        if !is_kept && !migrates && !is_untried {
            return Ok(Staged { program, base, instance: None, held: None });
        }
        let failed = |stop: Stop| match (stop.into_report(), program.kind) {
            (report, _) if report.fault == Fault::Overloaded => ModuleLoadError::cannot_load(file, report),
            (report, None) => required(&format!("it did not take over the state: {report}")),
            (report, _) if migrates => required(&format!("the `migrate` hook of `{name}` faults: {report}")),
            (report, _) => {
                ModuleLoadError::cannot_load(file, format!("the state of `{name}` cannot be restored: {report}"))
            }
        };
        let trial = || {
            let mut instance =
                instance.map_or_else(|| Instance::new(owner, &program.version, Funding::Reserve(&mut None)), Ok)?;
            let counts = upkeep::restore(&mut instance, Some(&base), &mut Vec::new())?;
            if instance.state().limiter.used() > owner.terms.limits.memory.saturating_mul(5) / 4
                && !migrates
                && is_untried
            {
                return Err(Fault::OutOfMemory.into());
            }
            let saved = (migrates && !is_kept).then(|| upkeep::save(&mut instance, &program)).transpose()?;
            Ok((instance, counts, saved))
        };
        // A plain restore is the compiler's own code, and on a busy machine should not fail for a short time limit.
        let patience = if migrates || program.kind.is_none() { Duration::ZERO } else { PATIENCE };
        let time = upkeep::time_to_move(owner, base.image.bytes.len() as u64).map(|time| time.saturating_add(patience));
        let (instance, counts, saved) =
            crate::engine::stack::with_fresh_room(|| Frame::uncancelled(time).run(trial)).map_err(failed)?;
        if is_kept {
            return Ok(Staged { program, base, instance: Some((instance, counts)), held: None });
        }
        retire(instance, &program);
        let (base, held) = saved.map_or((base, None), |(base, held)| (base, Some(held)));
        Ok(Staged { program, base, instance: None, held })
    }

    /// Gives the old instance, to be dropped once work has gone on.
    pub(super) fn commit(self, turn: &mut Turn) -> Option<(Box<Instance>, Program)> {
        let actor = turn.actor;
        let body = turn.body().ok()?;
        let (old, was) = (body.uninstall(), std::mem::replace(&mut body.program, self.program));
        let _ = actor.each_letter(|letter| {
            if let (Ok(Some(new)), Work::Handler(at, _)) =
                (redirect(&letter.work, &was, &body.program), &mut letter.work)
            {
                *at = new;
            }
            Ok::<(), ()>(())
        });
        actor.generation.store(body.program.version.generation, Relaxed);
        actor.kind.store(body.program.kind.unwrap_or(usize::MAX), Relaxed);
        body.set_base(Some(self.base));
        if let Some(held) = self.held {
            body.record().handles.sweep(&held);
        }
        if let Some((instance, counts)) = self.instance {
            body.install(instance, &counts);
            actor.is_hibernating.store(false, Relaxed);
            turn.set_chore(Chore::None);
            hibernation::list(turn);
        } else {
            actor.is_hibernating.store(body.reserved.is_none(), Relaxed);
            turn.fall_asleep();
        }
        old.map(|old| (old, was))
    }
}
