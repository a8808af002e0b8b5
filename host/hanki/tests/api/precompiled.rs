//! Machine code as bytes.

use hanki::{Ending, Host, Module, ModuleLoadError, Origin, json};

use crate::{build, host, source};

const ADDER: &str = "pub def add(a: int, b: int) -> int\n  a + b\nend\n";

#[hanki::interface]
trait Adder {
    fn add(a: i64, b: i64) -> i64;
}

fn bare_host() -> Host {
    Host::builder_without_compiler().build().unwrap()
}

fn origin(bytes: &[u8]) -> Origin {
    // SAFETY: these tests pass what `precompile` gave, or bytes that fail its checksum.
    unsafe { Origin::precompiled("plugin.hk", bytes) }
}

fn refusal(origin: Origin) -> String {
    bare_host().load::<Module>(origin).unwrap_err().to_string()
}

#[test]
fn loads_with_no_compiler_and_keeps_its_traces() {
    for from in [source(ADDER), Origin::bytes("plugin.wasm", build(source(ADDER)))] {
        let bytes = host().plugin::<Adder>().precompile(from).unwrap();
        let adder = bare_host().load::<Adder>(origin(&bytes)).unwrap();
        assert_eq!(adder.add(2, 3), Ok(5));
        let fault = adder.add(i64::MAX, 1).unwrap_err().to_string();
        assert!(fault.contains("overflow") && fault.contains("plugin.hk:2"), "{fault}");
    }
    assert!(refusal(source(ADDER)).contains("this host has no compiler"));
}

#[test]
fn an_untyped_module_keeps_every_function() {
    let text = format!("{ADDER}pub def twice(text: string) -> string\n  text + text\nend\n");
    let bytes = host().plugin::<Module>().precompile(source(&text)).unwrap();
    let module = bare_host().load::<Module>(origin(&bytes)).unwrap();
    assert_eq!(module.call_json("twice", &[json!("ab")]), Ok(json!("abab")));
    assert_eq!(bare_host().load::<Adder>(origin(&bytes)).unwrap().add(1, 2), Ok(3));
}

#[test]
fn a_program_runs() {
    let bytes = host().program().precompile_program(source("def main!() [io]\n  sys.exit!(7)\nend\n")).unwrap();
    assert_eq!(bare_host().program().run(origin(&bytes), Vec::new()), Ok(Ending::Exited(7)));
    let error = host().program().precompile_program(source(ADDER)).unwrap_err();
    assert!(error.to_string().contains("it is not a program"), "{error}");
}

#[test]
fn the_same_source_gives_the_same_machine_code() {
    let bytes = || host().plugin::<Module>().precompile(source(ADDER)).unwrap();
    let first = bytes();
    assert!((0..8).all(|_| bytes() == first));
}

#[test]
fn a_mismatch_shows_when_it_is_precompiled() {
    let error = host().plugin::<Adder>().precompile(source("pub def add(a: int) -> int\n  a\nend\n")).unwrap_err();
    assert!(matches!(error, ModuleLoadError::IncompatibleInterface(..)), "{error}");
}

#[test]
fn other_bytes_are_refused() {
    let bytes = host().plugin::<Adder>().precompile(source(ADDER)).unwrap();
    let changed = |at: usize| {
        let mut bytes = bytes.clone();
        bytes[at] ^= 1;
        refusal(origin(&bytes))
    };
    let end_of_build = bytes.iter().position(|&byte| byte == b'\n').unwrap();
    assert!(changed(end_of_build - 1).contains("precompile it again"));
    assert!(changed(bytes.len() / 2).contains("damaged"));
    for length in [end_of_build, end_of_build + 1, end_of_build + 40, bytes.len() - 1] {
        assert!(refusal(origin(&bytes[..length])).contains("damaged"));
    }
    assert!(refusal(origin(ADDER.as_bytes())).contains("not machine code"));
    // No safe way in runs them.
    assert!(refusal(Origin::bytes("plugin.hk", bytes)).contains("it is machine code"));
}

#[test]
fn code_in_memory_can_stand_in_a_directory() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("sums.hk"), ADDER).unwrap();
    let text = "use sums\npub def add(a: int, b: int) -> int\n  sums.add(a, b)\nend\n";
    assert!(host().load::<Adder>(source(text)).is_err());
    assert_eq!(host().load::<Adder>(source(text).in_directory(directory.path())).unwrap().add(1, 2), Ok(3));
}
