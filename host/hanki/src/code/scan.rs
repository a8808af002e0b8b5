//! A look over a component before it is compiled. Compiling cannot be cancelled, and a small file of nested components
//! can stand for billions of instances.

use wasmparser::{
    BinaryReaderError, CanonicalFunction, ComponentAlias, ComponentExternalKind, ComponentInstance,
    ComponentOuterAliasKind, ComponentTypeRef, ElementItems, Encoding, FunctionBody, Instance, Parser, Payload,
};

/// Definitions, counted once for each instance of the component that holds them.
const MOST_ITEMS: u64 = 200_000;
/// Functions that cross between components, counted likewise. Each gets machine code of its own.
const MOST_ADAPTERS: u64 = 20_000;
const MOST_FUNCTIONS: u64 = 250_000;
const MOST_NESTED: usize = 16;
const LARGEST_FUNCTION: u64 = 2 << 20;
/// A few bytes can declare 50,000 locals, and the time to compile a function grows with its locals times its size.
const MOST_LOCALS: u64 = 10_000_000;
const MOST_WORK: u64 = 20_000_000_000;
/// Wasmtime may fill in the first million slots of each table as it compiles, at four bytes each.
const MOST_SLOTS: u64 = 16_000_000;
/// The most that Wasmtime keeps in each core instance for a function, an import, a global, a segment or an element.
const ENTITY_BYTES: u64 = 32;
/// An instance of a component has this much of that free of charge, as it has the rest of its store.
const FREE_BYTES: u64 = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("it is not a valid WebAssembly component: {0}")]
    Invalid(BinaryReaderError),
    #[error("it is not a valid WebAssembly component: the file is cut short or damaged; copy or build it again")]
    Cut,
    #[error("it is a core WebAssembly module, not a component; `hanki build` wraps one that was made with wit-bindgen")]
    CoreModule,
    #[error("it passes components around as values, which this host does not run")]
    HigherOrder,
    #[error("it is past the budget for compiling: more than {1} {0}")]
    TooCostly(&'static str, u64),
}

impl From<BinaryReaderError> for Refusal {
    fn from(error: BinaryReaderError) -> Refusal {
        if error.message() == "unexpected end-of-file" { Refusal::Cut } else { Refusal::Invalid(error) }
    }
}

pub(super) struct Survey {
    /// Its memories are of the ordinary kind, as the compiler's own are, and it needs no WASI.
    pub fits_pool: bool,
    pub hidden_bytes: u64,
    /// It imports more than types and what is built in.
    pub has_typed_imports: bool,
}

/// What one instance of a component comes to.
#[derive(Clone, Copy, Default)]
struct Cost {
    items: u64,
    adapters: u64,
    /// Of its core instances.
    entities: u64,
    /// Core instances of modules that were passed around as values, each of which counts as the largest.
    unknown: u64,
}

/// A component or a core module that is being read.
#[derive(Default)]
struct Level {
    is_module: bool,
    cost: Cost,
    /// The cost of each component in its index space.
    components: Vec<Cost>,
    /// The entities of each core module in its index space, where it is known which module that is.
    modules: Vec<Option<u64>>,
}

#[derive(Default)]
struct Totals {
    functions: u64,
    locals: u64,
    work: u64,
    slots: u64,
    most_entities: u64,
    is_unusual: bool,
    has_typed_imports: bool,
}

pub(super) fn survey(bytes: &[u8], has_budget: bool) -> Result<Survey, Refusal> {
    let (mut levels, mut totals) = (Vec::<Level>::new(), Totals::default());
    let within =
        |count: u64, what, most| if has_budget && count > most { Err(Refusal::TooCostly(what, most)) } else { Ok(()) };
    let mut whole = Cost::default();
    for payload in Parser::new(0).parse_all(bytes) {
        match payload? {
            Payload::Version { encoding: Encoding::Module, .. } if levels.is_empty() => {
                return Err(Refusal::CoreModule);
            }
            Payload::Version { encoding, .. } => {
                levels.push(Level { is_module: encoding == Encoding::Module, ..Level::default() });
                within(levels.len() as u64, "levels of nesting", MOST_NESTED as u64)?;
            }
            Payload::End(_) => match (levels.pop().unwrap_or_default(), levels.last_mut()) {
                (ended, Some(outer)) if !ended.is_module => outer.components.push(ended.cost),
                (module, Some(outer)) => {
                    // Even an empty module costs as much to compile as a few functions.
                    outer.cost.adapters += 4;
                    outer.modules.push(Some(module.cost.entities));
                    totals.most_entities = totals.most_entities.max(module.cost.entities);
                }
                (ended, None) => whole = ended.cost,
            },
            Payload::CodeSectionEntry(body) => {
                totals.add_function(&body)?;
                within(body.as_bytes().len() as u64, "bytes in one function", LARGEST_FUNCTION)?;
                within(totals.functions, "functions", MOST_FUNCTIONS)?;
                within(totals.locals, "locals", MOST_LOCALS)?;
                within(totals.work, "locals times bytes of code", MOST_WORK)?;
            }
            Payload::TableSection(tables) => {
                for table in tables {
                    totals.slots += table?.ty.initial.min(1 << 20);
                }
                within(totals.slots, "slots in tables", MOST_SLOTS)?;
            }
            Payload::MemorySection(memories) => {
                totals.is_unusual |= memories.into_iter().flatten().any(|memory| memory.memory64 || memory.shared);
            }
            other => match levels.last_mut().filter(|level| level.is_module) {
                Some(module) => module.cost.entities += entities(other)?,
                None => read_component_section(other, &mut levels, &mut totals)?,
            },
        }
        let cost = levels.last().map_or(whole, |level| level.cost);
        within(cost.items, "definitions, once nested components are expanded", MOST_ITEMS)?;
        within(cost.adapters, "imported and exported functions", MOST_ADAPTERS)?;
    }
    let entities = whole.unknown.saturating_mul(totals.most_entities).saturating_add(whole.entities);
    let hidden_bytes = entities.saturating_mul(ENTITY_BYTES).saturating_sub(FREE_BYTES);
    Ok(Survey { fits_pool: !totals.is_unusual, hidden_bytes, has_typed_imports: totals.has_typed_imports })
}

