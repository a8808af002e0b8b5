//! Has code look at its deadline after the calls that could otherwise outrun it.
//!
//! Wasmtime looks where a function or a loop starts, and never where a call returns. Imports that are called in a row,
//! or work on the way back from a deep recursion, would go on for minutes. An empty loop after such a call is a look.

use std::borrow::Cow;
use std::collections::BTreeMap;

use hanki_abi::trace::{self, Table};
use petgraph::graph::DiGraph;
use wasm_encoder::{BranchHint, BranchHints, CodeSection, ComponentSectionId, Encode, Section};
use wasmparser::{BinaryReader, FunctionBody, KnownCustom, Name, Operator, Parser, Payload, Result, TypeRef};

const EMPTY_LOOP: [u8; 3] = [0x03, 0x40, 0x0b];
/// A recursive call with no more than this many bytes after it needs none: a full stack of those unwinds in a few ticks.
const SHORT_TAIL: u64 = 256;
const PREAMBLE: usize = 8;

/// By function index, the offsets in its body before which a loop goes, in order.
#[derive(Default)]
struct Looks(BTreeMap<u32, Vec<u32>>);

/// The component with those loops. `trace` is its trace section, whose offsets are moved to match.
pub(super) fn add_looks(component: &[u8], trace: &mut Vec<u8>) -> Result<Vec<u8>> {
    let mut traced = Looks::default();
    let changed = add_to_component(component, &mut traced)?;
    if let Some(mut table) = traced.0.first_key_value().and_then(|_| Table::from_bytes(trace)) {
        table.points.iter_mut().for_each(|point| point.offset = traced.moved(point.function_index, point.offset));
        *trace = table.to_bytes();
    }
    Ok(changed)
}

/// `traced` is given the looks of the module that a trace table describes.
fn add_to_component(component: &[u8], traced: &mut Looks) -> Result<Vec<u8>> {
    let mut reader = BinaryReader::new(component, 0);
    let mut changed = reader.read_bytes(PREAMBLE)?.to_vec();
    while !reader.eof() {
        let (id, length) = (reader.read_u8()?, reader.read_var_u32()?);
        let contents = reader.read_bytes(length as usize)?;
        let contents = match id {
            _ if id == ComponentSectionId::CoreModule as u8 => add_to_module(contents, traced)?,
            _ if id == ComponentSectionId::Component as u8 => add_to_component(contents, traced)?.into(),
            _ => contents.into(),
        };
        changed.push(id);
        contents.encode(&mut changed);
    }
    Ok(changed)
}

fn add_to_module<'a>(module: &'a [u8], traced: &mut Looks) -> Result<Cow<'a, [u8]>> {
    let payloads = Parser::new(0).parse_all(module).collect::<Result<Vec<_>>>()?;
    let (mut imported, mut bodies) = (0, Vec::new());
    for payload in &payloads {
        match payload {
            Payload::ImportSection(imports) => {
                for import in imports.clone().into_imports() {
                    imported += u32::from(matches!(import?.ty, TypeRef::Func(_) | TypeRef::FuncExact(_)));
                }
            }
            Payload::CodeSectionEntry(body) => bodies.push(body),
            _ => {}
        }
    }
    let looks = Looks::find(imported, &bodies)?;
    if looks.0.is_empty() {
        return Ok(module.into());
    }
    let (mut changed, mut is_traced) = (module[..PREAMBLE].to_vec(), false);
    for payload in &payloads {
        let custom = if let Payload::CustomSection(section) = payload { Some(section.as_known()) } else { None };
        if let Some(KnownCustom::Name(names)) = &custom {
            is_traced |= matches!(names.clone().next(), Some(Ok(Name::Module { name: trace::MODULE_NAME, .. })));
        }
        match (payload, custom, payload.as_section()) {
            (Payload::CodeSectionStart { .. }, ..) => {
                let mut code = CodeSection::new();
                (imported..).zip(&bodies).for_each(|(function, body)| _ = code.raw(&looks.put_in(function, body)));
                code.append_to(&mut changed);
            }
            (_, Some(KnownCustom::BranchHints(functions)), _) => {
                let mut moved = BranchHints::new();
                for function in functions.into_iter().map_while(Result::ok) {
                    let hints = function.hints.into_iter().map_while(Result::ok).map(|hint| BranchHint {
                        branch_func_offset: looks.moved(function.func, hint.func_offset),
                        branch_hint_value: hint.taken.into(),
                    });
                    moved.function_hints(function.func, Vec::from_iter(hints));
                }
                moved.append_to(&mut changed);
            }
            (.., Some((id, range))) => {
                changed.push(id);
                module[range.start as usize..range.end as usize].encode(&mut changed);
            }
            _ => {}
        }
    }
    if is_traced {
        *traced = looks;
    }
    Ok(changed.into())
}

impl Looks {
    fn find(imported: u32, bodies: &[&FunctionBody]) -> Result<Looks> {
        // It stands for whatever an import or a table leads to, which may call any function of the module in turn.
        let outside = bodies.len() as u32;
        let mut edges = Vec::from_iter((0..outside).map(|function| (outside, function)));
        let mut calls = Vec::new();
        for (caller, body) in (0..).zip(bodies) {
            let own = |index: u32| index.checked_sub(imported).map_or(outside, |own| own.min(outside));
            let mut operators = body.get_operators_reader()?;
            while !operators.eof() {
                let (callee, returns) = match operators.read()? {
                    Operator::Call { function_index } => (own(function_index), true),
                    Operator::ReturnCall { function_index } => (own(function_index), false),
                    Operator::CallIndirect { .. } | Operator::CallRef { .. } => (outside, true),
                    Operator::ReturnCallIndirect { .. } | Operator::ReturnCallRef { .. } => (outside, false),
                    _ => continue,
                };
                let (after, is_outside) = (operators.original_position(), callee == outside);
                if returns && (is_outside || body.range().end - after > SHORT_TAIL) {
                    calls.push((caller, callee, (after - body.range().start) as u32));
                }
                // A cycle through a call that always gets a look needs no other.
                if !(returns && is_outside) {
                    edges.push((caller, callee));
                }
            }
        }
        let mut cycle_of = vec![0; bodies.len() + 1];
        for (cycle, functions) in petgraph::algo::kosaraju_scc(&DiGraph::<(), ()>::from_edges(edges)).iter().enumerate()
        {
            functions.iter().for_each(|function| cycle_of[function.index()] = cycle);
        }
        let mut looks = BTreeMap::<_, Vec<_>>::new();
        for (caller, callee, after) in calls {
            if callee == outside || cycle_of[caller as usize] == cycle_of[callee as usize] {
                looks.entry(imported + caller).or_default().push(after);
            }
        }
        Ok(Looks(looks))
    }

    fn of(&self, function: u32) -> &[u32] {
        self.0.get(&function).map_or(&[], Vec::as_slice)
    }

    fn put_in(&self, function: u32, body: &FunctionBody) -> Vec<u8> {
        let (bytes, mut changed, mut from) = (body.as_bytes(), Vec::new(), 0);
        for &at in self.of(function) {
            changed.extend_from_slice(&bytes[from..at as usize]);
            changed.extend_from_slice(&EMPTY_LOOP);
            from = at as usize;
        }
        changed.extend_from_slice(&bytes[from..]);
        changed
    }

    /// Where the instruction that was at that offset is now.
    fn moved(&self, function: u32, offset: u32) -> u32 {
        offset.saturating_add((EMPTY_LOOP.len() * self.of(function).partition_point(|&at| at <= offset)) as u32)
    }
}
