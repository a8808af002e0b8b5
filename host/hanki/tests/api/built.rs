//! Built files: one from the first release, and one for each way in which loading fails.

use std::path::PathBuf;

use hanki::abi::errors::MODULE_LOAD_ERROR;
use hanki::{CallError, Module, ModuleLoadError};

use crate::{build, host, source};

const STOCK: &str = include_str!("built/stock.hk");

#[derive(Debug, PartialEq, hanki::Data)]
struct Item {
    name: String,
    count: i64,
}

#[derive(Debug, PartialEq, hanki::Data)]
enum Refusal {
    Unknown(String),
    Short(i64, i64),
}

#[hanki::interface]
trait Stock {
    fn label(name: &str, count: i64) -> String;
    fn largest(items: Vec<Item>) -> Option<Item>;
    #[hanki(action)]
    fn add(name: &str, count: i64) -> i64;
    #[hanki(action)]
    fn take(name: &str, count: i64) -> Result<Item, Refusal>;
}

/// `stock-abi1.wasm` is `stock.hk` as release 0.1.0 built it. It is never built again.
#[test]
fn a_component_of_abi_1_loads_and_reloads() {
    let item = |name: &str, count| Item { name: name.into(), count };
    let built = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/api/built/stock-abi1.wasm");
    let stock: Stock = host().load(built).unwrap();
    assert_eq!(stock.label("nail", 3).unwrap(), "3 x nail");
    assert_eq!(stock.largest(vec![item("a", 1), item("b", 9), item("c", 2)]), Ok(Some(item("b", 9))));
    assert_eq!([stock.add("nail", 5), stock.add("nail", 2)], [Ok(5), Ok(7)]);
    assert!(
        matches!(stock.add("nail", i64::MAX), Err(CallError::Fault(fault)) if fault.to_string().contains("stock.hk:"))
    );
    stock.reload(source(STOCK)).unwrap();
    assert_eq!(stock.take("nail", 4), Ok(item("nail", 3)));
    stock.reload(built).unwrap();
    assert_eq!(stock.take("nail", 4), Err(CallError::Thrown(Refusal::Short(3, 4))));
    assert_eq!(stock.take("bolt", 1), Err(CallError::Thrown(Refusal::Unknown("bolt".into()))));
}

struct Files(tempfile::TempDir);

impl Files {
    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        path
    }

    /// The source, built, with the last of some text replaced by other text of the same length.
    fn altered(&self, text: &str, from: &str, to: &str) -> PathBuf {
        let mut bytes = build(source(text));
        let at = bytes.windows(from.len()).rposition(|window| window == from.as_bytes()).unwrap();
        bytes[at..at + from.len()].copy_from_slice(to.as_bytes());
        self.write("altered.wasm", bytes)
    }
}

#[test]
fn each_error_comes_from_a_file() {
    let files = Files(tempfile::tempdir().unwrap());
    let built = |text: &str| files.write("built.wasm", build(source(text)));
    let load = |path: PathBuf| host().load::<Stock>(path).unwrap_err();
    let stock: Stock = host().load(built(STOCK)).unwrap();
    let functions = STOCK.split("pub actor").next().unwrap().to_owned()
        + "pub def add!(name: string, count: int) -> int\n  count\nend\n"
        + "pub def take!(name: string, count: int) -> Item\n  Item(name: name, count: count)\nend\n";
    let unloaded: Stock = host().load(built(STOCK)).unwrap();
    unloaded.unload();
    let errors = [
        (load(files.altered(STOCK, r#""abi":1"#, r#""abi":2"#)), "ABI"),
        (load(built(&STOCK.replace("def label", "def title"))), "label"),
        (load(files.0.path().join("missing.wasm")), "not found"),
        (load(files.altered(STOCK, "hanki.meta.v1", "other.section")), "hanki.meta.v1"),
        (load(files.altered(STOCK, r#""exports":["#, r#""exports":{"#)), "malformed"),
        (stock.reload(built(&STOCK.replace("counts", "amounts"))).unwrap_err(), "amounts"),
        (load(files.altered(STOCK, "hanki.meta.v1", "hanki.meta.v2")), "hanki.meta.v2"),
        (unloaded.reload(built(STOCK)).unwrap_err(), "unloaded"),
        (stock.reload(built(&functions)).unwrap_err(), "actor"),
    ];
    assert_eq!(errors.len(), MODULE_LOAD_ERROR.len());
    for ((error, words), (variant, _)) in errors.iter().zip(MODULE_LOAD_ERROR) {
        assert!(format!("{error:?}").starts_with(variant) && error.to_string().contains(words), "{variant}: {error:?}");
    }
}

#[test]
fn each_bad_file_has_its_own_message() {
    let files = Files(tempfile::tempdir().unwrap());
    let error = |path: PathBuf| host().load::<Module>(path).unwrap_err();
    let says = |path, words| {
        assert!(matches!(error(path), ModuleLoadError::DlopenFailed(why) if why.contains(words)), "{words}")
    };
    says(files.write("core.wasm", b"\0asm\x01\0\0\0"), "a core WebAssembly module");
    says(files.write("text.wasm", STOCK), "it does not start as one");
    let whole = build(source(STOCK));
    for length in [6, 300, whole.len() / 2, whole.len() - 1] {
        says(files.write("cut.wasm", &whole[..length]), "cut short");
    }
    let lie = |text, from, to| match error(files.altered(text, from, to)) {
        ModuleLoadError::ManifestMalformed(why) => why.split_once("altered.wasm: ").unwrap().1.to_owned(),
        other => panic!("{other:?}"),
    };
    assert_eq!(
        lie("pub def f!() [fs, throws FsError]\n  fs.remove!(\"x\")\nend", r#""fs":true"#, r#""zz":true"#),
        "its manifest hides an effect: nothing in it declares `fs`, yet it imports hanki:sys/fs@1.0.0"
    );
    assert_eq!(
        lie("pub def f() -> u32\n  1\nend", r#"{"integer":"u32"}"#, r#""string"         "#),
        "its manifest has a wrong type: it says `def f() -> string`, but in the component the result is u32, not string"
    );
}
