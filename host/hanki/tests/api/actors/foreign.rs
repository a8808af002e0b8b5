//! Components from other languages, with and without the snapshot interface.

use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;

use hanki::{Fault, Health, ModuleLoadError, Origin};
use wasm_encoder::{self as encode, BlockType, Instruction as I, MemArg, ValType};

use super::{COUNTER, until};
use crate::{ROOT, fault, host, source};

#[hanki::interface]
trait Adder {
    #[hanki(action)]
    fn add(n: i64) -> i64;
}

#[hanki::interface]
trait Weather {
    fn trouble() -> i32;
}

/// 1 makes starting trap, 2 makes restoring trap, and 3 makes `restore` refuse.
#[derive(Clone, Default)]
struct Trouble(Arc<AtomicI32>);

impl WeatherProvider for Trouble {
    fn trouble(&self) -> hanki::HostResult<i32> {
        Ok(self.0.load(SeqCst))
    }
}

/// Adds `by` times its argument to a count, and traps afterwards on 13.
fn adder(by: i64, has_snapshots: bool) -> Origin {
    use ValType::{I32, I64};
    let word = MemArg { offset: 0, align: 3, target: Default::default(), ordering: None };
    let is_trouble = |kind| [I::Call(0), I::I32Const(kind), I::I32Eq];
    let trap_if = [I::If(BlockType::Empty), I::Unreachable, I::End];
    let count = [I::I32Const(0), I::I64Load(word)];
    let sum = [I::LocalGet(0), I::I64Const(by), I::I64Mul, I::I64Add, I::I64Store(word)];
    let add = [&[I::I32Const(0)][..], &count, &sum, &[I::LocalGet(0), I::I64Const(13), I::I64Eq], &trap_if, &count];
    let copy = [I::I32Const(0), I::LocalGet(0), I::I64Load(word), I::I64Store(word), I::I32Const(32), I::I32Const(16)];
    type Types<'a> = &'a [ValType];
    let functions: [(&str, Types, Types, Vec<I>); 5] = [
        ("_initialize", &[], &[], [is_trouble(1), trap_if.clone()].concat()),
        ("cabi_realloc", &[I32; 4], &[I32], vec![I::I32Const(64)]),
        ("add", &[I64], &[I64], add.concat()),
        ("hanki:plugin/snapshots@1.0.0#snapshot", &[], &[I32], vec![I::I32Const(8)]),
        (
            "hanki:plugin/snapshots@1.0.0#restore",
            &[I32; 2],
            &[I32],
            [&is_trouble(2)[..], &trap_if, &copy, &is_trouble(3), &[I::Select]].concat(),
        ),
    ];
    let (mut types, mut declared) = (encode::TypeSection::new(), encode::FunctionSection::new());
    let (mut exports, mut code) = (encode::ExportSection::new(), encode::CodeSection::new());
    types.ty().function([], [I32]);
    for (index, (name, params, results, body)) in (1..).zip(functions) {
        let mut function = encode::Function::new([]);
        body.iter().chain([&I::End]).for_each(|instruction| _ = function.instruction(instruction));
        types.ty().function(params.to_vec(), results.to_vec());
        declared.function(index);
        exports.export(name, encode::ExportKind::Func, index);
        code.function(&function);
    }
    let memory = encode::MemoryType { minimum: 1, maximum: None, memory64: false, shared: false, page_size_log2: None };
    // The count, then a list of its bytes at 8, `Ok` at 16, and `Err("no")` at 32.
    let data =
        [0, 0, 0, 8, 0, 0, 0, 0, 1, 44, 2, u32::from_le_bytes(*b"no\0\0")].into_iter().flat_map(u32::to_le_bytes);
    let mut module = encode::Module::new();
    module.section(&types).section(encode::ImportSection::new().import(
        "$root",
        "trouble",
        encode::EntityType::Function(0),
    ));
    module.section(&declared).section(encode::MemorySection::new().memory(memory));
    module.section(exports.export("memory", encode::ExportKind::Memory, 0)).section(&code);
    module.section(encode::DataSection::new().active(0, &encode::ConstExpr::i32_const(0), Vec::from_iter(data)));

    let (mut module, mut resolve) = (module.finish(), wit_parser::Resolve::new());
    resolve.push_file(format!("{ROOT}/wit/plugin.wit")).unwrap();
    let snapshots = if has_snapshots { "export hanki:plugin/snapshots@1.0.0;" } else { "" };
    let world = format!("import trouble: func() -> s32; export add: func(n: s64) -> s64; {snapshots}");
    let package = resolve.push_str("adder.wit", &format!("package test:adder; world adder {{ {world} }}")).unwrap();
    let world = resolve.select_world(&[package], None).unwrap();
    wit_component::embed_component_metadata(&mut module, &resolve, world, wit_component::StringEncoding::UTF8, false)
        .unwrap();
    Origin::bytes("adder.wasm", wit_component::ComponentEncoder::default().module(&module).unwrap().encode().unwrap())
}

