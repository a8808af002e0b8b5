use std::fs;
use std::path::{Path, PathBuf};

use ring::digest::{SHA256, digest};
use wasm_encoder::*;

use super::{EXPORTS, LinkError, Placement, link};

const ALLOCATOR: [&str; 4] = ["heap_allocate", "heap_free", "heap_resize", "heap_grow"];

/// A module with one type and one function of its own, and the builtins after them.
fn module(names: &[&str]) -> Vec<u8> {
    let linked = link(names, Placement { first_function: 1, first_type: 1, data_start: 1001 }).unwrap();
    let (mut types, mut functions, mut code) = (TypeSection::new(), FunctionSection::new(), CodeSection::new());
    types.ty().function([ValType::F32], []);
    functions.function(0);
    code.raw(&[0, 0x0b]);
    for signature in &linked.types {
        types.ty().func_type(signature);
    }
    for function in &linked.functions {
        functions.function(function.type_index);
        code.raw(&function.body);
    }
    let (mut tables, mut elements) = (TableSection::new(), ElementSection::new());
    if linked.needs_table {
        let minimum = linked.table.len() as u64 + 1;
        let element_type = RefType::FUNCREF;
        tables.table(TableType { element_type, table64: false, minimum, maximum: None, shared: false });
        elements.active(None, &ConstExpr::i32_const(1), Elements::Functions(linked.table.into()));
    }
    let mut memories = MemorySection::new();
    let minimum = linked.memory_end.div_ceil(1 << 16).into();
    memories.memory(MemoryType { minimum, maximum: None, memory64: false, shared: false, page_size_log2: None });
    let mut exports = ExportSection::new();
    exports.export("memory", ExportKind::Memory, 0);
    for (name, &index) in names.iter().zip(&linked.exports) {
        exports.export(name, ExportKind::Func, index);
    }
    let mut data = DataSection::new();
    for (address, bytes) in linked.data {
        assert!(address >= 1001 && address + bytes.len() as u32 <= linked.memory_end);
        data.active(0, &ConstExpr::i32_const(address as i32), bytes);
    }
    let mut module = Module::new();
    module.section(&types).section(&functions).section(&tables).section(&memories).section(&linked.globals);
    module.section(&exports).section(&elements).section(&code).section(&data);
    module.finish()
}

#[test]
fn each_export_links_alone_and_all_together() {
    let all: Vec<_> = EXPORTS.iter().map(|export| export.0).collect();
    for names in all.chunks(1).chain([&all[..], &[]]) {
        let module = module(names);
        wasmparser::validate(&module).unwrap_or_else(|error| panic!("{names:?}: {error}"));
        assert_eq!(module, self::module(names));
    }
}

#[test]
fn the_allocator_is_small_and_needs_no_table_stack_or_data() {
    let linked = link(&ALLOCATOR, Placement { first_function: 0, first_type: 0, data_start: 0 }).unwrap();
    assert!(linked.functions.iter().map(|function| function.body.len()).sum::<usize>() < 2560);
    assert!(!linked.needs_table && linked.globals.is_empty() && linked.data.is_empty());
    assert!(linked.memory_end < 2048);
    assert_eq!(linked.out_of_memory, None);
}

#[test]
fn rust_that_allocates_names_its_out_of_memory_trap() {
    let linked = link(&["from_utf8_lossy"], Placement { first_function: 7, first_type: 0, data_start: 0 }).unwrap();
    let body = &linked.functions[linked.out_of_memory.unwrap() as usize - 7].body;
    assert!(body.ends_with(&[0x00, 0x0b]), "it ends in `unreachable`");
}

#[test]
fn an_unknown_name_is_an_error() {
    let linked = link(&["heap_fre"], Placement { first_function: 0, first_type: 0, data_start: 0 });
    assert_eq!(linked.err(), Some(LinkError::Unknown("heap_fre".into())));
}

fn builtins() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../guest-runtime/builtins")
}

#[test]
fn builtins_wasm_is_built_from_the_present_source() {
    let sources = fs::read_dir(builtins().join("src")).unwrap();
    let mut names: Vec<_> = sources.map(|entry| format!("src/{}", entry.unwrap().file_name().display())).collect();
    names.extend(["Cargo.lock", "Cargo.toml", "build.rs", "build.sh", "builtins.wasm"].map(String::from));
    let hex = |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    let line = |name| format!("{}  {name}", hex(digest(&SHA256, &fs::read(builtins().join(name)).unwrap()).as_ref()));
    let mut present: Vec<_> = names.iter().map(line).collect();
    let recorded = fs::read_to_string(builtins().join("builtins.sha256")).unwrap();
    let mut recorded: Vec<_> = recorded.lines().collect();
    present.sort();
    recorded.sort();
    assert_eq!(present, recorded, "run `just builtins`");
}

#[test]
fn builtins_wasm_holds_no_path_of_the_machine_that_built_it() {
    let wasm = fs::read(builtins().join("builtins.wasm")).unwrap();
    let text = String::from_utf8_lossy(&wasm);
    for part in [".cargo", ".rustup", "/registry/", "/home/", "/Users/", "/root/", "/tmp/", "/opt/"] {
        assert!(!text.contains(part), "{part}");
    }
}
