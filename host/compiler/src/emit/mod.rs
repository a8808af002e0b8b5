//! Writes the core module, and wraps it as a component.

mod body;
mod deep;
mod direct;
mod locals;
mod numeric;
mod pack;

use foldhash::HashMap;
use hanki_abi::{MANIFEST_SECTION, Manifest, trace, wit::World};
use wasm_encoder as wasm;

pub(crate) use deep::keep_frames_on_heap;
pub(crate) use direct::DIRECT;
pub(crate) use pack::choose_pairs;

use crate::ir::{DATA_START, Foreign, FuncId, Function, Kind, Module, Num};
use crate::link::{self, Linked, Placement};
use crate::lower::PREFIX;
use crate::threads;

const PAGE: u32 = 1 << 16;
/// The most parameters or results that WebAssembly allows a function.
const MOST_WORDS: usize = 1_000;

#[derive(Debug)]
pub(crate) enum EmitError {
    /// It has more parameters or locals than WebAssembly allows.
    TooLarge(FuncId),
    Internal(String),
}

fn value_type(kind: Kind) -> wasm::ValType {
    match kind.num() {
        Num::I32 => wasm::ValType::I32,
        Num::I64 => wasm::ValType::I64,
        Num::F32 => wasm::ValType::F32,
        Num::F64 => wasm::ValType::F64,
    }
}

/// `reached` are the functions to write, in their order.
pub(crate) fn core_module(module: &Module, reached: &[FuncId]) -> Result<(Vec<u8>, trace::Table), EmitError> {
    let function = |id: &FuncId| &module.functions[id.index()];
    let (mut imports, mut own, mut builtins) = (Vec::new(), Vec::new(), Vec::new());
    for id in reached {
        match &function(id).foreign {
            Some(Foreign::Import { module, name }) => imports.push((*id, module, name)),
            Some(Foreign::Builtin(name)) => builtins.push((*id, name.as_str())),
            None => own.push(*id),
        }
    }
    let (mut types, mut type_ids) = (wasm::TypeSection::new(), HashMap::default());
    let mut type_of = |id: FuncId| {
        let Function { results, .. } = function(&id);
        if function(&id).params().len().max(results.len()) > MOST_WORDS {
            return Err(EmitError::TooLarge(id));
        }
        let params = function(&id).wasm_params();
        Ok(*type_ids.entry(wasm::FuncType::new(params, results.iter().copied().map(value_type))).or_insert_with_key(
            |ty| {
                types.ty().func_type(ty);
                types.len() - 1
            },
        ))
    };
    let (mut import_section, mut function_section) = (wasm::ImportSection::new(), wasm::FunctionSection::new());
    for (id, module, name) in &imports {
        import_section.import(module, name, wasm::EntityType::Function(type_of(*id)?));
    }
    for id in &own {
        function_section.function(type_of(*id)?);
    }
    let placement = Placement {
        first_function: (imports.len() + own.len()) as u32,
        first_type: types.len(),
        data_start: (DATA_START + module.data.len() as u32).next_multiple_of(16),
    };
    let names: Vec<&str> = builtins.iter().map(|(_, name)| *name).collect();
    let linked = link::link(&names, placement).map_err(|error| EmitError::Internal(error.to_string()))?;
    let mut indices = vec![0; module.functions.len()];
    let placed = imports
        .iter()
        .map(|(id, ..)| id)
        .chain(&own)
        .zip(0..)
        .chain(builtins.iter().map(|(id, _)| id).zip(linked.exports.iter().copied()));
    placed.for_each(|(id, index)| indices[id.index()] = index);

    let (mut code, mut hints, mut points) = (wasm::CodeSection::new(), wasm::BranchHints::new(), Vec::new());
    let mut bodies: Vec<_> = own.iter().map(|id| (id, None)).collect();
    threads::each(bodies.iter_mut(), own.iter().map(|id| function(id).size()).sum(), |(id, written)| {
        *written = body::write(&module.functions, **id, &indices);
    });
    for (id, written) in bodies {
        let written = written.ok_or(EmitError::TooLarge(*id))?;
        code.raw(&written.bytes);
        points.extend(written.points);
        if !written.hints.is_empty() {
            hints.function_hints(indices[id.index()], written.hints);
        }
    }
    linked.types.iter().for_each(|ty| types.ty().func_type(ty));
    for linked in &linked.functions {
        function_section.function(linked.type_index);
        code.raw(&linked.body);
    }
    let mut exports = wasm::ExportSection::new();
    exports.export(&format!("{PREFIX}_memory"), wasm::ExportKind::Memory, 0);
    for (name, id) in &module.exports {
        exports.export(name, wasm::ExportKind::Func, indices[id.index()]);
    }

    let mut binary = wasm::Module::new();
    binary.section(&types).section(&import_section).section(&function_section);
    write_storage(&mut binary, &linked, &exports);
    if !hints.is_empty() {
        binary.section(&hints);
    }
    let mut name_section = wasm::NameSection::new();
    name_section.module(trace::MODULE_NAME);
    binary.section(&code).section(&data_section(module, &linked)).section(&name_section);
    Ok((binary.finish(), trace_table(module, points, linked.out_of_memory)))
}

