//! Decides whether what clients saw of one counter is linearizable.
//!
//! The counter keeps the id of each addition, in order. That is the only order that could explain its final state, so
//! there is nothing to search for: every answer has to agree with it, and so does the clock.

use std::collections::HashMap;
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Operation {
    /// An addition's id, or `None` for a read.
    pub adds: Option<u64>,
    pub began: Duration,
    /// When it was answered, and the count that it gave. Without an answer it may take effect at any later time, or never.
    pub answer: Option<(Duration, u64)>,
}

pub fn check(history: &[Operation], kept: &[u64]) -> Result<(), String> {
    let mut counts = HashMap::new();
    for (id, count) in kept.iter().zip(1..) {
        if counts.insert(*id, count).is_some() {
            return Err(format!("addition {id} was doubled"));
        }
    }
    // An addition comes before the reads of the count that it made.
    let mut order = Vec::new();
    for operation in history {
        let said = operation.answer.map(|(_, count)| count);
        match (operation.adds.map(|id| counts.remove(&id)), said) {
            (Some(None), Some(_)) => return Err(format!("{operation:?} was answered, and lost")),
            (Some(Some(count)), Some(said)) if said != count => {
                return Err(format!("{operation:?} is kept as {count}"));
            }
            (Some(Some(count)), _) => order.push((2 * count, operation)),
            (None, Some(said)) if said > kept.len() as u64 => return Err(format!("{operation:?} saw what was lost")),
            (None, Some(said)) => order.push((2 * said + 1, operation)),
            (Some(None) | None, None) => {}
        }
    }
    if let Some(id) = counts.keys().next() {
        return Err(format!("addition {id} was never sent"));
    }
    order.sort_by_key(|&(place, operation)| (place, operation.began));
    let mut latest: Option<&Operation> = None;
    for (_, operation) in order {
        match (latest, operation.answer) {
            (Some(earlier), Some((ended, _))) if ended < earlier.began => {
                return Err(format!("{operation:?} ended before {earlier:?} began, and yet comes after it"));
            }
            _ => latest = latest.filter(|latest| latest.began > operation.began).or(Some(operation)),
        }
    }
    Ok(())
}

#[test]
fn the_checker_finds_each_kind_of_fault() {
    let at = Duration::from_secs;
    let add =
        |id, began, ended, count| Operation { adds: Some(id), began: at(began), answer: Some((at(ended), count)) };
    let read = |began, ended, count| Operation { adds: None, ..add(0, began, ended, count) };
    let unanswered = |id, began| Operation { adds: Some(id), began: at(began), answer: None };
    let overlapping =
        [add(7, 0, 5, 2), add(8, 1, 2, 1), read(3, 4, 1), read(3, 4, 2), unanswered(9, 0), unanswered(6, 0)];
    assert_eq!(check(&overlapping, &[8, 7, 9]), Ok(()));
    for (history, kept, words) in [
        (vec![add(7, 0, 1, 1)], vec![], "lost"),
        (vec![add(7, 0, 1, 1)], vec![7, 7], "doubled"),
        (vec![add(7, 0, 1, 1)], vec![7, 8], "never sent"),
        (vec![add(7, 0, 9, 1), add(8, 0, 9, 1)], vec![7, 8], "kept as 2"),
        (vec![add(7, 0, 1, 2), add(8, 2, 3, 1)], vec![8, 7], "ended before"),
        (vec![add(7, 0, 1, 1), read(2, 3, 0)], vec![7], "ended before"),
        (vec![unanswered(7, 0), read(1, 2, 1), read(3, 4, 0)], vec![7], "ended before"),
        (vec![read(0, 1, 1), unanswered(7, 2)], vec![7], "ended before"),
        (vec![unanswered(7, 0), read(1, 2, 1)], vec![], "saw what was lost"),
    ] {
        assert!(check(&history, &kept).is_err_and(|error| error.contains(words)), "{history:?} {kept:?}");
    }
}
