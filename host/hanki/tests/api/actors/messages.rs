//! Spawning, calling, sending and stopping.

use std::time::Duration;

use hanki::{CallError, Fault, Health, Host, Module, ModuleLoadError, json};

use super::{COUNTER, Counter, Log, ask, printed, run, start, until};
use crate::{fault, host, load, source};

#[test]
fn messages_are_handled_one_at_a_time_however_they_come() {
    let counter: Counter = load(COUNTER);
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..2000).for_each(|_| _ = counter.add(1).unwrap()));
        }
        scope.spawn(|| (0..2000).for_each(|_| _ = counter.add_send(1).unwrap()));
        scope.spawn(|| (0..2000).for_each(|_| counter.send_json("add", &[json!(1)]).unwrap()));
        (0..2000).for_each(|_| _ = runtime.block_on(counter.add_async(1)).unwrap());
    });
    assert_eq!(counter.add(0), Ok(12_000));
    assert_eq!(counter.usage().calls, 12_001);
}

#[test]
fn the_messages_of_one_sender_keep_their_order() {
    let counter: Counter = load(COUNTER);
    let sent: Vec<_> = (0..500).map(|_| counter.add_send(1).unwrap()).collect();
    assert_eq!(counter.add(0), Ok(500));
    assert_eq!(Vec::from_iter(sent.into_iter().map(|sent| sent.wait().unwrap())), Vec::from_iter(1..=500));
}

#[test]
fn a_call_to_an_idle_actor_runs_on_its_callers_thread_and_a_send_never_does() {
    let (threads, seen) = std::sync::mpsc::channel();
    let plugin = host().plugin::<Counter>().on_output(move |_| threads.send(std::thread::current().id()).unwrap());
    let counter = plugin.load(source(COUNTER)).unwrap();
    counter.nap(0).unwrap();
    counter.nap_send(0).unwrap().wait().unwrap();
    assert_eq!(Vec::from_iter(seen.try_iter().map(|id| id == std::thread::current().id())), [true, false]);
}

#[test]
fn dropping_a_future_or_the_last_handle_loses_no_message() {
    let (plugin, log) = Log::of(host().plugin::<Counter>());
    let counter = plugin.load(source(COUNTER)).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let impatient = async { tokio::time::timeout(Duration::from_millis(10), counter.nap_async(300)).await };
    assert!(runtime.block_on(impatient).is_err());
    assert_eq!(counter.add(0), Ok(1000));
    (0..3).for_each(|_| _ = counter.nap_send(20).unwrap());
    let weak = counter.downgrade();
    drop(counter);
    until(|| weak.upgrade().is_none());
    assert_eq!(log.lines(), ["napping"; 4]);
}

#[test]
fn a_sent_messages_time_starts_with_its_handler_and_a_full_mailbox_makes_its_sender_wait() {
    let counter = host().plugin::<Counter>().mailbox(2).timeout(Duration::from_secs(1)).load(source(COUNTER)).unwrap();
    let send = |_| {
        let sent = counter.nap_send(250).unwrap();
        assert!(counter.status().queued <= 3);
        sent
    };
    assert!(Vec::from_iter((0..6).map(send)).into_iter().all(|sent| sent.wait() == Ok(())));
}

#[test]
fn cancelling_undoes_the_message_in_hand_and_unloading_turns_away_the_rest() {
    let (plugin, log) = Log::of(host().plugin::<Counter>().timeout(None));
    let counter = plugin.load(source(COUNTER)).unwrap();
    let napping = counter.nap_send(600_000).unwrap();
    log.wait_for("napping");
    counter.cancel();
    assert_eq!((napping.wait(), counter.add(1)), (fault(Fault::Cancelled), Ok(1)));

    let (in_hand, queued) = (counter.nap_send(300).unwrap(), counter.add_send(1).unwrap());
    until(|| log.lines().len() == 2);
    counter.unload();
    assert_eq!(
        (in_hand.wait(), queued.wait(), counter.add(1)),
        (Ok(()), Err(CallError::Released), Err(CallError::Released))
    );
    assert_eq!(counter.status().health, Health::Unloaded);
    until(|| (counter.usage().memory, counter.usage().instances) == (0, 0));
}

