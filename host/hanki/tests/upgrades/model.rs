//! Several threads drive one actor at random, and a model in Rust says what its state must be.
//!
//! Each message calls the host once with what it drew, which gives the order in which messages ran. After each round the
//! model applies, in that order, the messages whose callers got an answer. `HANKI_SEED` picks other steps.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hanki::{CallError, CancelToken, Fault, HostResult, ModuleLoadError, Origin};
use indexmap::IndexMap;

const THREADS: i64 = 4;
const ROUND: i64 = 1000;

#[derive(Debug, hanki::Data)]
struct Declined {
    digest_then: i64,
}

#[hanki::interface]
trait Subject {
    #[hanki(io)]
    fn start();
    #[hanki(io)]
    fn step(id: i64, work: &str, ending: &str) -> Result<i64, Declined>;
    #[hanki(action)]
    fn report() -> (i64, Vec<(i64, String)>, i64, i64);
}

#[hanki::interface]
trait World {
    #[hanki(action)]
    fn note(id: i64, random: i64, clock: i64) -> i64;
    #[hanki(action)]
    fn arrive(id: i64);
}

/// The effects of one round.
#[derive(Default)]
struct Effects {
    /// A step, and all that it mixes into the state from outside.
    noted: Vec<(i64, i64)>,
    arrived: Vec<i64>,
    to_cancel: HashMap<i64, CancelToken>,
}

#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Effects>>);

impl WorldProvider for Recorder {
    fn note(&self, id: i64, random: i64, clock: i64) -> HostResult<i64> {
        let mut effects = self.0.lock().unwrap();
        let answer = effects.noted.len() as i64;
        effects.noted.push((id, random ^ clock ^ answer));
        effects.to_cancel.remove(&id).inspect(CancelToken::cancel);
        Ok(answer)
    }

    fn arrive(&self, id: i64) -> HostResult<()> {
        self.0.lock().unwrap().arrived.push(id);
        Ok(())
    }
}

/// A version whose digest has that name, with a hook from each of the two good versions.
fn version(field: &str, hook: Option<&str>) -> Origin {
    let (mut structs, mut hooks) = (String::new(), String::new());
    for (old, body) in ["digest", "renamed"].into_iter().filter(|old| *old != field).zip(hook.into_iter().cycle()) {
        structs += &format!(
            "struct With{old}\n {old}: int\n recent: Map<int, string>\n sink: Option<ActorRef<Sink>>\n \
             helper: Option<ActorRef<Helper>>\n retired: Option<ActorRef<Helper>>\nend\n"
        );
        hooks += &format!("migrate(old: With{old})\n state.{field} = old.{old}\n {body}\n end\n");
    }
    let text = include_str!("model.hk").replace("state.digest", &format!("state.{field}"));
    crate::source(text.replace("state digest", &format!("state {field}")).replace("# hooks", &hooks) + &structs)
}

