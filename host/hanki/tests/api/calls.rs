//! Loading, calling and reloading.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hanki::{CallError, Interface, JsonCallError, Module, ModuleLoadError, Origin, json};

use crate::{ROOT, build, host, load, source};

#[derive(Clone, Debug, PartialEq, hanki::Data)]
struct Note {
    r#type: String,
    tags: BTreeSet<String>,
    scores: BTreeMap<i32, (f32, Option<bool>)>,
    body: Vec<u8>,
    owner: Id,
}

#[derive(Clone, Debug, PartialEq, hanki::Data)]
struct Id(u64);

#[derive(Debug, PartialEq, hanki::Data)]
enum SaveError {
    Full,
    TooLong { length: i64, most: u8 },
}

#[hanki::interface]
trait Notes {
    fn echo(note: &Note) -> Note;
    #[hanki(action, fs)]
    fn save(text: &str) -> Result<(), SaveError>;
    fn never_fails(counts: HashMap<&str, i64>) -> Result<i64, SaveError>;
    fn join(text: &str, data: &[u8], times: u8, flag: bool) -> String;
    fn version(base: i64) -> i64 {
        base + 1
    }
}

const NOTES: &str = r#"
    pub def echo(note: Note) -> Note
      note
    end
    pub def save!(text: string) [throws SaveError]
      if text == "" then throw Full end
      if text.len() > 3 then throw TooLong(text.len(), 3) end
    end
    pub def never_fails(counts: Map<string, int>) -> int
      counts.values().sum()
    end
    pub def join(text: string, data: bytes, times: u8, flag: bool) -> string
      text.repeat(times.to_int()) + data.to_hex() + flag.to_string()
    end
"#;

#[hanki::interface]
trait Number {
    fn number(n: i64) -> i64;
}

fn adding(k: usize) -> Origin {
    source(&format!("pub def number(n: int) -> int\n  n + {k}\nend"))
}

#[test]
fn typed_values_throws_and_defaults_cross() {
    // The types are those that the trait prints for plugin authors.
    let text = Notes::to_hanki() + NOTES;
    for origin in [source(&text), Origin::bytes("notes.wasm", build(source(&text)))] {
        let notes: Notes = host().load(origin).unwrap();
        let scores = [(-1, (0.5, None)), (7, (2.0, Some(true)))].into();
        let note = Note {
            r#type: "é".into(),
            tags: ["a".into(), "".into()].into(),
            scores,
            body: vec![0, 255],
            owner: Id(u64::MAX),
        };
        assert_eq!(notes.echo(&note).unwrap(), note);
        assert_eq!(notes.save("ok"), Ok(()));
        assert_eq!(notes.save(""), Err(CallError::Thrown(SaveError::Full)));
        assert_eq!(notes.save("long"), Err(CallError::Thrown(SaveError::TooLong { length: 4, most: 3 })));
        assert_eq!(notes.never_fails([("a", 1), ("b", 2)].into()), Ok(3));
        assert_eq!(notes.join("é", &[0xab], 2, true).unwrap(), "ééabtrue");
        assert_eq!(notes.version(1), Ok(2));
        assert_eq!(notes.call_json("join", &[json!("x"), json!("qw=="), json!(1), json!(false)]).unwrap(), "xabfalse");
        assert_eq!(notes.call_json("save", &[json!("")]), Err(JsonCallError::Thrown(json!("Full"))));
        notes.reload(source(&format!("{text}\npub def version(n: int) -> int\n  -n\nend"))).unwrap();
        assert_eq!(notes.version(1), Ok(-1));
    }
    assert!(Notes::to_wit().contains("export save: func(text: string) -> result<_, save-error>;"));
}

#[test]
fn a_failed_reload_leaves_the_old_code_and_says_why() {
    let number: Number = host().load(adding(1)).unwrap();
    let error = number.reload(source("pub def number(n: float) -> int\n  1\nend")).unwrap_err();
    assert!(matches!(&error, ModuleLoadError::IncompatibleInterface(method, _) if method == "number"));
    assert!(
        error.to_string().contains("expected `def number(n: int) -> int`, found `def number(n: float) -> int`"),
        "{error}"
    );
    let unmet = "extern Clock\n  def now() -> int\nend\npub def number(n: int) -> int\n  Clock.now()\nend";
    for origin in [source("pub def"), source(" \n"), source(unmet), Origin::bytes("x.hk", [0xff]), "no/such.hk".into()]
    {
        assert!(matches!(number.reload(origin), Err(ModuleLoadError::DlopenFailed(_))));
        assert_eq!(number.number(1), Ok(2));
    }
    let copy = number.clone();
    number.unload();
    assert_eq!(copy.number(1), Err(CallError::Released));
    assert!(matches!(copy.reload(adding(2)), Err(ModuleLoadError::InvalidHandle(_))));
    assert_eq!(copy.usage().memory, 0);
}

