//! The mail that waits for a keyed actor, as it is stored.
//!
//! It is a journal record of its own kind, which holds a record for each letter: the handler's position, and the
//! message. The last such record of a journal says what was waiting at its end.

use std::convert::Infallible;
use std::sync::Arc;

use super::handles::{GONE, MYSELF};
use super::{Actor, Letter, Parcel, Thing, Work, journal};
use crate::error::Stop;

pub(super) const MAIL: u32 = u32::MAX - 2;

/// Of the handles in a message, only one to the actor itself outlives the process.
pub(super) fn waiting_for(actor: &Arc<Actor>) -> Vec<u8> {
    let mut mail = Vec::new();
    if actor.has_letters() {
        let Ok(()) = actor.each_letter(|letter| {
            if let Work::Handler(handler, Parcel { bytes, things }) = &letter.work {
                let message = append(&mut mail, *handler as u32, bytes);
                for (offset, thing) in things.iter() {
                    let number =
                        if matches!(thing, Thing::Actor(it) if Arc::ptr_eq(it, actor)) { MYSELF } else { GONE };
                    message[*offset..][..4].copy_from_slice(&number.to_le_bytes());
                }
            }
            Ok::<(), Infallible>(())
        });
    }
    mail
}

/// Queues it for an actor whose turn the caller has.
pub(super) fn put_back(actor: &Arc<Actor>, mail: &[u8]) -> Result<(), Stop> {
    let letter = |(handler, message): (u32, &[u8])| {
        let work = Work::Handler(handler as usize, Parcel { bytes: message.into(), ..Parcel::default() });
        Letter::new(actor, work, message.len(), None)
    };
    let letters = records(mail).map(letter).collect::<Result<Vec<_>, _>>()?;
    letters.into_iter().for_each(|letter| actor.put_back(letter));
    Ok(())
}

pub(super) fn records(bytes: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    let mut at = 0;
    std::iter::from_fn(move || journal::next(bytes, &mut at))
}

/// Adds a record, and gives its contents.
pub(super) fn append<'a>(records: &'a mut Vec<u8>, tag: u32, contents: &[u8]) -> &'a mut [u8] {
    records.extend([tag, contents.len() as u32].into_iter().flat_map(u32::to_le_bytes));
    let start = records.len();
    records.extend_from_slice(contents);
    &mut records[start..]
}
