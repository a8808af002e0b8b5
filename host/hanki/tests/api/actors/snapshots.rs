//! Snapshots as stored bytes.

use hanki::{Module, ModuleLoadError, SnapshotError, json};
use ring::digest::{SHA256, digest};

use super::{COUNTER, Counter, ask, start};
use crate::{host, load, source};

const LIBRARY: &str = include_str!("library.hk");
const SHOWN: &str =
    r#""-7 true 1.5 é [1, 2] [Some(\"é\"), None] 2 3 Node(Node(Leaf, 1, Leaf), 2, Node(Leaf, 1, Leaf)) 41 42""#;

fn restored(bytes: &[u8], text: &str) -> Result<Module, ModuleLoadError> {
    host().plugin().memory(4 << 20).restore(bytes).load(source(text))
}

fn filled() -> Vec<u8> {
    let (library, _) = start(host().plugin(), LIBRARY);
    assert_eq!(ask(&library, "fill", json!([])), "null");
    library.drain().unwrap();
    library.snapshot().unwrap()
}

fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    let end = bytes.len() - 32;
    let checksum = digest(&SHA256, &bytes[..end]);
    bytes[end..].copy_from_slice(checksum.as_ref());
    bytes
}

#[test]
fn a_tree_is_restored_in_another_host() {
    let library = restored(&filled(), LIBRARY).unwrap();
    assert_eq!((ask(&library, "show", json!([])), library.status().actors), (SHOWN.into(), 2));
}

