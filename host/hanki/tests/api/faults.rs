//! Faults, from any thread and from async code.

use std::time::Duration;

use hanki::{CallError, CancelToken, Fault, Host, json};

use crate::{fault, host, load, source};

#[hanki::interface]
trait Job {
    fn depth(n: i64) -> i64;
    fn spin(rounds: i64) -> i64;
    fn hold(mib: i64) -> i64;
    #[hanki(io)]
    fn nap(ms: i64) -> i64;
}

/// Each level of `depth` keeps 40 values across its call, for a frame of several hundred bytes.
fn job_source() -> String {
    let locals: String = (0..40).map(|at| format!("  v{at} = n.wrapping_mul(n + {at}) % 1009\n")).collect();
    let mixed: String = (0..40)
        .map(|at| format!(" + (v{at} * below) % 1"))
        .collect::<String>()
        .replace("% 1", "% (n - n + below / below)");
    format!(
        "pub def depth(n: int) -> int\n  if n == 0 then return 1 end\n{locals}  below = depth(n - 1)\n  below + 1{mixed}\nend
        pub def spin(rounds: int) -> int
          var (i, x) = (0, 1)
          while i != rounds
            (i, x) = (i + 1, x * 3 % 1000003)
          end
          i + x / 2000000
        end
        pub def hold(mib: int) -> int
          'x'.repeat(mib << 20).len() >> 20
        end
        pub def nap!(ms: int) -> int [io]
          time.sleep!(ms)
          100 / ms
        end"
    )
}

fn limited(timeout: impl Into<Option<Duration>>) -> Job {
    host().plugin().timeout(timeout).load(source(&job_source())).unwrap()
}

#[test]
fn a_small_thread_can_load_recurse_and_overflow() {
    let small = std::thread::Builder::new().stack_size(128 << 10).spawn(|| {
        let job: Job = load(&job_source());
        assert_eq!(job.depth(10_000), Ok(10_001));
        assert_eq!(job.depth(-1), fault(Fault::StackOverflow));
        assert_eq!(job.depth(10_000), Ok(10_001));
    });
    small.unwrap().join().unwrap();
}

#[test]
fn a_trap_has_its_cause_and_its_line() {
    let job: Job = load(&job_source());
    let line = job_source().lines().position(|line| line.contains("100 / ms")).unwrap() + 1;
    assert_eq!(job.nap(0), fault(Fault::Trap(format!("division by zero\n  at nap! (plugin.hk:{line})"))));
    assert_eq!(job.nap(1), Ok(100));
}

#[test]
fn blocking_and_async_calls_work_inside_either_flavour_of_tokio() {
    for mut builder in [tokio::runtime::Builder::new_current_thread(), tokio::runtime::Builder::new_multi_thread()] {
        let runtime = builder.enable_all().build().unwrap();
        let task = runtime.spawn(async {
            let job = limited(Duration::from_secs(1));
            // More waits than Tokio lets one task make before it has to yield.
            assert!((0..200).all(|_| job.nap(1) == Ok(100)));
            assert_eq!(job.nap(1 << 40), fault(Fault::Timeout));
            assert_eq!(job.spin_async(10).await, Ok(10));
            assert_eq!(job.spin_async(5_000_000).await, Ok(5_000_000));
            assert_eq!(job.call_json_async("nap", vec![json!(50)]).await, Ok(json!(2)));
            assert_eq!(job.spin_async(-1).await, fault(Fault::Timeout));
        });
        runtime.block_on(task).unwrap();
    }
}

