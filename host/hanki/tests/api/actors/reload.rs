//! Reloading a tree of actors.

use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hanki::{Grants, Module, ModuleLoadError, json};

use super::recovery::{DIALLER, heard};
use super::{COUNTER, Counter, Log, ask, start, until};
use crate::{host, source};

const TREE: &str = r##"
    actor Worker
      state done: int = 0
      # HOOK
      on work!() -> string
        state.done += 1
        "one #{state.done}"
      end
    end
    pub actor Boss
      state workers: List<ActorRef<Worker>> = []
      state answers: List<Future<string>> = []
      on hire!() [io]
        state.workers.push(spawn Worker())
      end
      on fire!() [io]
        for worker in state.workers
          actor.stop!(worker)
        end
      end
      on work!() -> List<string>
        var answers = []
        for worker in state.workers
          answers.push(worker.work!())
        end
        answers
      end
      on slowly!(ms: int) -> string [io]
        io.println!("begun")
        time.sleep!(ms)
        worker = state.workers[0]
        answer = "#{worker.work!()}, #{await send worker.work!()}"
        state.answers.push(send worker.work!())
        answer
      end
      on last!() -> string
        await state.answers[0]
      end
    end
"##;

fn second(hook: &str) -> String {
    let text =
        TREE.replace("done: int = 0", "done: float = 0.0").replace("+= 1\n", "+= 0.5\n").replace("\"one", "\"two");
    format!("struct Old\n done: int\n end\n{}", text.replace("# HOOK", hook))
}

const HOOK: &str = "migrate(old: Old)\n assert(old.done != 2)\n state.done = old.done.to_float()\n end";

fn boss(timeout: u64) -> (Module, Log) {
    let (boss, log) = start(host().plugin().timeout(Duration::from_millis(timeout)), TREE);
    ask(&boss, "hire", json!([]));
    (boss, log)
}

