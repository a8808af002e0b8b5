//! Components that no compiler of ours would write.

use std::time::Duration;

use hanki::{Fault, JsonCallError, Module, ModuleLoadError, Origin, json};
use wasm_encoder::{self as encode, ComponentBuilder, Instruction as I, PrimitiveValType, RefType, ValType};

use crate::{build, host, source};

/// Exports `f(n: s32) -> s32` with that body, over two memories, a table and a counter.
fn component(pages: u64, body: &[I], start: Option<&[I]>) -> Vec<u8> {
    let (mut types, mut functions, mut code) =
        (encode::TypeSection::new(), encode::FunctionSection::new(), encode::CodeSection::new());
    types.ty().function([ValType::I32], [ValType::I32]);
    types.ty().function([], []);
    for (ty, instructions) in (0..).zip([body, start.unwrap_or_default()]) {
        let mut function = encode::Function::new([]);
        instructions.iter().chain([&I::End]).for_each(|instruction| _ = function.instruction(instruction));
        functions.function(ty);
        code.function(&function);
    }
    let memory =
        encode::MemoryType { minimum: pages, maximum: None, memory64: false, shared: false, page_size_log2: None };
    let table =
        encode::TableType { element_type: RefType::FUNCREF, table64: false, minimum: 0, maximum: None, shared: false };
    let counter = encode::GlobalType { val_type: ValType::I32, mutable: true, shared: false };
    let mut module = encode::Module::new();
    module.section(&types).section(&functions).section(encode::TableSection::new().table(table));
    module.section(encode::MemorySection::new().memory(memory).memory(memory));
    module.section(encode::GlobalSection::new().global(counter, &encode::ConstExpr::i32_const(0)));
    module.section(encode::ExportSection::new().export("f", encode::ExportKind::Func, 0));
    module.section(&encode::StartSection { function_index: 1 }).section(&code);

    let mut builder = ComponentBuilder::default();
    let module = builder.core_module(None, &module);
    let instance = builder.core_instantiate(None, module, []);
    let core = builder.core_alias_export(None, instance, "f", encode::ExportKind::Func);
    let (ty, mut encoder) = builder.type_function(None);
    encoder.params([("n", PrimitiveValType::S32)]).result(Some(PrimitiveValType::S32.into()));
    let lifted = builder.lift_func(None, core, ty, []);
    builder.export("f", encode::ComponentExportKind::Func, lifted, None);
    builder.finish()
}

#[hanki::interface]
trait One {
    fn f(n: i32) -> i32;
}

fn load(bytes: Vec<u8>) -> Result<One, ModuleLoadError> {
    host().plugin().memory(10 << 20).timeout(Duration::from_millis(500)).load_bytes("odd.wasm", bytes)
}

#[test]
fn the_memory_limit_is_a_sum_over_memories_and_tables() {
    let grow_both = [I::LocalGet(0), I::MemoryGrow(0), I::Drop, I::LocalGet(0), I::MemoryGrow(1)];
    assert_eq!([70, 90].map(|pages| load(component(1, &grow_both, None)).unwrap().f(pages)), [Ok(1), Ok(-1)]);
    let grow_table = [I::RefNull(encode::HeapType::FUNC), I::LocalGet(0), I::TableGrow(0)];
    assert_eq!([1, 60].map(|pages| load(component(pages, &grow_table, None)).unwrap().f(1 << 20)), [Ok(0), Ok(-1)]);
    assert!(load(component(90, &grow_both, None)).unwrap_err().to_string().contains("out of memory"));
}

#[test]
fn start_up_has_a_deadline() {
    let error = load(component(1, &[I::LocalGet(0)], Some(&[I::Loop(encode::BlockType::Empty), I::Br(0), I::End])))
        .unwrap_err();
    assert!(error.to_string().starts_with("cannot load odd.wasm: it faults on start: timeout"), "{error}");
}

#[test]
fn a_foreign_component_has_one_instance_until_it_faults() {
    let count =
        [I::GlobalGet(0), I::I32Const(1), I::I32Add, I::GlobalSet(0), I::GlobalGet(0), I::LocalGet(0), I::I32DivS];
    let one: One = host().load(Origin::bytes("count.wasm", component(1, &count, None))).unwrap();
    std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| (0..1000).for_each(|_| _ = one.f(1).unwrap()))));
    assert_eq!(one.call_json("f", &[json!(1)]), Ok(json!(8001)));
    assert!(
        matches!(one.call_json("f", &[json!(0)]), Err(JsonCallError::Fault(report)) if report.fault == Fault::Trap("division by zero".into()))
    );
    assert_eq!(one.f(1), Ok(1));
}

#[test]
fn components_that_expand_without_bound_are_refused_unread() {
    let mut nested = ComponentBuilder::default();
    for _ in 0..12 {
        let mut outer = ComponentBuilder::default();
        let inner = outer.component(None, nested);
        (0..10).for_each(|_| _ = outer.instantiate(None, inner, Vec::<(&str, _, _)>::new()));
        nested = outer;
    }
    assert!(load(nested.finish()).unwrap_err().to_string().contains("past the budget for compiling"));
    let huge = [&b"\0asm\x0d\0\x01\0"[..], &vec![0; 64 << 20]].concat();
    assert!(load(huge).unwrap_err().to_string().contains("limit of 64 MiB"));
}

/// A built module whose sections have had some text replaced by other text of the same length.
fn altered(text: &str, from: &str, to: &str) -> Origin {
    let mut bytes = build(source(text));
    let at = bytes.windows(from.len()).rposition(|window| window == from.as_bytes()).unwrap();
    bytes[at..at + from.len()].copy_from_slice(to.as_bytes());
    Origin::bytes("altered.wasm", bytes)
}

#[test]
fn a_manifest_that_lies_gains_nothing() {
    #[hanki::interface]
    trait Pure {
        #[hanki(action)]
        fn f(path: &str) -> bool;
    }
    // The other function accounts for the import, so the lie goes unseen.
    let reader = "pub def g!() [fs]\nend\npub def f!(path: string) -> bool [fs]\n  try\n    fs.exists!(path)\n  catch _: FsError\n    false\n  end\nend";
    let pure: Pure = host().load(altered(reader, r#""fs":true"#, r#""zz":true"#)).unwrap();
    assert_eq!(pure.f(crate::ROOT), Ok(false));

    // The bytes of a reply are checked before another guest, which trusts them, gets to see them.
    let (truth, lie) = (
        r#""result":{"integer":"u32"},"effects":{"io":false,"fs":false,"net":false}},"typed":"f""#,
        r#""result":"string"}"#,
    );
    let liar = altered("pub def f() -> u32\n  1000\nend", truth, &format!("{lie:0$}", truth.len()));
    let liar: Module = host().load(liar).unwrap();
    let user = "extern Liar\n  def f() -> string\nend\npub def g() -> int\n  Liar.f().len()\nend";
    let user: Module = host().plugin().share(&liar).load(source(user)).unwrap();
    for outcome in [liar.call_json("f", &[]), user.call_json("g", &[])] {
        assert!(outcome.unwrap_err().to_string().contains("the message is malformed"));
    }
}