#[tokio::test]
async fn an_async_call_leaves_its_thread_free_and_a_dropped_pure_one_ends() {
    #[hanki::interface]
    trait Pure {
        fn spin(rounds: i64) -> i64;
    }
    let pure: Pure = host().plugin().timeout(None).load(source(&job_source())).unwrap();
    assert_eq!(pure.spin_async(3).await, Ok(3));
    assert!(tokio::time::timeout(Duration::from_millis(100), pure.spin_async(-1)).await.is_err());
    while pure.usage().faults == 0 {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    assert_eq!(pure.spin_async(4).await, Ok(4));
}

#[tokio::test]
async fn a_dropped_call_with_effects_runs_to_its_end() {
    let (sender, mut printed) = tokio::sync::mpsc::unbounded_channel();
    let text = "pub def work!() [io]\n  io.println!('begun')\n  time.sleep!(100)\n  io.println!('ended')\nend";
    let module: hanki::Module =
        host().plugin().on_output(move |line| sender.send(line.to_owned()).unwrap()).load(source(text)).unwrap();
    tokio::select! {
        biased;
        line = printed.recv() => assert_eq!(line.unwrap(), "begun"),
        outcome = module.call_json_async("work", Vec::new()) => assert!(outcome.is_ok() && printed.recv().await.is_some()),
    }
    drop(module);
    assert_eq!(printed.recv().await.unwrap(), "ended");
}

#[test]
fn a_token_cancels_only_its_own_calls() {
    let (job, token) = (limited(None), CancelToken::new());
    std::thread::scope(|scope| {
        let (cancelled, spared) = (scope.spawn(|| token.run(|| job.spin(-1))), scope.spawn(|| job.nap(100)));
        std::thread::sleep(Duration::from_millis(20));
        token.cancel();
        assert_eq!((cancelled.join().unwrap(), spared.join().unwrap()), (fault(Fault::Cancelled), Ok(1)));
    });
    assert_eq!(token.run(|| job.spin(1)), fault(Fault::Cancelled));
}

#[test]
fn a_plugin_that_has_filled_its_memory_can_be_reloaded() {
    let job = limited(None);
    assert_eq!(job.hold(56), Ok(56));
    job.reload(source(&job_source())).unwrap();
    assert_eq!((job.hold(56), job.hold(65), job.hold(56)), (Ok(56), fault(Fault::OutOfMemory), Ok(56)));
}

#[test]
fn the_host_has_limits_of_its_own_and_idle_instances_make_way() {
    let host = Host::builder().memory(40 << 20).instances(3).build().unwrap();
    let jobs: Vec<Job> = (0..10).map(|_| host.load(source(&job_source())).unwrap()).collect();
    assert!(jobs.iter().all(|job| job.hold(30) == Ok(30)));
    assert_eq!(jobs[0].hold(50), fault(Fault::Overloaded));
}

#[test]
fn a_small_reply_cannot_stand_for_a_huge_result() {
    type Wide = (String, String, String, String, String, String, String, String);
    #[hanki::interface]
    trait Nothings {
        fn nothings(n: i64) -> Vec<Option<(Wide, Wide)>>;
    }
    let wide = format!("({})", ["string"; 8].join(", "));
    let text = format!("pub def nothings(n: int) -> List<Option<({wide}, {wide})>>\n  List.filled(n, None)\nend");
    let nothings: Nothings = load(&text);
    assert_eq!(nothings.nothings(1000).unwrap().len(), 1000);
    assert!(matches!(nothings.nothings(250_000), Err(CallError::Fault(Fault::OutOfMemory))));
}

#[test]
fn a_trace_is_right_in_a_function_that_an_edit_only_moved() {
    let deep = "pub def deep(n: int) -> int\n  if n == 0 then 1 / n else deep(n - 1) + deep(n - 2) end\nend\n";
    let host = host();
    for (before, line) in [("", 2), ("pub def other(n: int) -> int\n  n * n\nend\n\n", 6)] {
        let compiled = host.compile::<hanki::Module>(source(&format!("{before}{deep}"))).unwrap();
        let fault = host.load::<hanki::Module>(&compiled).unwrap().call_json("deep", &[0.into()]).unwrap_err();
        assert_eq!(fault.to_string(), format!("fault: division by zero\n  at deep (plugin.hk:{line})"));
    }
}
