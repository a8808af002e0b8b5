//! WIT's names and types are spelled one way: in a description, in a call, and in a Rust interface.

use hanki::{Host, JsonCallError, Module, Origin, json};

use crate::host;

/// `other` gives the other case of an enum, `fail` an error, and `deep` takes 24 variants, one inside the other.
fn component() -> Origin {
    let nest = |n| format!(r#"(type $w{n} (variant (case "in" $v{}))) (export $v{n} "v{n}" (type $w{n}))"#, n - 1);
    let (nested, tags) = (String::from_iter((1..=24).map(nest)), "(param i32) (result i32) i32.const 0");
    let text = format!(
        r#"(component
          (core module $m
            (memory (export "memory") 1)
            (data (i32.const 0) "\01\00\00\00\10\00\00\00\02\00\00\00") (data (i32.const 16) "no")
            (func (export "other") (param i32) (result i32) (i32.eqz (local.get 0)))
            (func (export "fail") (result i32) i32.const 0)
            (func (export "realloc") (param i32 i32 i32 i32) (result i32) i32.const 64)
            (func (export "deep") {tags}))
          (core instance $i (instantiate $m))
          (type $cases (enum "utf-8" "HTTP-2")) (export $encoding "encoding" (type $cases))
          (type $v0 u8) {nested}
          (func $other (param "one" $encoding) (result $encoding) (canon lift (core func $i "other")))
          (func $fail (result (result (error string))) (canon lift (core func $i "fail") (memory (core memory $i "memory"))))
          (func $deep (param "v" $v24) (result u32)
            (canon lift (core func $i "deep") (memory (core memory $i "memory")) (realloc (core func $i "realloc"))))
          (instance $more (export "fail" (func $fail)))
          (export "more" (instance $more))
          (export "other" (func $other)) (export "fail" (func $fail)) (export "deep" (func $deep)))"#
    );
    Origin::bytes("text.wasm", wat::parse_str(text).unwrap())
}

#[test]
fn a_component_is_called_as_it_is_described_and_so_from_the_cache() {
    let described = json!(hanki::describe(&host(), component(), &[]).unwrap());
    let exports = described["exports"].as_array().unwrap();
    assert_eq!(Vec::from_iter(exports.iter().map(|export| &export["name"])), ["other", "fail", "deep", "more.fail"]);
    assert_eq!(exports[1]["throws"], "string");
    assert_eq!(described["types"][0]["variants"][0]["name"], "Utf_8");

    let scratch = tempfile::tempdir().unwrap();
    let cache = scratch.path().join("cache");
    let inodes = [(); 2].map(|()| {
        let module: Module = Host::builder().disk_cache(&cache).build().unwrap().load(component()).unwrap();
        assert_eq!(module.call_json("other", &[json!("Utf_8")]), Ok(json!("Http_2")));
        assert_eq!(module.call_json("more.fail", &[]), Err(JsonCallError::Thrown(json!("no"))));
        let inode = |file: std::io::Result<std::fs::DirEntry>| std::os::unix::fs::DirEntryExt::ino(&file.unwrap());
        std::collections::BTreeSet::from_iter(cache.read_dir().unwrap().map(inode))
    });
    assert!(inodes[0].len() == 2 && inodes[0] == inodes[1], "it was compiled again: {inodes:?}");
}

#[test]
fn an_interface_from_wit_matches_its_own_world() {
    hanki::interface_from_wit!("tests/api/spelling.wit");
    let text: Text = host().load(component()).unwrap();
    assert_eq!(text.other(Encoding::Http_2), Ok(Encoding::Utf_8));
}