#[test]
fn a_cycle_of_calls_awaits_or_sends_is_a_deadlock() {
    let text = r##"
        actor Node
          on ping!() -> string
            "pong"
          end
          on bounce!(to: ActorRef<Node>) -> string
            try to.ping!() catch e: Fault "#{e}" end
          end
          on by_call!(other: ActorRef<Node>) -> string
            other.bounce!(self)
          end
          on by_await!() -> string
            try await send self.ping!() catch e: Fault "#{e}" end
          end
          on by_send!() -> string
            try
              for _ in 0..5
                send self.ping!()
              end
              "sent"
            catch e: Fault
              "#{e}"
            end
          end
          on late!(other: ActorRef<Node>) -> string [io]
            time.sleep!(300)
            try other.ping!() catch e: Fault "#{e}" end
          end
        end
        def main!() [io]
          a = spawn Node()
          b = spawn Node()
          io.println!("#{a.by_call!(b)} #{a.by_await!()} #{a.by_send!()}")
          first = send a.late!(b)
          second = send b.late!(a)
          io.println!([await first, await second].sorted().join(" "))
        end
    "##;
    let text = text.replace("try ", "try\n").replace(" catch e: Fault \"#{e}\" end", "\ncatch e: Fault\n\"#{e}\"\nend");
    assert_eq!(run(host().program().mailbox(4), &text), ["Deadlock Deadlock Deadlock", "Deadlock pong"]);
}

#[test]
fn actors_that_wait_or_spin_hold_up_no_others() {
    let text = r##"
        pub actor Boss
          on start!(n: int) [io]
            for _ in 0..n
              spinner = spawn Spinner()
              send spinner.spin!()
            end
          end
        end
        actor Spinner
          on spin!() [io]
            io.println!("spinning")
            while true
            end
          end
        end
    "##;
    let (busy, log) = start(host().plugin().timeout(None), text);
    ask(&busy, "start", json!([12]));
    until(|| log.lines().len() == 12);
    let counter: Counter = load(COUNTER);
    (1..=50).for_each(|total| assert_eq!(counter.add_send(1).unwrap().wait(), Ok(total)));
    busy.cancel();
    busy.drain().unwrap();
    assert_eq!(log.lines().iter().filter(|line| *line == "fault: cancelled").count(), 12);
}

#[test]
fn a_host_function_that_blocks_holds_up_no_other_mailbox() {
    #[hanki::interface]
    trait Gate {
        #[hanki(action)]
        fn pass();
    }
    struct Barrier(std::sync::Barrier);
    impl GateProvider for Barrier {
        fn pass(&self) -> hanki::HostResult<()> {
            self.0.wait();
            Ok(())
        }
    }
    let count = std::thread::available_parallelism().unwrap().get() + 2;
    let text = "extern Gate\n def pass!()\n end\n pub actor A\n on pass!()\n Gate.pass!()\n end\n end";
    let plugin = host().plugin::<Gate>().provide::<Gate>(Barrier(std::sync::Barrier::new(count)));
    let sent: Vec<_> = (0..count).map(|_| plugin.clone().load(source(text)).unwrap().pass_send().unwrap()).collect();
    assert!(sent.into_iter().all(|sent| sent.wait() == Ok(())));
}

#[test]
fn handles_travel_and_a_stopped_actor_handles_what_is_queued() {
    let text = r##"
        actor Cell
          state n: int = 0
          on bump!() -> int [io]
            time.sleep!(1)
            state.n += 1
            state.n
          end
          on me!() -> ActorRef<Cell>
            self
          end
        end
        actor Keeper
          state kept: List<Future<int>> = []
          on keep!(answer: Future<int>) -> Future<int>
            state.kept.push(answer)
            answer
          end
          on sum!() -> int
            var sum = 0
            for answer in state.kept
              sum += await answer
            end
            sum
          end
        end
        def main!() [io]
          cell = spawn Cell()
          keeper = spawn Keeper()
          same = cell.me!()
          var last = send same.bump!()
          for _ in 0..19
            last = keeper.keep!(send cell.bump!())
          end
          actor.stop!(cell)
          io.println!("#{same == cell} #{keeper.sum!()} #{await last} #{await last}")
          try
            send same.bump!()
          catch e: Fault
            io.println!("#{e}")
          end
        end
    "##;
    assert_eq!(printed(text), ["true 209 20 20", "Stopped"]);
}