#[test]
fn threads_on_one_handle_get_their_own_answers() {
    #[hanki::interface]
    trait Echo {
        fn text(text: &str) -> String;
        fn list(items: &[String]) -> Vec<String>;
    }
    let echo: Echo = load(
        "pub def text(t: string) -> string\n  t + t\nend\npub def list(l: List<string>) -> List<string>\n  l + l\nend",
    );
    std::thread::scope(|scope| {
        for thread in 0..64 {
            let echo = &echo;
            scope.spawn(move || {
                for text in (0..500).map(|n| format!("{thread}:{n};").repeat(n % 50)) {
                    assert_eq!(echo.text(&text).unwrap(), text.repeat(2));
                    assert_eq!(echo.list(std::slice::from_ref(&text)).unwrap(), [text.clone(), text]);
                }
            });
        }
    });
    assert_eq!(echo.usage().calls, 64_000);
}

#[test]
fn no_call_fails_or_goes_back_in_time_during_reloads() {
    let (number, is_over) = (host().load::<Number>(adding(0)).unwrap(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let mut last = 0;
                while !is_over.load(Relaxed) {
                    let now = number.number(0).unwrap();
                    assert!(std::mem::replace(&mut last, now) <= now);
                    std::thread::yield_now();
                }
            });
        }
        let answers: Vec<_> = (1..=30).map(|k| number.reload(adding(k)).map(|()| number.number(0))).collect();
        is_over.store(true, Relaxed);
        assert_eq!(answers, (1..=30).map(|k| Ok(Ok(k))).collect::<Vec<_>>());
    });
}

#[test]
fn a_pin_is_checked_and_covers_all_that_runs() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name, text| std::fs::write(directory.path().join(name), text).unwrap();
    let pinned = |name, text: &str| {
        let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
        let hex: String = digest.as_ref().iter().map(|byte| format!("{byte:02X}")).collect();
        host().load::<Number>(Origin::path(directory.path().join(name)).sha256(hex))
    };
    let (alone, user) =
        ("pub def number(n: int) -> int\n  n\nend", "use alone\npub def number(n: int) -> int\n  alone.number(n)\nend");
    write("alone.hk", alone);
    write("user.hk", user);
    assert_eq!(pinned("alone.hk", alone).unwrap().number(4), Ok(4));
    assert!(pinned("alone.hk", user).unwrap_err().to_string().contains("SHA-256"));
    assert!(pinned("user.hk", user).unwrap_err().to_string().contains("alone"));
}

#[test]
fn an_edit_to_a_used_file_is_never_served_from_the_cache() {
    let (directory, host) = (tempfile::tempdir().unwrap(), host());
    let text = "use shared\npub def number(n: int) -> int\n  shared.K\nend";
    for k in [1, 2, 1] {
        std::fs::write(directory.path().join("shared.hk"), format!("pub const K: int = {k}")).unwrap();
        assert_eq!(host.plugin::<Number>().lib_path(directory.path()).load(source(text)).unwrap().number(0), Ok(k));
    }
    assert!(host.load::<Number>(source(text)).is_err());
}

#[test]
fn the_disk_cache_is_bounded() {
    let parent = tempfile::tempdir().unwrap();
    let directory = parent.path().join("cache");
    let host = hanki::Host::builder().disk_cache(&directory).disk_cache_size(100_000).build().unwrap();
    (0..30).for_each(|k| drop(host.load::<Number>(adding(k)).unwrap()));
    let sizes: Vec<u64> = directory.read_dir().unwrap().map(|entry| entry.unwrap().metadata().unwrap().len()).collect();
    assert!((2..30).contains(&sizes.len()) && sizes.iter().sum::<u64>() <= 100_032, "{sizes:?}");
}

#[test]
fn a_plugin_loads_others_only_from_where_the_host_says() {
    let text = format!(
        "trait Any\n  default def f()\n  end\nend\npub def open!() [io, throws ModuleLoadError]\n  _m: Module<Any> = module.load!('{ROOT}/plugins/word_count/ranker.hk')\nend"
    );
    let open = |builder: hanki::Builder<Module>| builder.load(source(&text)).unwrap().call_json("open", &[]).is_ok();
    assert!(!open(host().plugin().allow_read(ROOT)));
    assert!(!open(host().plugin().allow_load(format!("{ROOT}/wit"))));
    assert!(open(host().plugin().allow_load(format!("{ROOT}/plugins"))));
    assert!(!open(
        hanki::Host::builder().compilations(0).build().unwrap().plugin().allow_load(format!("{ROOT}/plugins"))
    ));
}

#[test]
fn an_interface_can_come_from_wit() {
    hanki::interface_from_wit!("../../guest-runtime/sdk/examples/ranker.wit");
    let ranker: Ranker = host().load(format!("{ROOT}/plugins/word_count/ranker.hk")).unwrap();
    assert_eq!(ranker.top("b a B", 1).unwrap(), [Row { word: "b".into(), count: 2 }]);
    ranker
        .reload(source(&(Ranker::to_hanki() + "pub def top!(t: string, n: int) -> List<Row> [io]\n  []\nend")))
        .unwrap();
    assert_eq!(ranker.top("b", 1).unwrap(), []);

    let actor = "pub actor Seen\n state rows: List<Row> = []\n on top!(word: string, count: int) -> List<Row>\n \
        state.rows.push(Row(word: word, count: count))\n state.rows\n end\nend";
    let seen: Ranker = load(&(Ranker::to_hanki() + actor));
    assert_eq!([seen.top("a", 1).unwrap().len(), seen.top("b", 1).unwrap().len()], [1, 2]);
}