#[test]
fn text_that_was_cut_off_is_not_in_a_snapshot() {
    let text = "pub actor Parts\n state parts: List<string> = []\n on keep!(text: string)\n\
        whole = text + \"!\"\n state.parts = [whole.slice(12, 15), whole.slice(6, 9), whole.slice(7, 8), whole.slice(13, 16)]\n end\n\
        on show!() -> string\n state.parts.join(\" \")\n end\n end";
    let (parts, _) = start(host().plugin(), text);
    ask(&parts, "keep", json!(["@@@@@@one@@@four@@@@@@@@@@"]));
    let snapshot = parts.snapshot().unwrap();
    let state = &snapshot[28 + u64::from_le_bytes(snapshot[20..28].try_into().unwrap()) as usize..snapshot.len() - 32];
    assert!(!state.contains(&b'@') && !state.contains(&b'!'), "{}", state.escape_ascii());
    assert_eq!(ask(&restored(&snapshot, text).unwrap(), "show", json!([])), r#""fou one n our""#);
}

#[test]
fn a_future_keeps_its_fault() {
    let text = "actor Worker\n on split!(by: int) -> int\n 1 / by\n end\n end
        pub actor Boss\n state asked: List<Future<int>> = []
          on ask!() [io]\n worker = spawn Worker()\n state.asked.push(send worker.split!(0))\n end
          on hear!() -> int [io]\n await state.asked[0]\n end\n end";
    let (boss, _) = start(host().plugin(), text);
    ask(&boss, "ask", json!([]));
    boss.drain().unwrap();
    // The fixture is the same, and is never made again.
    for snapshot in [&boss.snapshot().unwrap()[..], include_bytes!("boss-v2.snapshot")] {
        let heard = ask(&restored(snapshot, text).unwrap(), "hear", json!([]));
        assert!(heard.contains("division by zero"), "{heard}");
    }
}

/// The fixture is what `fill!` of `library.hk` leaves, in format 1. It is never made again.
#[test]
fn format_1_still_opens() {
    assert_eq!(ask(&restored(include_bytes!("library-v1.snapshot"), LIBRARY).unwrap(), "show", json!([])), SHOWN);
}

/// Its tellers pass coins round for good, so some are always in the mail.
const BANK: &str = include_str!("bank.hk");
/// The coins, the sum of the futures that were waiting, and a stopped teller's last words.
const AUDITED: &str = "[30,7,1]";

#[test]
fn mail_between_actors_is_in_a_snapshot() {
    let (bank, _) = start(host().plugin(), BANK);
    assert_eq!(ask(&bank, "open", json!([])), "null");
    let snapshots = [(); 5].map(|()| bank.snapshot().unwrap());
    for snapshot in &snapshots {
        assert_eq!(ask(&restored(snapshot, BANK).unwrap(), "audit", json!([])), AUDITED);
    }
    let error = restored(&snapshots[0], &BANK.replace("pass!", "hand!")).unwrap_err();
    assert!(matches!(&error, ModuleLoadError::IncompatibleInterface(name, _) if name == "pass!"), "{error}");
}

/// The fixture is what `open!` of `bank.hk` leaves, in format 2. It is never made again.
#[test]
fn format_2_still_opens() {
    assert_eq!(ask(&restored(include_bytes!("bank-v2.snapshot"), BANK).unwrap(), "audit", json!([])), AUDITED);
}

#[test]
fn what_the_host_has_sent_comes_before_its_snapshot() {
    let counter: Counter = load(COUNTER);
    let _pending = (counter.nap_send(30).unwrap(), counter.add_send(5).unwrap());
    assert_eq!(ask(&restored(&counter.snapshot().unwrap(), COUNTER).unwrap(), "add", json!([1])), "1006");
}

#[test]
fn another_layout_needs_a_hook_and_functions_have_no_state() {
    let counter: Counter = load(COUNTER);
    counter.add(5).unwrap();
    let bytes = counter.snapshot().unwrap();
    let with = |more: &str| format!("struct Old\n count: int\n end\n{}", COUNTER.replace("on nap!", more));
    let error = restored(&bytes, &with("state more: int = 0\n on nap!")).unwrap_err();
    assert!(matches!(&error, ModuleLoadError::StateMigrationRequired(why) if why.contains("more")), "{error}");
    let hooked = with("state more: int = 0\n migrate(old: Old)\n state.count *= 10\n end\n on nap!");
    assert_eq!(ask(&restored(&bytes, &hooked).unwrap(), "add", json!([1])), "51");
    let functions = "pub def one() -> int\n 1\n end";
    assert!(matches!(restored(&bytes, functions), Err(ModuleLoadError::ModeMismatch(_))));
    assert_eq!(load::<Module>(functions).snapshot(), Err(SnapshotError::NotAnActor));
}

#[test]
fn a_cut_altered_foreign_or_newer_snapshot_is_refused_with_the_reason() {
    let (good, plugin) = (filled(), host().plugin::<Module>().memory(4 << 20));
    let compiled = plugin.compile(source(LIBRARY)).unwrap();
    let why = |bytes: &[u8]| plugin.clone().restore(bytes).load(&compiled).unwrap_err().to_string();
    let changed = |at: usize, by: u8| [&good[..at], &[good[at] ^ by], &good[at + 1..]].concat();
    assert!((0..good.len()).all(|length| why(&good[..length]).contains("it is cut short")));
    assert!((28..good.len()).all(|at| why(&changed(at, 1)).contains("its checksum is wrong")));
    assert!((0..28).all(|at| why(&changed(at, 1)).contains("the snapshot is refused")));
    assert!(why(&[&good[..], b"\n"].concat()).contains("altered"));
    assert!(why(COUNTER.as_bytes()).contains("it is not a Hanki snapshot"));
    assert!(why(&changed(8, 1)).contains("it is in format 3, from a newer Hanki"));
}

#[test]
fn a_snapshot_with_a_true_checksum_and_false_contents_costs_no_more_than_the_limits() {
    let (good, plugin) = (filled(), host().plugin::<Module>().memory(4 << 20));
    let (compiled, mut refused) = (plugin.compile(source(LIBRARY)).unwrap(), 0);
    for (at, byte) in (20..good.len() - 32).flat_map(|at| [(at, 0xff), (at, b'9'), (at, 2)]) {
        let bytes = sealed([&good[..at], &[byte], &good[at + 1..]].concat());
        match plugin.clone().restore(bytes).load(&compiled) {
            Ok(library) => assert!(library.usage().peak_memory <= 4 << 20),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > good.len());

    let text =
        "pub actor Big\n state all: List<int> = []\n on fill!(n: int)\n state.all = List.range(0, n)\n end\n end";
    for (count, why) in [(800_000, "out of memory"), (3_000_000, "too large for the memory limit of 4 MiB")] {
        let (big, _) = start(host().plugin(), text);
        ask(&big, "fill", json!([count]));
        let error = restored(&big.snapshot().unwrap(), text).unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
}

#[test]
fn forged_text_that_is_not_utf_8_never_reaches_the_host() {
    let mut bytes = filled();
    let at = bytes.windows(2).position(|pair| pair == "é".as_bytes()).unwrap();
    bytes[at] = 0xff;
    let error = restored(&sealed(bytes), LIBRARY).unwrap().call_json("show", &[]).unwrap_err();
    assert!(error.to_string().contains("a string is not UTF-8"), "{error}");
}

#[test]
fn a_forged_snapshot_that_repeats_a_key_is_refused() {
    let text = "pub actor Keys\n state map: Map<string, int> = {}\n state set: Set<string> = Set.new()
        on fill!()\n for n in 1..3\n state.map[\"in map #{n}\"] = n\n state.set.insert(\"in set #{n}\")\n end\n end\n end";
    let (keys, _) = start(host().plugin(), text);
    ask(&keys, "fill", json!([]));
    for key in [b"in map 2", b"in set 2"] {
        let mut bytes = keys.snapshot().unwrap();
        let last = bytes.windows(key.len()).position(|part| part == key).unwrap() + key.len() - 1;
        for (digit, is_sound) in [(b'3', true), (b'1', false)] {
            bytes[last] = digit;
            assert_eq!(restored(&sealed(bytes.clone()), text).is_ok(), is_sound);
        }
    }
}
