//! Adds `hanki:plugin/direct-calls` to a finished component.
//!
//! Its functions go through a module that only imports and exports them. Wasmtime looks an exported function's code up
//! again at every call, which is a sixth of a call's cost, but keeps what it found for an imported one.

use hanki_abi::direct::PREFIX;
use wasm_encoder::{self as wasm, ComponentSection, PrimitiveValType, ValType};
use wasmparser::{
    BinaryReaderError, CanonicalFunction, ComponentAlias, ComponentExternalKind, ExternalKind, Instance, Parser,
    Payload,
};

use PrimitiveValType::{U32, U64};

/// What the names of its functions start with, as core exports.
pub(crate) const DIRECT: &str = "direct|";

/// A function's name, its parameters and its result.
type Function = (&'static str, &'static [(&'static str, PrimitiveValType)], PrimitiveValType);

const FUNCTIONS: [Function; 3] = [
    ("call", &[("entry", U32), ("arguments", U64)], U64),
    ("call-typed", &[("export", U32)], U64),
    ("allocate", &[("size", U32)], U32),
];

/// How many of each sort a component has defined.
#[derive(Default)]
struct Counts {
    modules: u32,
    core_instances: u32,
    core_functions: u32,
    types: u32,
    functions: u32,
    /// The core instance of the compiler's own module, which is the first module.
    main: u32,
}

pub(super) fn append(component: &mut Vec<u8>) -> Result<(), BinaryReaderError> {
    let (had, functions) = survey(component)?;
    if functions.is_empty() {
        return Ok(());
    }
    let (mut instances, mut aliases) = (wasm::InstanceSection::new(), wasm::ComponentAliasSection::new());
    let (mut types, mut lifts) = (wasm::ComponentTypeSection::new(), wasm::CanonicalFunctionSection::new());
    let mut exports = wasm::ComponentExportSection::new();
    instances.instantiate(had.modules, [("", wasm::ModuleArg::Instance(had.main))]);
    for (&(name, params, result), at) in functions.iter().zip(0..) {
        aliases.alias(wasm::Alias::CoreInstanceExport {
            instance: had.core_instances,
            kind: wasm::ExportKind::Func,
            name,
        });
        types.function().params(params.iter().copied()).result(Some(result.into()));
        lifts.lift(had.core_functions + at, had.types + at, []);
        exports.export(&*format!("{PREFIX}{name}"), wasm::ComponentExportKind::Func, had.functions + at, None);
    }

    wasm::ModuleSection(&relay(&functions)).append_to_component(component);
    instances.append_to_component(component);
    aliases.append_to_component(component);
    types.append_to_component(component);
    lifts.append_to_component(component);
    exports.append_to_component(component);
    Ok(())
}

fn relay(functions: &[Function]) -> wasm::Module {
    let core = |ty: PrimitiveValType| if ty == U64 { ValType::I64 } else { ValType::I32 };
    let (mut types, mut imports, mut exports) =
        (wasm::TypeSection::new(), wasm::ImportSection::new(), wasm::ExportSection::new());
    for (&(name, params, result), at) in functions.iter().zip(0..) {
        types.ty().function(params.iter().map(|(_, ty)| core(*ty)), [core(result)]);
        imports.import("", &format!("{DIRECT}{name}"), wasm::EntityType::Function(at));
        exports.export(name, wasm::ExportKind::Func, at);
    }
    let mut module = wasm::Module::new();
    module.section(&types).section(&imports).section(&exports);
    module
}

/// Also gives the functions that the core module has. It knows only the sections that `wit-component` writes.
fn survey(component: &[u8]) -> Result<(Counts, Vec<Function>), BinaryReaderError> {
    let (mut counts, mut functions, mut depth) = (Counts::default(), Vec::new(), 0);
    for payload in Parser::new(0).parse_all(component) {
        match payload? {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::ExportSection(exports) => {
                for export in exports {
                    let name = export?.name.strip_prefix(DIRECT);
                    functions.extend(FUNCTIONS.iter().filter(|function| Some(function.0) == name));
                }
            }
            _ if depth > 1 => {}
            Payload::ModuleSection { .. } => counts.modules += 1,
            Payload::ComponentTypeSection(types) => counts.types += types.count(),
            Payload::InstanceSection(instances) => {
                for instance in instances {
                    if matches!(instance?, Instance::Instantiate { module_index: 0, .. }) {
                        counts.main = counts.core_instances;
                    }
                    counts.core_instances += 1;
                }
            }
            Payload::ComponentCanonicalSection(functions) => {
                for function in functions {
                    match function? {
                        CanonicalFunction::Lift { .. } => counts.functions += 1,
                        _ => counts.core_functions += 1,
                    }
                }
            }
            Payload::ComponentAliasSection(aliases) => {
                for alias in aliases {
                    match alias? {
                        ComponentAlias::CoreInstanceExport { kind: ExternalKind::Func, .. } => {
                            counts.core_functions += 1
                        }
                        ComponentAlias::InstanceExport { kind, .. } => counts.add(kind),
                        _ => {}
                    }
                }
            }
            Payload::ComponentImportSection(imports) => {
                for import in imports {
                    counts.add(import?.ty.kind());
                }
            }
            Payload::ComponentExportSection(exports) => {
                for export in exports {
                    counts.add(export?.kind);
                }
            }
            _ => {}
        }
    }
    Ok((counts, functions))
}

impl Counts {
    fn add(&mut self, kind: ComponentExternalKind) {
        match kind {
            ComponentExternalKind::Type => self.types += 1,
            ComponentExternalKind::Func => self.functions += 1,
            _ => {}
        }
    }
}
