//! Eight threads count while the code changes under them. Each test has a process to itself, to see what that holds.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hanki::{Host, ModuleLoadError, Origin};

use crate::process::{Stopper, assert_level, has_run_alone, held};

#[hanki::interface]
trait Counter {
    #[hanki(action)]
    fn bump() -> (i64, i64);
}

/// Every third version moves the count as it is, and the others through a hook.
fn version(number: u64, hook: &str) -> Origin {
    let [old, new] = [number.saturating_sub(1), number].map(|number| format!("count_{}", number - number / 3));
    crate::source(format!(
        "struct Old\n {old}: int\nend\n\
         pub actor Counter\n state {new}: int = 0\n\
         migrate(old: Old)\n state.{new} = old.{old}\n {hook}\n end\n\
         on bump!() -> (int, int)\n state.{new} += 1\n (state.{new}, {number})\n end\nend"
    ))
}

/// `reload` gives the version that must answer afterwards.
fn count_through(reloads: u64, reload: impl Fn(&Counter, u64) -> u64) {
    if has_run_alone() {
        return;
    }
    // The cache of code grows to its limit by design, and only a long run gets that far.
    let host = if reloads < 1000 { Host::builder().memory_cache(0) } else { Host::builder() };
    let counter: Counter = host.build().unwrap().load(version(0, "")).unwrap();
    let is_over = AtomicBool::new(false);
    let count = || {
        let (mut calls, mut last) = (0, (0, 0));
        while !is_over.load(Relaxed) {
            for _ in 0..20 {
                let answer = counter.bump().unwrap();
                assert!(answer.0 > last.0 && answer.1 >= last.1, "{answer:?} after {last:?}");
                (calls, last) = (calls + 1, answer);
            }
            // Leaves the compiler a core.
            std::thread::sleep(Duration::from_millis(2));
        }
        calls
    };
    let mut samples = Vec::new();
    let calls: i64 = std::thread::scope(|scope| {
        let (threads, stopper) = ([(); 8].map(|()| scope.spawn(count)), Stopper(&is_over));
        for number in 1..=reloads {
            let expected = reload(&counter, number);
            assert_eq!(counter.bump().unwrap().1, expected as i64);
            samples.extend((number % (reloads / 20) == 0).then(held));
        }
        drop(stopper);
        threads.map(|thread| thread.join().unwrap()).iter().sum()
    });
    assert_eq!(counter.bump().unwrap().0, calls + reloads as i64 + 1);
    println!("{calls} calls");
    assert_level(&samples, [8 << 10, 4, 24, 4]);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
fn reloads_lose_no_call_and_leave_nothing_behind() {
    count_through(crate::scale(140, 2000), |counter, number| {
        counter.reload(version(number, "")).unwrap();
        number
    });
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
fn failed_reloads_lose_no_call_and_leave_nothing_behind() {
    use ModuleLoadError::*;
    count_through(crate::scale(300, 1000), |counter, number| {
        let error = counter.reload(match number % 5 {
            0 => version(1, &format!("panic(\"{number}\")")),
            1 => version(number + 10, ""),
            2 => version(number, "end"),
            3 => crate::source(format!("pub def bump!() -> (int, int)\n (0, {number})\nend")),
            _ => crate::source(format!("pub actor Counter\n on bump!() -> int\n {number}\n end\nend")),
        });
        match (number % 5, error.unwrap_err()) {
            (0 | 1, StateMigrationRequired(_)) | (2, DlopenFailed(_)) => 0,
            (3, ModeMismatch(_)) | (4, IncompatibleInterface(..)) => 0,
            other => panic!("{other:?}"),
        }
    });
}
