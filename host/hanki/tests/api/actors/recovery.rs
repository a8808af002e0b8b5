//! A fault undoes one message and nothing else, and hibernation is not seen.

use std::io::Read;
use std::net::TcpListener;
use std::time::Duration;

use hanki::{Host, json};

use super::{COUNTER, Counter, ask, start, until};
use crate::{host, source};

#[test]
fn every_kind_of_fault_leaves_the_state_as_it_was_and_repeats_no_effect() {
    let text = r##"
        def deep(n: int) -> int
          deep(n + 1) + deep(n + 2)
        end
        pub actor Diary
          state days: Map<int, (int, int)> = Map.new()
          on live!(how: string) -> int [io]
            state.days[state.days.len()] = (random.int!(0, 1_000_000_000), time.now_ms!())
            io.println!(how)
            var hoard = []
            while how == "spin"
            end
            while how == "hoard"
              hoard.push(List.filled(100_000, 1))
            end
            if how == "recurse" then deep(0) end
            assert(how != "trap")
            state.days.len() + hoard.len()
          end
          on days!() -> Map<int, (int, int)>
            state.days
          end
        end
    "##;
    let (diary, log) = start(host().plugin().memory(8 << 20).timeout(Duration::from_secs(1)), text);
    let mut expected = Vec::new();
    for (how, cause) in
        [("trap", "assert"), ("spin", "timeout"), ("hoard", "out of memory"), ("recurse", "stack overflow")]
    {
        // Enough to pass a snapshot or two.
        (0..700).for_each(|_| _ = ask(&diary, "live", json!(["well"])));
        let before = ask(&diary, "days", json!([]));
        assert!(ask(&diary, "live", json!([how])).starts_with(&format!("fault: {cause}")), "{how}");
        assert_eq!(ask(&diary, "days", json!([])), before);
        expected.extend(["well"; 700].into_iter().chain([how]));
    }
    assert_eq!((diary.status().restarts, diary.hibernate()), (4, 1));
    assert_eq!(log.lines(), expected);
}

#[test]
fn what_a_faulted_message_sent_arrives_and_what_it_told_nobody_of_is_stopped() {
    let text = r##"
        actor Ticker
          state n: int = 0
          on tick!() [io]
            time.sleep!(1)
            try
              send self.tick!()
            catch e: Fault
              io.println!("ticker: #{e}")
            end
          end
          on count!() -> int
            state.n += 1
            state.n
          end
        end
        actor Registry
          state known: List<ActorRef<Ticker>> = []
          on note!(ticker: ActorRef<Ticker>)
            state.known.push(ticker)
          end
          on ask!() -> int
            state.known[0].count!()
          end
        end
        pub actor Parent
          state registry: List<ActorRef<Registry>> = []
          on open!() [io]
            state.registry.push(spawn Registry())
          end
          on fail!() [io]
            secret = spawn Ticker()
            send secret.tick!()
            registry = state.registry[0]
            send registry.note!(spawn Ticker(n: 41))
            state.registry = []
            panic("no")
          end
          on ask!() -> int
            state.registry[0].ask!()
          end
        end
    "##;
    let (parent, log) = start(host().plugin(), text);
    ask(&parent, "open", json!([]));
    assert!(ask(&parent, "fail", json!([])).starts_with("fault: panic"));
    assert_eq!(ask(&parent, "ask", json!([])), "42");
    parent.drain().unwrap();
    assert_eq!(log.lines(), ["ticker: Stopped"]);
    until(|| parent.status().actors == 3);
}

pub const DIALLER: &str = r##"
    pub actor Dialler
      state lines: List<Conn> = []
      on dial!(port: int, fails: bool) [net, throws NetError]
        line = net.connect!("127.0.0.1", port)
        state.lines.push(line)
        state.lines.push(line)
        assert(not fails)
      end
      on say!(text: string) [net, throws NetError]
        state.lines[0].write!(text.to_bytes())
      end
      on forget!(fails: bool)
        state.lines.pop()
        assert(not fails)
      end
    end
"##;

pub fn heard(listener: &TcpListener) -> String {
    let (mut stream, mut text) = (listener.accept().unwrap().0, String::new());
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream.read_to_string(&mut text).unwrap();
    text
}

