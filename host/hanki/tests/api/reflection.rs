//! Hackable mode and `require!` from Rust.

use std::sync::atomic::{AtomicBool, Ordering};

use hanki::abi::Sections;
use hanki::compiler::BuildOptions;
use hanki::{Fault, Hackable, Module, ReflectError, json};

use crate::{host, source};

#[hanki::interface]
trait Counter {
    #[hanki(action)]
    fn bump() -> i64;
}

#[derive(Debug, PartialEq, hanki::Data)]
struct Totals {
    count: i64,
    steps: Vec<(i64, i64)>,
}

const COUNTER: &str = "
const STEP: int = 1
const OTHER: int = 0

struct Report
  count: int
  steps: List<(int, int)>
end

pub actor Counter
  state count: int = 0
  state steps: Map<int, int> = {}
  on bump!() -> int
    state.count += STEP
    state.steps.entry(STEP, 0) += 1
    STEP
  end
end";

fn counter(mode: impl Into<Option<Hackable>>) -> Counter {
    host().plugin().hackable(mode).load(source(COUNTER)).unwrap()
}

#[test]
fn an_actor_under_load_loses_no_message_to_a_set() {
    let (counter, is_done) = (counter(Hackable::Full), AtomicBool::new(false));
    let scope = counter.reflect().unwrap();
    let answers: Vec<i64> = std::thread::scope(|threads| {
        let load = || {
            let running = std::iter::from_fn(|| (!is_done.load(Ordering::Relaxed)).then(|| counter.bump().unwrap()));
            let steps: Vec<i64> = running.inspect(|_| std::thread::yield_now()).collect();
            assert!(steps.is_sorted(), "an older step came back");
            steps
        };
        let callers = [threads.spawn(load), threads.spawn(load)];
        let other = threads.spawn(|| (1..=5).try_for_each(|n| scope.set("OTHER", &n.to_string())));
        let outcome = (2..=6).try_for_each(|step| {
            scope.set("STEP", &step.to_string())?;
            scope.eval::<bool>("state.count == state.steps.entries().map(|(step, times)| step * times).sum()").map(drop)
        });
        let outcomes = (outcome, other.join().unwrap());
        is_done.store(true, Ordering::Relaxed);
        assert_eq!(outcomes, (Ok(()), Ok(())));
        callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
    });
    let totals: Totals = scope.eval("Report(count: state.count, steps: state.steps.entries())").unwrap();
    assert_eq!(totals.count, answers.iter().sum::<i64>());
    assert_eq!(totals.steps.iter().map(|(_, times)| times).sum::<i64>(), answers.len() as i64);
    assert_eq!((counter.bump(), scope.eval("OTHER")), (Ok(6), Ok(5i64)));
}

#[test]
fn a_handler_is_replaced_and_a_reload_starts_again_from_the_source() {
    let counter = counter(Hackable::Full);
    let scope = counter.reflect().unwrap();
    counter.bump().unwrap();
    scope.set("Counter.bump!", "|| do\n for _ in 0..49\n state.count += 1\n end\n state.count\n end").unwrap();
    assert_eq!(counter.bump(), Ok(50));
    counter.reload(source(COUNTER)).unwrap();
    assert_eq!((counter.bump(), scope.eval_text("state.steps")), (Ok(1), Ok("{1: 2}".into())));
    assert!(matches!(scope.eval::<i64>("state.steps[7]"), Err(ReflectError::Fault(Fault::Trap(_)))));
    assert!(matches!(scope.eval::<Totals>("(1, 2)"), Err(ReflectError::Invalid(_))));
    assert!(scope.modules().unwrap().contains(&"json".into()));
    assert_eq!(scope.module("math").unwrap().eval("gcd(12, 18)"), Ok(6i64));
}

#[test]
fn the_mode_bounds_what_reflection_does() {
    assert_eq!(counter(None).reflect().err(), Some(ReflectError::NotHackable));
    let scope = counter(Hackable::Read).reflect().unwrap();
    assert_eq!((scope.eval("STEP"), scope.set("STEP", "2")), (Ok(1i64), Err(ReflectError::NotHackable)));
}

#[test]
fn a_component_cannot_make_itself_hackable() {
    let text =
        "pub def peek!() -> int [io, throws ReflectError]\n reflect.eval!(reflect.current_module!(), \"6 * 7\")\n end";
    let build = |hackable| {
        let checked = hanki::check(&host(), source(text), &[], Default::default()).unwrap();
        checked.build(&BuildOptions { hackable, ..Default::default() }).unwrap().component
    };
    let peek = |mode| {
        host()
            .plugin::<Module>()
            .hackable(mode)
            .load_bytes("peek.wasm", build(Some(Hackable::Full)))
            .unwrap()
            .call_json("peek", &[])
    };
    assert_eq!(peek(None), Err(hanki::JsonCallError::Thrown(json!("NotHackable"))));
    assert_eq!(peek(Some(Hackable::Read)), Ok(json!(42)));
    assert!(!String::from_utf8_lossy(Sections::of(&build(None)).unwrap().manifest.unwrap()).contains("6 * 7"));
}

#[test]
fn a_plugin_requires_only_from_where_the_host_says() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("private.hk");
    std::fs::write(&path, "pub const KEY: int = 7").unwrap();
    let text = format!("pub def key!() -> int [io, throws ModuleLoadError]\n require!({path:?}).KEY\n end");
    let refused = host().load::<Module>(source(&text)).unwrap_err().to_string();
    assert!(refused.contains("not allowed") && !refused.contains("KEY: int"), "{refused}");
    assert!(hanki::check(&host(), source(&text), &[], Default::default()).is_err());
    let allowed: Module = host().plugin().allow_load(directory.path()).load(source(&text)).unwrap();
    assert_eq!(allowed.call_json("key", &[]), Ok(json!(7)));
    assert_eq!(allowed.usage().instances, 2);
    allowed.unload();
    assert_eq!(allowed.usage().instances, 0);
}

#[test]
fn the_prompt_completes_names_and_waits_for_the_end_of_a_block() {
    let mut prompt = host().plugin().prompt(source(COUNTER)).unwrap();
    prompt.run("stride = 2").unwrap();
    assert_eq!(prompt.completions("st"), ["state", "stride"]);
    assert_eq!(prompt.completions("state.c"), ["state.count"]);
    assert_eq!(prompt.completions("url.encode"), ["url.encode", "url.encode_query"]);
    assert_eq!(prompt.completions("bu"), ["bump!"]);
    for open in ["def f()", "def f() -> int\n 1 1\n", "[1,", "f(", "\"text", "1 +", "if true", "x = match 1\n _ -> 2"] {
        assert!(hanki::Prompt::is_unfinished(open), "{open}");
    }
    for whole in ["", "# a comment", "1 + )", "def f()\nend", "end", "const A: int = 1", "def f(\n) 1 1\nend"] {
        assert!(!hanki::Prompt::is_unfinished(whole), "{whole}");
    }
}

#[test]
fn text_may_have_any_number_of_carriage_returns_at_the_end_of_a_line() {
    let counter = counter(Hackable::Full);
    let scope = counter.reflect().unwrap();
    for end in ["\r", "\r\n", "\r\r\n", "\r\r\r\r\n\r\r\r\n\r"] {
        assert_eq!(scope.eval(&format!("n = 40\r\r\r\r\nn + 2{end}")), Ok(42i64), "{end:?}");
        scope.set("STEP", &format!("\r\r\r\n7{end}")).unwrap();
        assert_eq!(scope.eval("STEP"), Ok(7i64));
    }
}
