//! The first tier, and optimised code taking its place.

use std::time::Duration;

use hanki::{CallError, Fault, Host, Origin};

use crate::{fault, source};

const PLUGIN: &str = r#"
pub def shout(text: string) -> string
  text.to_upper() + "!"
end

pub def divide(a: int, b: int) -> int
  a / b
end

pub def depth(n: int) -> int
  if n == 0 then 0 else 1 + depth(n - 1) % 1_000_000_007 end
end

pub def spin(rounds: int) -> int
  var sum = 0
  for i in 0..rounds
    sum = (sum + i) % 1_000
  end
  sum
end
"#;

#[hanki::interface]
trait Pure {
    fn shout(text: &str) -> String;
    fn divide(a: i64, b: i64) -> i64;
    fn depth(n: i64) -> i64;
    fn spin(rounds: i64) -> i64;
}

fn lingering() -> Host {
    Host::builder().check_leaks(true).linger_on_first_tier(true).build().unwrap()
}

fn on_first_tier(host: &Host) -> Pure {
    let plugin = host.plugin::<Pure>().timeout(None).load(source(PLUGIN)).unwrap();
    assert!(!plugin.is_optimised());
    plugin
}

#[test]
fn a_fault_is_the_optimised_codes_and_counts_once() {
    let plugin = on_first_tier(&lingering());
    assert_eq!(plugin.shout("hé").as_deref(), Ok("HÉ!"));
    assert!(!plugin.is_optimised());
    assert_eq!(plugin.divide(1, 0), fault(Fault::Trap("division by zero\n  at divide (plugin.hk:7)".into())));
    assert!(plugin.is_optimised());
    assert_eq!(plugin.divide(6, 3), Ok(2));
    assert_eq!((plugin.usage().calls, plugin.usage().faults, plugin.status().reloads), (3, 1, 0));
}

#[test]
fn recursion_that_only_optimised_code_has_room_for_succeeds() {
    let plugin = on_first_tier(&lingering());
    assert_eq!(plugin.depth(150_000), Ok(150_000));
    assert!(plugin.is_optimised());
    assert_eq!(plugin.usage().faults, 0);
}

#[test]
fn a_long_call_moves_to_optimised_code() {
    let host = lingering();
    let plugin = on_first_tier(&host);
    let wait_for = |is_so: &dyn Fn() -> bool| {
        while !is_so() {
            std::thread::sleep(Duration::from_millis(1));
        }
    };
    std::thread::scope(|scope| {
        let endless = scope.spawn(|| plugin.spin(i64::MAX));
        wait_for(&|| !plugin.usage().compute.is_zero());
        assert!(format!("{plugin:?}").contains("first tier"));
        // Compiling ahead always gives optimised code.
        host.compile::<Pure>(source(PLUGIN)).unwrap();
        let then = plugin.usage().compute;
        wait_for(&|| plugin.usage().compute > then + Duration::from_millis(10));
        assert!(!format!("{plugin:?}").contains("first tier"));
        plugin.cancel();
        assert_eq!(endless.join().unwrap(), fault(Fault::Cancelled));
    });
    assert_eq!((plugin.usage().calls, plugin.usage().faults), (1, 1));
}

#[test]
fn the_time_limit_holds_on_the_first_tier() {
    let plugin = lingering().plugin::<Pure>().timeout(Duration::from_millis(20)).load(source(PLUGIN)).unwrap();
    assert_eq!(plugin.spin(i64::MAX), fault(Fault::Timeout));
    assert!(!plugin.is_optimised());
}

#[test]
fn a_reload_is_never_undone_by_the_code_that_it_replaced() {
    let host = lingering();
    let plugin = on_first_tier(&host);
    plugin.reload(source(&PLUGIN.replace("\"!\"", "\"?\""))).unwrap();
    host.compile::<Pure>(source(PLUGIN)).unwrap();
    assert_eq!(plugin.shout("a").as_deref(), Ok("A?"));
    assert!(matches!(plugin.divide(1, 0), Err(CallError::Fault(Fault::Trap(_)))));
    assert_eq!(plugin.shout("a").as_deref(), Ok("A?"));
}

#[test]
fn a_replacement_made_on_the_first_tier_outlasts_it() {
    let plugin = lingering().plugin::<Pure>().hackable(hanki::Hackable::Full).load(source(PLUGIN)).unwrap();
    plugin.reflect().unwrap().set("shout", r#"|text| text + "?""#).unwrap();
    assert_eq!((plugin.shout("a").as_deref(), plugin.is_optimised()), (Ok("a?"), false));
    assert!(plugin.divide(1, 0).is_err());
    assert_eq!((plugin.shout("a").as_deref(), plugin.is_optimised()), (Ok("a?"), true));
    assert_eq!(plugin.reflect().unwrap().eval::<String>(r#"shout("b")"#).unwrap(), "b?");
}

#[tokio::test]
async fn an_async_call_that_faults_waits_on_another_thread() {
    let plugin = on_first_tier(&lingering());
    assert_eq!(
        plugin.divide_async(1, 0).await.unwrap_err().to_string().lines().next(),
        Some("fault: division by zero")
    );
    assert_eq!((plugin.usage().calls, plugin.usage().faults), (1, 1));
}

#[test]
fn code_with_effects_or_a_short_limit_or_a_disk_cache_has_no_first_tier() {
    let printing = "pub def hello!() [io]\n  io.print!(\"hello\")\nend\n";
    assert!(lingering().load::<hanki::Module>(source(printing)).unwrap().is_optimised());
    let hasty = Host::new().unwrap().plugin::<Pure>().timeout(Duration::from_millis(1));
    assert!(hasty.load(source(PLUGIN)).unwrap().is_optimised());
    let directory = tempfile::tempdir().unwrap();
    let caching = Host::builder().disk_cache(directory.path().join("cache")).build().unwrap();
    assert!(caching.load::<Pure>(source(PLUGIN)).unwrap().is_optimised());
}

#[test]
fn calls_from_many_threads_cross_over_unharmed() {
    let plugin: Pure = Host::new().unwrap().load(Origin::source("plugin.hk", PLUGIN)).unwrap();
    let calls = |_| {
        let plugin = plugin.clone();
        std::thread::spawn(move || {
            let (mut made, mut since) = (0, 0);
            while since < 100 {
                assert_eq!(plugin.shout(&made.to_string()), Ok(format!("{made}!")));
                (made, since) = (made + 1, since + u64::from(plugin.is_optimised()));
            }
            made
        })
    };
    let made: u64 = [0; 3].map(calls).into_iter().map(|thread| thread.join().unwrap()).sum();
    assert_eq!((plugin.usage().calls, plugin.usage().faults), (made, 0));
}