/// The sections from the table to its elements.
fn write_storage(binary: &mut wasm::Module, linked: &Linked, exports: &wasm::ExportSection) {
    if linked.needs_table {
        let size = linked.table.len() as u64 + 1;
        let ty = wasm::TableType {
            element_type: wasm::RefType::FUNCREF,
            table64: false,
            minimum: size,
            maximum: Some(size),
            shared: false,
        };
        binary.section(wasm::TableSection::new().table(ty));
    }
    let minimum = linked.memory_end.div_ceil(PAGE).into();
    let memory = wasm::MemoryType { minimum, maximum: None, memory64: false, shared: false, page_size_log2: None };
    binary.section(wasm::MemorySection::new().memory(memory)).section(&linked.globals).section(exports);
    if !linked.table.is_empty() {
        let functions = wasm::Elements::Functions(linked.table[..].into());
        binary.section(wasm::ElementSection::new().active(None, &wasm::ConstExpr::i32_const(1), functions));
    }
}

fn data_section(module: &Module, linked: &Linked) -> wasm::DataSection {
    let mut section = wasm::DataSection::new();
    let segments =
        std::iter::once((DATA_START, &module.data)).chain(linked.data.iter().map(|(address, bytes)| (*address, bytes)));
    for (address, bytes) in segments {
        // Memory starts as zeros.
        if let Some((first, last)) =
            bytes.iter().position(|byte| *byte != 0).zip(bytes.iter().rposition(|byte| *byte != 0))
        {
            section.active(
                0,
                &wasm::ConstExpr::i32_const((address + first as u32) as i32),
                bytes[first..=last].iter().copied(),
            );
        }
    }
    section
}

/// Keeps only the sites and texts that the points use.
fn trace_table(module: &Module, mut points: Vec<trace::Point>, out_of_memory: Option<u32>) -> trace::Table {
    let mut kept = crate::ir::Sites::default();
    let mut sites: HashMap<u32, Option<u32>> = HashMap::default();
    for point in &mut points {
        let chain = std::iter::successors(point.site, |site| module.sites.list[*site as usize].caller);
        let new: Vec<u32> = chain.take_while(|site| !sites.contains_key(site)).collect();
        for old in new.into_iter().rev() {
            let site = module.sites.list[old as usize];
            let [function, file] =
                [site.function, site.file].map(|text| kept.text(&module.sites.texts[text as usize]).0);
            let caller = site.caller.and_then(|caller| sites[&caller]);
            sites.insert(old, kept.add(trace::Site { function, file, caller, ..site }).map(|id| id.get() - 1));
        }
        point.site = point.site.and_then(|site| sites[&site]);
        point.cause = point.cause.map(|cause| kept.text(&module.sites.texts[cause as usize]).0);
    }
    let cause = Some(kept.text(trace::OUT_OF_MEMORY).0);
    points.extend(out_of_memory.map(|function_index| trace::Point { function_index, offset: 0, site: None, cause }));
    trace::Table { texts: kept.texts.iter().map(|text| text.to_string()).collect(), sites: kept.list, points }
}

pub(crate) fn component(
    mut core: Vec<u8>,
    world: &World,
    manifest: &Manifest,
    table: &trace::Table,
) -> Result<Vec<u8>, EmitError> {
    let internal = |error: &dyn std::fmt::Display| EmitError::Internal(format!("{error:#}"));
    let (resolve, id) = world.resolve().map_err(|error| internal(&error))?;
    wit_component::embed_component_metadata(&mut core, &resolve, id, wit_component::StringEncoding::UTF8, false)
        .map_err(|error| internal(&error))?;
    // Merging would raise each WASI import to the latest version that the world names, used or not.
    let mut encoder = wit_component::ComponentEncoder::default();
    encoder.merge_imports_based_on_semver(false).module(&core).map_err(|error| internal(&error))?;
    let mut component = encoder.encode().map_err(|error| internal(&error))?;
    direct::append(&mut component).map_err(|error| internal(&error))?;
    let manifest = serde_json::to_vec(manifest).map_err(|error| internal(&error))?;
    for (name, data) in [(MANIFEST_SECTION, manifest), (trace::SECTION, table.to_bytes())] {
        wasm::ComponentSection::append_to_component(
            &wasm::CustomSection { name: name.into(), data: data.into() },
            &mut component,
        );
    }
    Ok(component)
}