#[test]
fn a_tree_is_reloaded_all_or_none_hibernating_actors_too() {
    let (boss, log) = boss(5000);
    ask(&boss, "work", json!([]));
    ask(&boss, "hire", json!([]));
    assert_eq!((ask(&boss, "work", json!([])), boss.hibernate()), (r#"["one 2","one 1"]"#.into(), 3));
    for (hook, why) in [("", "done"), (HOOK, "the `migrate` hook of `Worker` faults")] {
        let error = boss.reload(source(&second(hook))).unwrap_err();
        assert!(matches!(&error, ModuleLoadError::StateMigrationRequired(text) if text.contains(why)), "{error}");
    }
    assert_eq!(ask(&boss, "work", json!([])), r#"["one 3","one 2"]"#);
    assert_eq!((ask(&boss, "work", json!([])), boss.hibernate()), (r#"["one 4","one 3"]"#.into(), 3));
    boss.reload(source(&second(HOOK))).unwrap();
    assert_eq!(ask(&boss, "work", json!([])), r#"["two 4.5","two 3.5"]"#);
    assert_eq!((boss.status().reloads, log.lines()), (1, vec![]));
}

#[test]
fn the_message_in_hand_and_those_that_it_waits_for_run_the_old_code_and_the_rest_the_new() {
    let (boss, log) = boss(10_000);
    // The handlers change places, so the mail that waits has to be readdressed.
    let new = TREE.replace("\"one", "\"two").replace("# HOOK", "on first!()\n end");
    let compiled = host().compile::<Module>(source(&new)).unwrap();
    std::thread::scope(|scope| {
        let in_hand = scope.spawn(|| ask(&boss, "slowly", json!([1000])));
        log.wait_for("begun");
        boss.reload(&compiled).unwrap();
        assert_eq!(in_hand.join().unwrap(), r#""one 1, one 2""#);
    });
    assert_eq!(ask(&boss, "last", json!([])), r#""two 3""#);
}

#[test]
fn a_live_actor_cannot_be_removed_nor_a_handler_with_mail_changed() {
    let (boss, log) = boss(10_000);
    let changed = TREE
        .replace("on work!() -> string", "on work!(by: int) -> string")
        .replace("worker.work!()", "worker.work!(1)");
    let compiled = host().compile::<Module>(source(&changed)).unwrap();
    boss.send_json("slowly", &[json!(1000)]).unwrap();
    log.wait_for("begun");
    let error = boss.reload(&compiled).unwrap_err();
    assert!(
        matches!(&error, ModuleLoadError::IncompatibleInterface(name, why) if name == "work!" && why.contains("mail"))
    );
    assert_eq!(ask(&boss, "last", json!([])), r#""one 3""#);
    boss.reload(&compiled).unwrap();

    let hook = "migrate(old: Old)\n end";
    let alone = format!("struct Old\n count: int\n end\n{}", COUNTER.replace("on nap!", &format!("{hook}\n on nap!")));
    let error = boss.reload(source(&alone)).unwrap_err();
    assert!(matches!(&error, ModuleLoadError::IncompatibleInterface(name, _) if name == "Worker"), "{error}");
    ask(&boss, "fire", json!([]));
    assert!(matches!(boss.reload(source(&alone)), Err(ModuleLoadError::StateMigrationRequired(_))));
}

#[test]
fn a_reload_from_inside_or_with_a_hook_that_spins_fails_and_work_goes_on() {
    let plugin = Arc::new(Mutex::new(None::<Counter>));
    let (inside, (errors, seen)) = (plugin.clone(), std::sync::mpsc::channel());
    let reload = move |_: &str| {
        let counter = inside.lock().unwrap().take().unwrap();
        errors.send(counter.reload(source(&format!("{COUNTER}# changed"))).unwrap_err().to_string()).unwrap();
    };
    let counter =
        host().plugin::<Counter>().timeout(Duration::from_secs(2)).on_output(reload).load(source(COUNTER)).unwrap();
    *plugin.lock().unwrap() = Some(counter.clone());
    counter.nap(0).unwrap();
    assert!(seen.recv().unwrap().contains("one of its own calls is waiting for this reload"));

    let spinning =
        COUNTER.replace("on nap!", "state more: int = 0\n migrate(old: Old)\n while true\n end\n end\n on nap!");
    let error = counter.reload(source(&format!("struct Old\n count: int\n end\n{spinning}"))).unwrap_err();
    assert!(matches!(&error, ModuleLoadError::StateMigrationRequired(why) if why.contains("timeout")), "{error}");
    assert_eq!(counter.add(1), Ok(1001));
}

#[test]
fn a_fault_after_a_migration_goes_back_to_the_migrated_state() {
    let counter: Counter = crate::load(COUNTER);
    counter.add(5).unwrap();
    let hook = "state more: int = 0\n migrate(old: Old)\n state.count *= 10\n end\n on nap!";
    counter.reload(source(&format!("struct Old\n count: int\n end\n{}", COUNTER.replace("on nap!", hook)))).unwrap();
    assert_eq!((counter.add(1), counter.add(13).is_err(), counter.add(1)), (Ok(51), true, Ok(52)));
}

#[test]
fn bad_sources_change_nothing_and_the_same_bytes_reload_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let (file, used) = (directory.path().join("counter.hk"), directory.path().join("step.hk"));
    let text = format!("use step\n{}", COUNTER.replace("+= n", "+= n * step.BY"));
    let write = |path, text: &str| std::fs::write(path, text).unwrap();
    write(&file, &text);
    write(&used, "pub const BY: int = 1");
    let (loads, heard) = std::sync::mpsc::channel();
    let counter =
        host().plugin::<Counter>().on_load(move |module| loads.send(module.sources()).unwrap()).load(&file).unwrap();
    assert_eq!((counter.add(1), counter.reload(&file), counter.reload_sources()), (Ok(1), Ok(()), Ok(false)));
    for bad in ["", &text[..text.len() / 2], "pub def add!(n: int) -> int\n n\n end\n pub def nap!(ms: int)\n end"] {
        write(&file, bad);
        assert!(counter.reload_sources().is_err());
    }
    write(&file, &text);
    write(&used, "pub const BY: int = 10");
    assert_eq!((counter.status().reloads, counter.reload_sources(), counter.add(1)), (0, Ok(true), Ok(11)));
    assert_eq!(Vec::from_iter(heard.try_iter()), [[file.clone(), used.clone()], [file, used]]);
    counter.unload();
    assert!(matches!(counter.reload(source(COUNTER)), Err(ModuleLoadError::InvalidHandle(_))));
}

#[test]
fn a_withdrawn_grant_closes_its_connections_and_no_others() {
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [kept, lost] = listeners.each_ref().map(|listener| listener.local_addr().unwrap());
    let (dialler, _) = start(host().plugin().allow_net("127.0.0.1"), DIALLER);
    [kept, lost].iter().for_each(|to| _ = ask(&dialler, "dial", json!([to.port(), false])));
    assert!(dialler.reload_with(source("broken"), Grants::new()).is_err());
    dialler.reload_with(source(DIALLER), Grants::new().allow_net(kept.to_string())).unwrap();
    assert_eq!(heard(&listeners[1]), "");
    assert!(ask(&dialler, "dial", json!([lost.port(), false])).contains("Denied"));
    assert_eq!(ask(&dialler, "say", json!(["still here"])), "null");
    dialler.reload_with(source(DIALLER), Grants::new()).unwrap();
    assert!(ask(&dialler, "say", json!(["gone"])).contains("Closed"));
    assert_eq!(heard(&listeners[0]), "still here");
}

#[test]
fn a_withdrawn_grant_stops_in_what_the_plugin_loaded_too() {
    let directory = tempfile::tempdir().unwrap();
    let (data, file) = (directory.path().join("data"), directory.path().join("outer.hk"));
    let inner =
        "pub def read!(path: string) -> bool [fs]\n try\n fs.read!(path)\n true\n catch _: FsError\n false\n end\n end";
    let outer = r##"
        trait Reader
          def read!(path: string) -> bool [fs]
        end
        pub actor Outer
          state readers: List<Module<Reader>> = []
          on open!(path: string) [io, throws ModuleLoadError]
            state.readers.push(module.load!("inner.hk"))
            state.readers.push(module.load_with!("inner.hk", LoadOptions(read: [path])))
          end
          on read!(path: string) -> (bool, bool) [fs, throws ModuleHandleInvalid]
            (state.readers[0].read!(path), state.readers[1].read!(path))
          end
        end
    "##;
    for (path, text) in [(&data, "secret"), (&file, outer), (&directory.path().join("inner.hk"), inner)] {
        std::fs::write(path, text).unwrap();
    }
    let plugin: Module = host().plugin().allow_load_beside().allow_read(&data).load(&file).unwrap();
    assert_eq!(ask(&plugin, "open", json!([data])), "null");
    until(|| plugin.hibernate() == 1);
    assert_eq!(ask(&plugin, "read", json!([data])), "[true,true]");
    plugin.reload_with(&file, Grants::new()).unwrap();
    assert_eq!(ask(&plugin, "read", json!([data])), "[false,false]");
}
