//! Components from other languages. `.ci/foreign` builds them into the directory that `HANKI_FOREIGN` names.

mod actor;
#[path = "../api/probe.rs"]
mod probe;
#[path = "../api/server.rs"]
#[allow(dead_code)]
mod server;

use std::path::PathBuf;
use std::sync::{Arc, Barrier, LazyLock, Mutex, OnceLock};

use hanki::{CallError, Fault, Host, HostResult, JsonCallError, Module, Origin, json};
use probe::{Probe, Relay, plugin, start};

#[derive(Debug, PartialEq, hanki::Data)]
struct Row {
    word: String,
    count: i64,
}

#[hanki::interface]
trait Ranker {
    fn top(text: &str, limit: i64) -> Vec<Row>;
}

fn host() -> Host {
    static HOST: LazyLock<Host> = LazyLock::new(|| Host::builder().default_disk_cache().build().unwrap());
    HOST.clone()
}

fn built(name: &str) -> Origin {
    PathBuf::from(std::env::var_os("HANKI_FOREIGN").expect("run this through .ci/foreign")).join(name).into()
}

fn subject() -> Origin {
    built("python.wasm")
}

fn relayed<P: hanki::Plugin>() -> hanki::Builder<P> {
    host().plugin().provide::<Relay>(|text: &str| Ok(text.into()))
}

#[test]
fn hanki_rust_and_python_serve_one_trait_through_one_handle() {
    let text = include_str!("../../../../LICENSE-APACHE");
    let ranker: Ranker =
        relayed().load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../plugins/word_count/ranker.hk")).unwrap();
    let expected = ranker.top(text, 50).unwrap();
    assert_eq!((expected.len(), &*expected[0].word), (50, "the"));
    for name in ["rust.wasm", "python.wasm"] {
        ranker.reload(built(name)).unwrap();
        assert_eq!(ranker.top(text, 50).unwrap(), expected, "{name}");
    }
}

#[test]
fn the_sdk_prints_and_reports_panics() {
    let lines = Arc::<Mutex<Vec<String>>>::default();
    let sink = lines.clone();
    let ranker: Ranker =
        host().plugin().on_output(move |line| sink.lock().unwrap().push(line.into())).load(built("rust.wasm")).unwrap();
    assert!(
        matches!(ranker.top("a", -1), Err(CallError::Fault(Fault::Trap(why))) if why.contains("the limit is negative"))
    );
    assert_eq!(ranker.top("...", 1).unwrap(), []);
    assert_eq!(*lines.lock().unwrap(), ["no words in 3 bytes"]);
}

#[test]
fn a_mismatch_names_both_signatures() {
    #[hanki::interface]
    trait Other {
        fn top(text: &str, limit: u32) -> Vec<Row>;
    }
    let error = host().load::<Other>(built("rust.wasm")).unwrap_err().to_string();
    assert!(
        error.contains("def top(text: string, limit: u32)") && error.contains("def top(text: string, limit: int)"),
        "{error}"
    );
}

#[test]
fn json_stands_in_for_types_that_hanki_lacks() {
    let module: Module = relayed().load(subject()).unwrap();
    assert_eq!(module.call_json("styled", &[json!("é"), json!(["Bold"])]), Ok(json!(["É", ["Italic"]])));
    assert_eq!(module.call_json("styled", &[json!("1"), json!([])]), Err(JsonCallError::Thrown(json!("not a letter"))));
    assert!(host().load::<Module>(subject()).unwrap_err().to_string().contains("`extern Relay` is not met"));
}

#[test]
fn state_lasts_until_a_fault_or_a_reload() {
    let probe = start(plugin(&host()));
    let count = || probe.says("count", "", "");
    assert_eq!([count(), count()], ["1", "2"]);
    probe.faults("sleep", "not a number");
    assert_eq!([count(), count()], ["1", "2"]);
    probe.reload(subject()).unwrap();
    assert_eq!(count(), "1");
}

#[test]
fn a_cycle_of_calls_is_a_deadlock_and_not_a_hang() {
    let (pair, both_inside) = (Arc::<OnceLock<[Probe; 2]>>::default(), Arc::new(Barrier::new(2)));
    let inner = pair.clone();
    let relay = move |text: &str| -> HostResult<String> {
        if text.starts_with("meet") {
            both_inside.wait();
        }
        Ok(inner.get().unwrap()[usize::from(text.ends_with('1'))].probe("env", "", "")?)
    };
    let [first, second] = pair.get_or_init(|| [0, 1].map(|_| start(plugin(&host()).provide::<Relay>(relay.clone()))));
    assert_eq!(first.faults("relay", "0"), Fault::Deadlock);
    let outcomes = std::thread::scope(|scope| {
        [(first, "meet 1"), (second, "meet 0")]
            .map(|(probe, text)| scope.spawn(move || probe.probe("relay", text, "")))
            .map(|call| call.join().unwrap())
    });
    assert!(
        outcomes.contains(&Ok("unset".into())) && outcomes.contains(&Err(CallError::Fault(Fault::Deadlock))),
        "{outcomes:?}"
    );
}

#[test]
fn wasi_waits_inside_either_flavour_of_tokio() {
    let server = server::Server::start();
    for mut builder in [tokio::runtime::Builder::new_current_thread(), tokio::runtime::Builder::new_multi_thread()] {
        let (probe, url) = (start(plugin(&host()).allow_net("127.0.0.1")), server.url("/"));
        let runtime = builder.enable_all().build().unwrap();
        let task = runtime.spawn(async move {
            assert_eq!(
                [probe.says("sleep", "0", ""), probe.says("sleep", "5", ""), probe.says("get", &url, "")],
                ["done", "done", "200 hello"]
            );
            assert_eq!(probe.probe_async("get", &url, "").await.unwrap(), "200 hello");
        });
        runtime.block_on(task).unwrap();
    }
}