/// SplitMix64, so that a step depends only on the seed and its number.
fn draw(seed: u64, id: i64) -> u64 {
    let mixed = seed.wrapping_add((id as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}

struct Outcome {
    work: &'static str,
    /// The digest that the caller was told, unless it met a fault.
    answer: Option<i64>,
}

/// Takes one step, and says what became of it, for the tally.
fn take_step(subject: &Subject, recorder: &Recorder, id: i64, drawn: u64) -> (&'static str, Option<Outcome>) {
    let ending = match drawn % 2000 {
        _ if id % 50_000 == 2500 => "spin",
        0..4 => "trap",
        4 => "hog",
        5 => "cancel",
        6 | 7 => "race",
        8..100 => "throw",
        100..104 => return (if subject.hibernate() > 0 { "hibernated" } else { "busy" }, None),
        // A tree that is not idle in time, as behind a spin, fails a reload and goes on.
        104 | 105 => {
            let outcome = subject.reload(version(["digest", "renamed"][drawn as usize % 2], Some("")));
            return (if outcome.is_ok() { "reloaded" } else { "late" }, None);
        }
        106 | 107 => {
            let bad = [version("third", None), version("third", Some("assert(false)")), crate::source("pub actor")];
            let error = subject.reload(bad[(drawn >> 32) as usize % 3].clone()).unwrap_err();
            let is_unmigrated = matches!(error, ModuleLoadError::StateMigrationRequired(_));
            return (if is_unmigrated { "unmigrated" } else { "refused" }, None);
        }
        _ => "answer",
    };
    let work = match (drawn >> 32) % 100 {
        _ if ending == "trap" => ["spawn", "send", "ask", "plain"][(drawn >> 32) as usize % 4],
        0 => "spawn",
        1..12 => "send",
        12..24 => "ask",
        _ => "plain",
    };
    let token = CancelToken::new();
    if matches!(ending, "cancel" | "race") {
        recorder.0.lock().unwrap().to_cancel.insert(id, token.clone());
    }
    let (what, answer) = match (ending, token.run(|| subject.step(id, work, ending))) {
        ("answer" | "race", Ok(digest)) => (ending, Some(digest)),
        ("throw", Err(CallError::Thrown(declined))) => (ending, Some(declined.digest_then)),
        ("trap", Err(CallError::Fault(Fault::Trap(why)))) if why.contains(&format!("step {id}")) => (ending, None),
        ("hog", Err(CallError::Fault(Fault::OutOfMemory)))
        | ("cancel" | "race", Err(CallError::Fault(Fault::Cancelled)))
        | ("spin", Err(CallError::Fault(Fault::Timeout))) => (ending, None),
        (_, Err(CallError::Fault(Fault::Timeout))) => ("late", None),
        (_, other) => panic!("step {id}, {work} and {ending}, gave {other:?}"),
    };
    (what, Some(Outcome { work, answer }))
}

#[derive(Default)]
struct Model {
    digest: i64,
    recent: IndexMap<i64, String>,
    sent: i64,
    born: i64,
}

impl Model {
    fn follow(&mut self, effects: Effects, mut outcomes: HashMap<i64, Outcome>) {
        let arrived = HashSet::<i64>::from_iter(effects.arrived.iter().copied());
        assert_eq!(arrived.len(), effects.arrived.len(), "a message was sent twice");
        assert!(arrived.iter().all(|id| outcomes.get(id).is_some_and(|outcome| outcome.work == "send")));
        self.sent += arrived.iter().sum::<i64>();
        for (id, mixed) in effects.noted {
            let Outcome { work, answer } = outcomes.remove(&id).unwrap_or_else(|| panic!("step {id} ran twice"));
            assert_eq!(arrived.contains(&id), work == "send", "what step {id} sent");
            let Some(answer) = answer else { continue };
            self.digest = self.digest.wrapping_mul(31) ^ mixed ^ if work == "ask" { self.born } else { 0 };
            self.born = if work == "spawn" { id } else { self.born };
            self.recent.shift_remove(&(id % 50));
            self.recent.insert(id % 50, format!("step {id}"));
            assert_eq!(answer, self.digest, "the answer to step {id}");
        }
        assert!(outcomes.values().all(|outcome| outcome.answer.is_none()), "a step was answered and never ran");
    }
}

#[test]
fn the_state_is_the_models_and_no_effect_happens_twice() {
    let seed = std::env::var("HANKI_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (steps, recorder) = (crate::scale(20_000, 1_000_000) as i64, Recorder::default());
    let builder = crate::host().plugin().timeout(Duration::from_secs(1)).provide::<World>(recorder.clone());
    let subject: Subject = builder.on_output(|line| eprintln!("{line}")).load(version("digest", Some(""))).unwrap();
    subject.start().unwrap();
    let (mut model, mut tally) = (Model::default(), HashMap::<&str, i64>::new());
    for first in (0..steps).step_by(ROUND as usize) {
        let share = |thread| {
            let ids = (first + thread..first + ROUND).step_by(THREADS as usize);
            Vec::from_iter(ids.map(|id| (id, take_step(&subject, &recorder, id, draw(seed, id)))))
        };
        let mut outcomes = HashMap::new();
        std::thread::scope(|scope| {
            let threads = Vec::from_iter((0..THREADS).map(|thread| scope.spawn(move || share(thread))));
            for (id, (what, outcome)) in threads.into_iter().flat_map(|thread| thread.join().unwrap()) {
                *tally.entry(what).or_default() += 1;
                outcomes.extend(outcome.map(|outcome| (id, outcome)));
            }
        });
        subject.drain().unwrap();
        model.follow(std::mem::take(&mut recorder.0.lock().unwrap()), outcomes);
        let expected = (model.digest, Vec::from_iter(model.recent.clone()), model.sent, model.born);
        assert_eq!(subject.report().unwrap(), expected, "after the round from step {first}");
        // A spawn that ran out of time may have stopped the retired helper already.
        assert!((3..=4).contains(&subject.status().actors), "{:?}", subject.status());
    }
    println!("{tally:?}");
    for what in ["throw", "trap", "hog", "cancel", "race", "spin", "hibernated", "reloaded", "unmigrated", "refused"] {
        assert!(tally.contains_key(what), "no step was `{what}`: {tally:?}");
    }
    assert!(tally.get("late").is_none_or(|late| *late < 10 + steps / 5000), "{tally:?}");
}
