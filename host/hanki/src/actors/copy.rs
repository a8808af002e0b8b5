//! Copying an actor's state into an instance that is not the actor's.

use std::sync::Arc;

use hanki_abi::actor::Layout;

use super::Actor;
use super::upkeep::{self, Base};
use crate::error::Stop;
use crate::module::Instance;

impl Actor {
    /// `entry` is the one that restores a state with that layout in `instance`.
    pub fn copy_state(self: &Arc<Actor>, instance: &mut Instance, entry: u32, layout: &Layout) -> Result<(), Stop> {
        let mut turn = self.wait_for_turn()?;
        turn.save()?;
        let body = turn.body()?;
        if body.program.kind().is_none_or(|kind| *kind.layout != *layout) {
            return Err(Stop::trap("a reload has changed the state's layout meanwhile"));
        }
        let Base { image, plan } = body.base.clone().expect("it was just saved");
        drop(turn);
        let plan = plan.map(|mut plan| {
            Arc::make_mut(&mut plan).entry = entry;
            plan
        });
        upkeep::restore(instance, Some(&Base { image, plan }), &mut Vec::new())?;
        instance.state_mut().limiter.settle(None);
        Ok(())
    }
}
