//! The variants of `ModuleLoadError` and `Fault` are written in Hanki, in WIT and in Rust. Each copy is held against one table.

use hanki::abi::errors::{Case, FAULT, MODULE_LOAD_ERROR};
use hanki::abi::wit;
use wit_parser::{Resolve, Type, TypeDefKind};

use crate::ROOT;

const TABLES: [(&str, &[Case]); 2] = [("ModuleLoadError", MODULE_LOAD_ERROR), ("Fault", FAULT)];

/// The variants that follow a line of source, each with the number of times that `string` occurs in it.
fn declared(file: &str, opening: &str, string: &str) -> Vec<(String, usize)> {
    let text = std::fs::read_to_string(format!("{ROOT}/{file}")).unwrap();
    let lines = text.lines().skip_while(|line| *line != opening).skip(1).take_while(|line| line.starts_with(' '));
    let variants = lines.map(str::trim).filter(|line| line.starts_with(char::is_uppercase));
    variants.map(|line| (line.split(['(', ',']).next().unwrap().into(), line.matches(string).count())).collect()
}

fn owned(table: &[Case], spell: fn(&str) -> String) -> Vec<(String, usize)> {
    table.iter().map(|&(name, strings)| (spell(name), strings)).collect()
}

#[test]
fn hanki_and_rust_follow_the_table() {
    for (name, table) in TABLES {
        assert_eq!(
            declared("guest-runtime/stdlib/core/module.hk", &format!("pub type {name}"), "string"),
            owned(table, str::to_owned)
        );
        assert_eq!(
            declared("host/hanki/src/error.rs", &format!("pub enum {name} {{"), "String"),
            owned(table, str::to_owned)
        );
    }
}

#[test]
fn wit_follows_the_table() {
    let mut resolve = Resolve::default();
    resolve.push_file(format!("{ROOT}/wit/plugin.wit")).unwrap();
    let strings = |payload: &Option<Type>| match payload {
        None => 0,
        Some(Type::String) => 1,
        Some(Type::Id(id)) if matches!(&resolve.types[*id].kind, TypeDefKind::Tuple(pair) if pair.types == [Type::String; 2]) => {
            2
        }
        other => panic!("{other:?} is not strings"),
    };
    for (name, table) in TABLES {
        let (_, found) = resolve.types.iter().find(|(_, ty)| ty.name == Some(wit::name(name))).unwrap();
        let TypeDefKind::Variant(variant) = &found.kind else { panic!("{name} is not a variant") };
        assert_eq!(
            variant.cases.iter().map(|case| (case.name.clone(), strings(&case.ty))).collect::<Vec<_>>(),
            owned(table, wit::name)
        );
    }
}