/// How many a section of a core module has.
fn entities(section: Payload) -> Result<u64, BinaryReaderError> {
    Ok(match section {
        Payload::ImportSection(imports) => imports.into_imports().map_while(Result::ok).count() as u64,
        Payload::FunctionSection(functions) => functions.count().into(),
        Payload::GlobalSection(globals) => globals.count().into(),
        Payload::DataSection(segments) => segments.count().into(),
        Payload::ElementSection(segments) => {
            let elements = |items| match items {
                ElementItems::Functions(items) => items.count(),
                ElementItems::Expressions(_, items) => items.count(),
            };
            let sizes = segments.into_iter().map(|segment| segment.map(|it| 1 + u64::from(elements(it.items))));
            sizes.sum::<Result<_, _>>()?
        }
        _ => 0,
    })
}

fn read_component_section(payload: Payload, levels: &mut [Level], totals: &mut Totals) -> Result<(), Refusal> {
    let [outer @ .., level] = levels else { return Ok(()) };
    let mut items = 0;
    match payload {
        Payload::InstanceSection(instances) => {
            for instance in instances {
                items += 1 + match instance? {
                    Instance::Instantiate { module_index, args } => {
                        let entities = level.modules.get(module_index as usize).copied().flatten();
                        let unknown = entities.is_none().into();
                        level.cost.add(Cost { entities: entities.unwrap_or(0), unknown, ..Cost::default() });
                        args.len()
                    }
                    Instance::FromExports(exports) => exports.len(),
                };
            }
        }
        Payload::ComponentInstanceSection(instances) => {
            for instance in instances {
                items += 1 + match instance? {
                    ComponentInstance::Instantiate { component_index, args } => {
                        level.cost.add(level.components.get(component_index as usize).copied().unwrap_or_default());
                        args.len()
                    }
                    ComponentInstance::FromExports(exports) => exports.len(),
                };
            }
        }
        Payload::ComponentAliasSection(aliases) => {
            for alias in aliases {
                items += 1;
                match alias? {
                    ComponentAlias::InstanceExport { kind: ComponentExternalKind::Component, .. } => {
                        return Err(Refusal::HigherOrder);
                    }
                    ComponentAlias::Outer { kind: ComponentOuterAliasKind::Component, count, index } => {
                        let holder = outer.iter().chain([&*level]).nth_back(count as usize);
                        let cost = holder.and_then(|holder| holder.components.get(index as usize).copied());
                        level.components.push(cost.unwrap_or_default());
                    }
                    ComponentAlias::InstanceExport { kind: ComponentExternalKind::Module, .. }
                    | ComponentAlias::Outer { kind: ComponentOuterAliasKind::CoreModule, .. } => {
                        level.modules.push(None)
                    }
                    _ => {}
                }
            }
        }
        Payload::ComponentImportSection(imports) => {
            for import in imports {
                let import = import?;
                items += 1;
                totals.is_unusual |= import.name.name.starts_with("wasi:");
                totals.has_typed_imports |= outer.is_empty()
                    && !matches!(import.ty, ComponentTypeRef::Type(_))
                    && !hanki_abi::wit::is_built_in(import.name.name);
                match import.ty {
                    ComponentTypeRef::Component(_) => return Err(Refusal::HigherOrder),
                    ComponentTypeRef::Module(_) => level.modules.push(None),
                    _ => {}
                }
            }
        }
        Payload::ComponentExportSection(exports) => {
            for export in exports {
                items += 1;
                match export?.kind {
                    ComponentExternalKind::Component => return Err(Refusal::HigherOrder),
                    ComponentExternalKind::Module => level.modules.push(None),
                    _ => {}
                }
            }
        }
        Payload::ComponentCanonicalSection(functions) => {
            for function in functions {
                items += 1;
                level.cost.adapters += u64::from(!matches!(function?, CanonicalFunction::Lift { .. }));
            }
        }
        Payload::ComponentTypeSection(types) => items += types.count() as usize,
        _ => {}
    }
    level.cost.items = level.cost.items.saturating_add(items as u64);
    Ok(())
}

impl Cost {
    fn add(&mut self, other: Cost) {
        self.items = self.items.saturating_add(other.items);
        self.adapters = self.adapters.saturating_add(other.adapters);
        self.entities = self.entities.saturating_add(other.entities);
        self.unknown = self.unknown.saturating_add(other.unknown);
    }
}

impl Totals {
    fn add_function(&mut self, body: &FunctionBody) -> Result<(), BinaryReaderError> {
        let groups = body.get_locals_reader()?.into_iter();
        let locals = groups.map(|group| group.map(|(count, _)| u64::from(count))).sum::<Result<u64, _>>()?;
        self.functions += 1;
        self.locals = self.locals.saturating_add(locals);
        self.work = self.work.saturating_add(locals.saturating_mul(body.as_bytes().len() as u64));
        Ok(())
    }
}