#[test]
fn actors_and_futures_that_are_done_with_take_no_room() {
    let text = r##"
        actor Echo
          on big!() -> string
            "x".repeat(100_000)
          end
        end
        def main!() [io]
          var total = 0
          for _ in 0..2000
            echo = spawn Echo()
            total += (await send echo.big!()).len()
            echo.big!()
            actor.stop!(echo)
          end
          var made = 0
          try
            while true
              echo = spawn Echo()
              made += 1
            end
          catch e: Fault
            io.println!("#{total} #{made} #{e}")
          end
        end
    "##;
    assert_eq!(run(host().program().instances(8).memory(16 << 20), text), ["200000000 8 Overloaded"]);
}

#[test]
fn a_program_ends_when_its_mailboxes_are_empty_and_reports_faults_that_nobody_awaits() {
    let text = r##"
        actor Relay
          on pass!(left: int) [io]
            time.sleep!(5)
            if left == 0 then sys.exit!(7) end
            next = spawn Relay()
            send next.pass!(left - 1)
          end
        end
        def main!() [io]
          first = spawn Relay()
          _ignored = send first.pass!(20)
        end
    "##;
    let lines = printed(text);
    assert_eq!(lines[0], "fault: exit: only a program can exit (status 7)");
    assert_eq!(lines.last().unwrap(), "  in a message that nobody awaits");
}

#[test]
fn a_long_chain_of_actors_is_dropped_without_deep_recursion() {
    let text = r##"
        actor Link
          state next: Option<ActorRef<Link>> = None
          on hold!(next: Option<ActorRef<Link>>)
            state.next = next
          end
        end
        pub def chain!(n: int) -> int [io]
          var last = None
          for _ in 0..n
            last = Some(spawn Link(next: last))
          end
          n
        end
    "##;
    let (module, _) = start(Host::new().unwrap().plugin().limits(hanki::Limits::NONE), text);
    assert_eq!(ask(&module, "chain", json!([8000])), "8000");
    assert_eq!(module.status().actors, 0);
}

#[test]
fn the_interface_picks_one_actor_and_pure_methods_stay_functions() {
    #[hanki::interface]
    trait Mixed {
        #[hanki(action)]
        fn add(n: i64) -> i64;
        fn version() -> i64;
        #[hanki(action)]
        fn extra() -> i64 {
            7
        }
    }
    let version = "pub def version() -> int\n 3\n end\n";
    let mixed: Mixed = load(&format!("{COUNTER}{version}pub actor Other\n on other!()\n end\n end"));
    assert_eq!((mixed.add(2), mixed.add(2), mixed.version(), mixed.extra()), (Ok(2), Ok(4), Ok(3), Ok(7)));
    assert_eq!(mixed.extra_send().unwrap().wait(), Ok(7));
    for (rest, why) in [
        (COUNTER.replace("Counter", "Twin"), "both the actor `Counter` and the actor `Twin` match"),
        ("pub def add!(n: int) -> int\n n\n end".into(), "both the `pub` functions and the actor `Counter` match"),
        ("pub def extra!() -> int\n 1\n end".into(), "every `!` method is a handler"),
    ] {
        let error = host().load::<Mixed>(source(&format!("{COUNTER}{version}{rest}"))).unwrap_err();
        assert!(matches!(&error, ModuleLoadError::IncompatibleInterface(_, text) if text.contains(why)), "{error}");
    }
    let error = host().load::<Counter>(source(&COUNTER.replace("ms: int", "ms: int, more: int"))).unwrap_err();
    assert!(matches!(&error, ModuleLoadError::IncompatibleInterface(method, _) if method == "nap!"), "{error}");
    let two: Module = load(&format!("{COUNTER}{}", COUNTER.replace("Counter", "Twin")));
    assert!(ask(&two, "add", json!([1])).contains("more than one `pub actor`"));
}

#[test]
fn the_console_limit_is_a_total_over_the_actors_that_a_call_calls() {
    let text = r##"
        actor Loud
          on say!() [io]
            io.println!("x".repeat(99_999))
          end
        end
        def main!() [io]
          loud = spawn Loud()
          for _ in 0..100
            loud.say!()
          end
        end
    "##;
    let lines = printed(text);
    assert_eq!((lines.len(), lines[11].as_str()), (12, "[output past the limit of 1 MiB for a call was dropped]"));
}
