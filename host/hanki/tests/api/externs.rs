//! Host functions.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use hanki::{CallError, Fault, HostResult, Interface, Module, Origin, json};

use crate::probe::{Probe, Relay, plugin, start};
use crate::{build, fault, host, source, subject};

#[derive(Debug, PartialEq, hanki::Data)]
enum Refused {
    Full(u32),
}

#[hanki::interface]
trait Store {
    #[hanki(action)]
    fn put(key: &str, values: &[i64]) -> Result<(), Refused>;
    #[hanki(action)]
    async fn get(key: &str) -> Option<Vec<i64>>;
    fn added_later() -> i64 {
        1
    }
}

#[derive(Default)]
struct Tenant(Mutex<HashMap<String, Vec<i64>>>);

impl StoreProvider for Tenant {
    fn put(&self, key: &str, values: &[i64]) -> HostResult<Result<(), Refused>> {
        assert_ne!(key, "panic");
        anyhow::ensure!(key != "error", "the database is down");
        self.0.lock().unwrap().insert(key.into(), values.into());
        Ok(if values.len() > 2 { Err(Refused::Full(2)) } else { Ok(()) })
    }

    async fn get(&self, key: &str) -> HostResult<Option<Vec<i64>>> {
        tokio::time::sleep(Duration::from_millis(if key == "slow" { 1 << 30 } else { 1 })).await;
        Ok(self.0.lock().unwrap().get(key).cloned())
    }
}

const USER: &str = "
    pub type Refused
      Full(u32)
    end
    extern Store
      def get!(key: string) -> Option<List<int>>
      def put!(key: string, values: List<int>) [throws Refused]
    end
    pub def grow!(key: string) -> List<int> [throws Refused]
      values = (Store.get!(key) or []) + [key.len()]
      Store.put!(key, values)
      values
    end";

#[hanki::interface]
trait User {
    #[hanki(action)]
    fn grow(key: &str) -> Result<Vec<i64>, Refused>;
    /// Plugins that were built before this method, and before `Store::added_later`, still load.
    fn added_later() -> bool {
        true
    }
}

#[test]
fn each_plugin_has_its_own_provider_and_old_builds_keep_loading() {
    for origin in [source(USER), Origin::bytes("user.wasm", build(source(USER)))] {
        let tenant = || host().plugin::<User>().timeout(Duration::from_secs(2)).provide::<Store>(Tenant::default());
        let (first, second) = (tenant().load(origin.clone()).unwrap(), tenant().load(origin.clone()).unwrap());
        assert_eq!((first.grow("ab"), first.grow("ab"), second.grow("ab")), (Ok(vec![2]), Ok(vec![2, 2]), Ok(vec![2])));
        assert_eq!(first.grow("ab"), Err(CallError::Thrown(Refused::Full(2))));
        for (key, cause) in
            [("error", "host function Store.put! failed: the database is down"), ("panic", "it panicked")]
        {
            assert!(
                matches!(first.grow(key), Err(CallError::Fault(Fault::Trap(why))) if why.contains(cause) && why.contains("plugin.hk:11"))
            );
        }
        assert_eq!(first.grow("slow"), Err(CallError::Fault(Fault::Timeout)));
        assert_eq!((first.grow("c"), first.added_later()), (Ok(vec![1]), Ok(true)));
        assert!(host().load::<User>(origin).unwrap_err().to_string().contains("`extern Store` is not met"));
    }
}

#[test]
fn the_printed_extern_is_one_that_links() {
    let text = Store::to_hanki_extern() + "pub def n() -> int\n  Store.added_later()\nend";
    let module: Module = host().plugin().provide::<Store>(Tenant::default()).load(source(&text)).unwrap();
    assert_eq!(module.call_json("n", &[]), Ok(json!(1)));
    let wrong = host()
        .plugin::<Module>()
        .provide::<Store>(Tenant::default())
        .load(source(&text.replace("key: string", "key: u8")));
    assert!(wrong.unwrap_err().to_string().contains("parameter `key` is string, not u8"));
}

#[test]
fn a_host_function_can_call_and_reload_its_own_plugin() {
    let own = Arc::<OnceLock<Probe>>::default();
    let inner = own.clone();
    let relay = move |text: &str| -> HostResult<String> {
        let probe = inner.get().unwrap();
        match text {
            "call" => Ok(probe.probe("relay", "reload", "")?),
            "reload" => Ok(probe.reload(subject()).map(|()| "reloaded".into())?),
            _ => Ok(probe.probe("relay", text, "")?),
        }
    };
    let probe = own.get_or_init(|| start(plugin(&host()).provide::<Relay>(relay)));
    assert_eq!(probe.says("relay", "call", ""), "reloaded");
    assert_eq!(probe.probe("relay", "for ever", ""), fault(Fault::Overloaded));
    probe.unload();
}

#[test]
fn what_a_host_function_calls_has_its_callers_deadline() {
    let patient = start(plugin(&host()).timeout(None));
    let relay = move |_: &str| -> HostResult<String> { Ok(patient.probe("spin", "", "")?) };
    let hasty = start(plugin(&host()).timeout(Duration::from_millis(100)).provide::<Relay>(relay));
    assert_eq!(hasty.faults("relay", ""), Fault::Timeout);
}

#[test]
fn one_plugin_can_serve_another() {
    let relay: Relay = crate::load("pub def pass(text: string) -> string\n  text + '!'\nend");
    let probe = start(host().plugin().share(&relay));
    assert_eq!(probe.says("relay", "hi", ""), "hi!");
    relay.reload(source("pub def pass(text: string) -> string\n  text + '?'\nend")).unwrap();
    assert_eq!(probe.says("relay", "hi", ""), "hi?");
    relay.unload();
    assert_eq!(probe.faults("relay", "hi"), Fault::Stopped);
}

#[test]
fn the_text_of_a_host_functions_error_reaches_no_plugin_and_no_tenant() {
    let text = "extern Store\n def put!(key: string, values: List<int>) [throws Refused]\n end
        pub type Refused\n Full(u32)\n end
        actor Helper\n on go!() [throws Refused]\n Store.put!(\"error\", [])\n end\n end
        pub def spy!() -> string [io, throws Refused]
          try\n (spawn Helper()).go!()\n \"no fault\"\n catch fault: Fault\n \"#{fault}\"\n end\n end
        pub def fail!() [io, throws Refused]\n (spawn Helper()).go!()\n end";
    let (host, plugin) = (host(), |host: &hanki::Host| host.plugin::<Module>().provide::<Store>(Tenant::default()));
    let (own, group) = (plugin(&host).load(source(text)).unwrap(), host.group(&hanki::Limits::MODULE, 1.0, || ()));
    let tenants = plugin(&host).group(&group).load(source(text)).unwrap();
    let failure = |module: &Module| module.call_json("fail", &[]).unwrap_err().to_string();
    assert!(failure(&own).contains("the database is down") && !own.is_actor());
    for seen in [own.call_json("spy", &[]).unwrap().to_string(), failure(&tenants)] {
        assert!(seen.contains("host function Store.put! failed") && !seen.contains("database"), "{seen}");
    }
}
