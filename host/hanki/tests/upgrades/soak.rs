//! Plugins of every kind come and go on several threads, with calls, faults and reloads between.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use hanki::{Fault, Hackable, Host, JsonCallError, Module, Value, json};

use crate::process::{Stopper, assert_level, has_run_alone, held};

fn plugin(version: u64) -> hanki::Origin {
    crate::source(format!(
        "const VERSION: int = {version}
        actor Worker
          on double!(n: int) -> int
            n * 2
          end
        end
        pub actor Tally
          state rows: List<int> = []
          state worker: Option<ActorRef<Worker>> = None
          on add!(n: int) -> int [io]
            worker = state.worker or spawn Worker()
            state.worker = Some(worker)
            state.rows.push(await send worker.double!(10 / n))
            state.rows.sum()
          end
          on spin!()
            while true
              state.rows[0] = 1
            end
          end
          on hoard!()
            state.rows = List.filled(10_000_000, 1)
          end
          on visit!(path: string) -> string [io, fs, throws ModuleLoadError]
            require!(\"reader.hk\").read!(path)
          end
        end
        pub def version() -> int
          VERSION
        end"
    ))
}

const READER: &str = "pub def read!(path: string) -> string [fs]
  try
    fs.read!(path)
  catch _: FsError
    \"denied\"
  end
end";

fn fault(outcome: Result<Value, JsonCallError>) -> Fault {
    match outcome {
        Err(JsonCallError::Fault(report)) => report.fault,
        other => panic!("{other:?}"),
    }
}

/// One plugin, from its load to its end. Few versions come round again, and the others are compiled afresh.
fn live(host: &Host, directory: &Path, turn: u64) {
    let version = if turn.is_multiple_of(8) { turn } else { turn % 3 };
    let builder = host.plugin().lib_path(directory).allow_load(directory).allow_read(directory).memory(16 << 20);
    let builder = builder.hackable(turn.is_multiple_of(5).then_some(Hackable::Full));
    let module: Module = builder.clone().load(plugin(version)).unwrap();
    let (add, note) = (|module: &Module, n: i64| module.call_json("add", &[json!(n)]), directory.join("note.txt"));
    assert_eq!(add(&module, 5), Ok(json!(4)));
    assert!(matches!(fault(add(&module, 0)), Fault::Trap(_)));
    assert_eq!(fault(module.call_json("hoard", &[])), Fault::OutOfMemory);
    assert_eq!(module.call_json("visit", &[json!(note)]), Ok(json!("noted")));
    module.reload(plugin((version + 1) % 3)).unwrap();
    assert_eq!(module.call_json("version", &[]), Ok(json!((version + 1) % 3)));
    if turn.is_multiple_of(10) {
        module.reflect().unwrap().set("VERSION", "-1").unwrap();
        assert_eq!(module.reflect().unwrap().eval("state.rows[0] * VERSION"), Ok(-4i64));
    } else if turn % 10 == 1 {
        let token = hanki::CancelToken::new();
        std::thread::scope(|scope| {
            scope.spawn(|| (std::thread::sleep(Duration::from_millis(5)), token.cancel()));
            assert_eq!(fault(token.run(|| module.call_json("spin", &[]))), Fault::Cancelled);
        });
    }
    module.hibernate();
    assert_eq!(add(&module, 1), Ok(json!(24)));
    let twin: Module = builder.restore(module.snapshot().unwrap()).load(plugin(0)).unwrap();
    assert_eq!(add(&twin, 10), Ok(json!(26)));
    if turn.is_multiple_of(2) {
        module.unload();
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
fn a_host_that_is_used_in_every_way_levels_off() {
    if has_run_alone() {
        return;
    }
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("reader.hk"), READER).unwrap();
    std::fs::write(directory.path().join("note.txt"), "noted").unwrap();
    let (host, turns, is_over) =
        (Host::builder().memory_cache(2 << 20).build().unwrap(), AtomicU64::new(0), AtomicBool::new(false));
    let (step, mut samples) = (Duration::from_secs(crate::scale(4, 20 * 60)) / 40, Vec::new());
    std::thread::scope(|scope| {
        let _stopper = Stopper(&is_over);
        for _ in 0..4 {
            scope.spawn(|| {
                let _stopper = Stopper(&is_over);
                while !is_over.load(Relaxed) {
                    live(&host, directory.path(), turns.fetch_add(1, Relaxed));
                    std::thread::sleep(Duration::from_millis(100));
                }
            });
        }
        // Each sample waits for some work too, so that a slow machine still gets past its warming up.
        while samples.len() < 40 && !is_over.load(Relaxed) {
            let since = Instant::now();
            while (since.elapsed() < step || turns.load(Relaxed) < 2 * samples.len() as u64) && !is_over.load(Relaxed) {
                std::thread::sleep(Duration::from_millis(10));
            }
            samples.push(held());
        }
    });
    println!("{} plugins came and went", turns.into_inner());
    assert_level(&samples, [32 << 10, 12, 150, 12]);
}