fn start(has_snapshots: bool) -> (Adder, Trouble) {
    let trouble = Trouble::default();
    (host().plugin().provide::<Weather>(trouble.clone()).load(adder(1, has_snapshots)).unwrap(), trouble)
}

#[test]
fn with_snapshots_it_keeps_its_state_through_faults_hibernation_and_reloads() {
    let (plugin, trouble) = start(true);
    assert_eq!(
        (plugin.add(13).is_err(), plugin.add(5), plugin.add(13).is_err(), plugin.add(1)),
        (true, Ok(5), true, Ok(6))
    );
    assert_eq!((plugin.hibernate(), plugin.add_send(1).unwrap().wait()), (1, Ok(7)));
    trouble.0.store(3, SeqCst);
    assert!(
        matches!(plugin.reload(adder(10, true)), Err(ModuleLoadError::StateMigrationRequired(why)) if why.contains(": no"))
    );
    trouble.0.store(0, SeqCst);
    assert!(matches!(plugin.reload(adder(10, false)), Err(ModuleLoadError::ModeMismatch(_))));
    assert!(matches!(plugin.reload(source(COUNTER)), Err(ModuleLoadError::StateMigrationRequired(_))));
    assert_eq!((plugin.reload(adder(10, true)), plugin.add(1)), (Ok(()), Ok(17)));
}

#[test]
fn an_actor_whose_recovery_fails_is_dead_and_its_snapshot_can_still_be_had() {
    let (plugin, trouble) = start(true);
    plugin.add(5).unwrap();
    trouble.0.store(2, SeqCst);
    assert_eq!((plugin.add(13).is_err(), plugin.add(1)), (true, fault(Fault::Stopped)));
    assert!(matches!(plugin.status().health, Health::Dead(_)));
    assert!(matches!(plugin.reload(adder(10, true)), Err(ModuleLoadError::InvalidHandle(_))));
    let heir =
        host().plugin::<Adder>().provide::<Weather>(Trouble::default()).restore(plugin.remains().unwrap().snapshot);
    assert_eq!(heir.load(adder(1, true)).unwrap().add(1), Ok(6));
}

#[test]
fn a_plugin_that_faults_on_every_start_backs_off_until_it_starts() {
    for (has_snapshots, afterwards) in [(true, 6), (false, 1)] {
        let (plugin, trouble) = start(has_snapshots);
        plugin.add(5).unwrap();
        trouble.0.store(1, SeqCst);
        assert!((0..1000).all(|_| plugin.add(13).is_err()));
        let Health::BackingOff { failures, .. } = plugin.status().health else { panic!("{:?}", plugin.status()) };
        assert!((2..15).contains(&failures));
        trouble.0.store(0, SeqCst);
        until(|| plugin.add(0).is_ok());
        assert_eq!((plugin.add(1), plugin.status().health), (Ok(afterwards), Health::Running));
    }
}