#[test]
fn a_connection_lives_as_long_as_the_state_refers_to_it() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (dialler, log) = start(host().plugin().allow_net("127.0.0.1"), DIALLER);
    let port = listener.local_addr().unwrap().port();
    assert!(ask(&dialler, "dial", json!([port, true])).starts_with("fault"));
    assert_eq!(heard(&listener), "");
    ask(&dialler, "dial", json!([port, false]));
    // Each new instance counts its two copies in its own way.
    for step in ["a", "b"] {
        ask(&dialler, "say", json!([step]));
        assert!(ask(&dialler, "forget", json!([true])).starts_with("fault"));
        until(|| dialler.hibernate() == 1);
        ask(&dialler, "say", json!([step]));
        assert_eq!(dialler.usage().connections, 1);
        ask(&dialler, "forget", json!([false]));
    }
    assert_eq!((heard(&listener), dialler.usage().connections, log.lines()), ("aabb".into(), 0, vec![]));
}

#[test]
fn a_message_may_read_more_than_a_journal_holds() {
    let text = r##"
        pub actor Sponge
          state sum: int = 0
          on soak!(times: int) -> int [io]
            for _ in 0..times
              state.sum += random.bytes!(100_000)[0].to_int()
            end
            assert(times != 99)
            state.sum
          end
        end
    "##;
    let (sponge, _) = start(host().plugin().memory(1 << 20), text);
    let sum = ask(&sponge, "soak", json!([100]));
    assert!(sum.parse::<i64>().is_ok() && ask(&sponge, "soak", json!([99])).starts_with("fault: assert"));
    assert_eq!(ask(&sponge, "soak", json!([0])), sum);
}

#[test]
fn shared_and_deep_values_survive_in_the_room_that_they_had() {
    let text = r##"
        type Chain
          End
          Link(int, Chain)
        end
        type Tree
          Leaf
          Fork(Tree, Tree)
        end
        pub actor Hoard
          state chain: Chain = End
          state tree: Tree = Leaf
          state copies: List<string> = []
          on fill!()
            for n in 0..1_000_000
              state.chain = Link(n, state.chain)
            end
            for _ in 0..60
              state.tree = Fork(state.tree, state.tree)
            end
            text = "é".repeat(500_000)
            for n in 0..1000
              state.copies.push(if n % 2 == 0 then text else text.slice(0, 400_000) end)
            end
          end
          on measure!() -> (int, int)
            var (rest, sum) = (state.chain, 0)
            while true
              match rest
                Link(n, next) -> do
                  sum += n
                  rest = next
                end
                End -> break
              end
            end
            (sum, state.copies.len())
          end
        end
    "##;
    let (hoard, log) = start(host().plugin().timeout(Duration::from_secs(60)), text);
    assert_eq!(ask(&hoard, "fill", json!([])), "null");
    assert!(hoard.snapshot().unwrap().len() < 16 << 20);
    until(|| hoard.hibernate() == 1);
    assert_eq!((ask(&hoard, "measure", json!([])), log.lines()), ("[499999500000,1000]".into(), vec![]));
}

#[test]
fn an_idle_actor_hibernates_by_itself() {
    let counter = host().plugin::<Counter>().hibernate_after(Duration::from_millis(20)).load(source(COUNTER)).unwrap();
    for expected in 1..4 {
        assert_eq!(counter.add(1), Ok(expected));
        until(|| (counter.status().hibernating, counter.usage().instances, counter.usage().memory) == (1, 0, 0));
    }
}

#[test]
fn in_a_crowd_those_who_wake_put_others_to_sleep_and_none_loses_its_state() {
    let text = r##"
        actor Member
          state id: int = 0

          on id!() -> int
            state.id
          end
        end

        pub def sum!(count: int) -> int [io]
          var members = []
          for id in 0..count
            members.push(spawn Member(id: id))
          end
          var sum = 0
          for member in members
            sum += member.id!()
          end
          sum
        end
    "##;
    let builder = host().plugin().limits(hanki::Limits::NONE).hibernate_after(Duration::from_millis(100));
    let (crowd, log) = start(builder, text);
    assert_eq!((ask(&crowd, "sum", json!([6000])), log.lines()), ("17997000".into(), vec![]));
}

#[test]
fn a_host_that_is_short_of_room_hibernates_actors_rather_than_refuse() {
    for host in [Host::builder().instances(4), Host::builder().memory(1 << 20)].map(|host| host.build().unwrap()) {
        let compiled = host.compile::<Counter>(source(COUNTER)).unwrap();
        let counters: Vec<Counter> = (0..100).map(|_| host.load(&compiled).unwrap()).collect();
        for round in 1..4 {
            assert!((100..).zip(&counters).all(|(n, counter)| counter.add(n) == Ok(n * round)));
        }
        assert!(counters.iter().map(|counter| counter.status().hibernating).sum::<u64>() >= 80);
    }
}
