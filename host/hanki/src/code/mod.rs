//! From a file to machine code that is ready to instantiate.

mod cache;
mod compile;
mod compiler;
mod component;
mod deadlines;
mod describe;
mod disk;
mod foreign;
mod needs;
mod precompiled;
mod required;
mod scan;
mod sources;
mod tier;

use std::fmt;
use std::path::{Path, PathBuf, absolute};
use std::sync::{Arc, OnceLock};

use hanki_abi::{
    Constant, Interface, Manifest, ManifestError, ModuleSettings, Requirement, Signature, Test, Unexported, trace,
};
use serde::{Deserialize, Serialize};
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, ComponentExportIndex, InstancePre};

pub use cache::BUILD;
pub(crate) use cache::Cache;
pub(crate) use compile::{derive, prepare, prepare_input};
pub use compiler::check;
pub(crate) use compiler::{Compiler, compiler, options, target, tree};
pub use describe::describe;
pub(crate) use disk::default_cache_directory;
pub(crate) use needs::places_used;
pub(crate) use precompiled::precompile;
pub(crate) use required::places;
pub(crate) use sources::directory_of;
pub(crate) use tier::Tier;

use crate::ModuleLoadError;
use crate::actors::Kind;
use crate::interface::Contract;
use crate::module::{Bound, State, link};
use crate::origin::{Input, SourceFile};
use crate::reflection::Kept;

const SNAPSHOTS: &str = "hanki:plugin/snapshots@1.0.0";

/// A plugin that is compiled and matched, and can be loaded any number of times. Clones share the code.
///
/// ```
/// # #[hanki::interface]
/// # trait Adder { fn add(a: i64, b: i64) -> i64; }
/// # let origin = hanki::Origin::source("add.hk", "pub def add(a: int, b: int) -> int\n a + b\n end");
/// let host = hanki::Host::new()?;
/// let compiled = host.compile::<Adder>(origin)?;
/// for tenant in 0..100 {
///     let adder = host.load::<Adder>(&compiled)?;
///     assert_eq!(adder.add(tenant, 1)?, tenant + 1);
/// }
/// # Ok::<(), anyhow::Error>(())
/// ```
#[derive(Clone)]
pub struct Compiled {
    name: Arc<str>,
    /// The directory of its file, if it has one.
    pub(crate) directory: Option<PathBuf>,
    pub(crate) file: Option<Arc<SourceFile>>,
    pub(crate) code: Arc<Code>,
    pub(crate) bound: Arc<Bound>,
}

impl Compiled {
    fn new(input: &Input, code: Arc<Code>, wanted: &Wanted) -> Result<Compiled, ModuleLoadError> {
        let Input { name, path, directory, within, .. } = input;
        let directory = directory.as_ref().and_then(|directory| absolute(Path::new(".").join(directory)).ok());
        let path = path.as_ref().and_then(|path| absolute(path).ok());
        let file = path.map(|path| Arc::new(SourceFile { path, within: within.clone() }));
        Ok(Compiled { bound: Bound::new(name, &code, wanted)?, name: name.as_str().into(), directory, file, code })
    }

    /// Its path, or the name that it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The same, with the code that takes its first tier's place.
    pub(crate) fn succeeded_by(&self, code: Arc<Code>) -> Compiled {
        Compiled { code, ..self.clone() }
    }

    /// Whether its code has any way to ask for a file.
    pub fn uses_files(&self) -> bool {
        self.code.uses_files
    }

    pub(crate) fn is_same_as(&self, other: &Compiled) -> bool {
        self.code.identity == other.code.identity
            && (&self.name, &self.directory) == (&other.name, &other.directory)
            && self.file.is_some() == other.file.is_some()
    }

    /// Whether that method of its interface goes to its actor.
    pub(crate) fn is_message(&self, method: usize) -> bool {
        let is_handler = |target: &crate::module::Target| self.code.functions[target.function].actor.is_some();
        !self.code.is_hanki
            || self.bound.targets.get(method).is_some_and(|target| target.as_ref().is_some_and(is_handler))
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Compiled").field(&self.name).finish()
    }
}

/// What a module is loaded for, which decides the ways in that it is compiled with.
#[derive(Clone)]
pub(crate) enum Wanted {
    Contract(Arc<Contract>),
    /// Calls by name: of one function, or of all.
    Functions(Option<String>),
    /// All its functions and constants, and never its actor.
    Members,
    Main,
    Tests,
}

/// A compiled component, and what the host knows of it.
pub(crate) struct Code {
    pub pre: InstancePre<State>,
    /// The handlers of its `pub` actors, and then its functions.
    pub functions: Vec<Function>,
    pub actors: Vec<Kind>,
    /// The same for the same source and the same files used.
    pub identity: cache::Key,
    /// The `Source::path` of each file that it uses.
    pub used: Vec<String>,
    pub constants: Vec<Constant>,
    pub unexported: Vec<Unexported>,
    pub requires: Vec<Requirement>,
    pub settings: ModuleSettings,
    pub hackable: Option<Kept>,
    /// The manifest's, in its order, and then the component's typed imports.
    pub externs: Vec<Need>,
    pub main: Option<u32>,
    pub tests: Vec<Test>,
    /// It has a manifest, and so says that its functions keep no state.
    pub is_hanki: bool,
    pub uses_wasi: bool,
    pub uses_files: bool,
    pub loads_modules: bool,
    /// A call touches nothing outside its instance, so it may be cut short and made again.
    pub is_self_contained: bool,
    /// `snapshot` and `restore`, in an actor from another language.
    pub snapshots: Option<(ComponentExportIndex, ComponentExportIndex)>,
    pub calls: Option<ComponentExportIndex>,
    pub short_calls: Option<ComponentExportIndex>,
    pub direct_calls: DirectCalls,
    pub seed: Option<ComponentExportIndex>,
    pub leaks: Option<ComponentExportIndex>,
    /// `wasi:cli/run`.
    pub command: Option<ComponentExportIndex>,
    pub memories: u64,
    /// What an instance takes that Wasmtime tells no limiter of, where that is more than is usual.
    pub hidden_bytes: u64,
    /// Bytes that it takes in the host.
    pub size: u64,
    /// There if this is the first tier.
    pub successor: Option<Arc<tier::Successor>>,
    trace_section: Vec<u8>,
    trace: OnceLock<trace::Table>,
}

pub(crate) struct DirectCalls {
    pub call: Option<ComponentExportIndex>,
    pub call_typed: Option<ComponentExportIndex>,
    pub allocate: Option<ComponentExportIndex>,
}

/// A function that a module exports, and the ways into it.
pub(crate) struct Function {
    pub signature: Signature,
    pub typed: Option<ComponentExportIndex>,
    /// In place of `typed`, its number for [`DirectCalls::call_typed`].
    pub direct: Option<u32>,
    pub entry: Option<u32>,
    /// The actor that it is a handler of.
    pub actor: Option<usize>,
    /// A WIT type of its that JSON can stand in for but no trait has, such as `char`.
    pub odd_type: Option<String>,
}

/// An interface that a module has to be given.
pub(crate) struct Need {
    /// One with no name stands for functions that a component imports by themselves.
    pub interface: Interface,
    pub is_from_wit: bool,
}

/// What the host takes from a component's bytes besides its code. The disk cache keeps it beside that.
#[derive(Clone, Serialize, Deserialize)]
struct Facts {
    fits_pool: bool,
    /// See [`Code::hidden_bytes`].
    hidden_bytes: u64,
    manifest: Option<Vec<u8>>,
    trace: Vec<u8>,
    typed: foreign::Typed,
}

impl Code {
    fn new(
        name: &str,
        component: &Component,
        facts: Facts,
        identity: cache::Key,
        mut used: Vec<String>,
    ) -> Result<Code, ModuleLoadError> {
        let mut manifest = facts.manifest.as_deref().map(|section| read_manifest(name, section)).transpose()?;
        let size = component.image_range().end.addr() - component.image_range().start.addr();
        let size =
            (size + facts.trace.len() + facts.typed.size() + facts.manifest.map_or(0, |section| section.len())) as u64;
        let (component_type, engine) = (component.component_type(), component.engine());
        let imports: Vec<(&str, ComponentItem)> =
            component_type.imports(engine).map(|(name, item)| (name, item.ty)).collect();
        let imports_any = |prefix| imports.iter().any(|(name, _)| name.starts_with(prefix));
        let is_inert = |(name, item): &(&str, _)| {
            matches!(item, ComponentItem::Type(_))
                || ["faults@", "state@", "handles@"]
                    .iter()
                    .any(|inert| name.strip_prefix("hanki:plugin/").is_some_and(|own| own.starts_with(inert)))
        };
        let member = |interface: &str, function: &str| {
            component.get_export_index(Some(&component.get_export_index(None, interface)?), function)
        };
        let is_hanki = manifest.is_some();
        if !is_hanki && imports_any("hanki:plugin/state@") {
            return Err(ModuleLoadError::ManifestMissing);
        }
        let actors = manifest.as_mut().map_or(Vec::new(), |manifest| std::mem::take(&mut manifest.actors));
        let (constants, requires, settings, picture) = manifest.as_mut().map_or_else(Default::default, |manifest| {
            use std::mem::take;
            (
                take(&mut manifest.constants),
                take(&mut manifest.requires),
                take(&mut manifest.modules),
                manifest.hackable.take(),
            )
        });
        if let Some(picture) = &picture {
            used = picture.files.iter().skip(1).map(|(path, _)| path.clone()).collect();
        }
        let snapshots = member(SNAPSHOTS, "snapshot").zip(member(SNAPSHOTS, "restore")).filter(|_| !is_hanki);
        let direct = |function: &str| {
            component
                .get_export_index(None, &*format!("{}{function}", hanki_abi::direct::PREFIX))
                .filter(|_| facts.fits_pool)
        };
        let direct_calls =
            DirectCalls { call: direct("call"), call_typed: direct("call-typed"), allocate: direct("allocate") };
        let (own, mut unexported, declared, main, tests) = match manifest {
            Some(Manifest { exports, unexported, externs, main, tests, .. }) => {
                let mut numbers = 0..;
                let function = |hanki_abi::Export { signature, typed, entry, .. }| {
                    let number = typed.as_ref().and_then(|_| numbers.next());
                    let typed = typed.and_then(|typed| component.get_export_index(None, &*typed));
                    let direct = number.filter(|_| typed.is_none() && direct_calls.call_typed.is_some());
                    Function { signature, typed, direct, entry, actor: None, odd_type: None }
                };
                (exports.into_iter().map(function).collect(), unexported, externs, main.map(|main| main.entry), tests)
            }
            None => {
                let (functions, unexported) = facts.typed.exports(component);
                (functions, unexported, Vec::new(), None, Vec::new())
            }
        };
        let mut functions = Vec::new();
        for (kind, actor) in actors.iter().enumerate().filter(|(_, actor)| actor.public) {
            for handler in &actor.handlers {
                let (entry, actor) = (Some(handler.entry), Some(kind));
                match handler.signature.clone() {
                    Some(signature) => {
                        functions.push(Function { signature, typed: None, direct: None, entry, actor, odd_type: None })
                    }
                    None => {
                        let reason = "it takes or gives a handle or a recursive type".into();
                        unexported.push(Unexported { name: handler.name.clone(), reason });
                    }
                }
            }
        }
        functions.extend::<Vec<Function>>(own);
        let mut externs: Vec<Need> =
            declared.into_iter().map(|interface| Need { interface, is_from_wit: false }).collect();
        let pre = link(component, facts.typed.0.imports, &mut externs)
            .map_err(|why| ModuleLoadError::cannot_load(name, why))?;
        Ok(Code {
            pre,
            functions,
            actors: actors.into_iter().map(Kind::new).collect(),
            identity,
            used,
            snapshots,
            constants,
            unexported,
            requires,
            settings,
            hackable: picture.map(Kept::from),
            externs,
            main,
            tests,
            is_hanki,
            uses_wasi: imports_any("wasi:"),
            uses_files: imports_any("hanki:sys/fs") || imports_any("wasi:filesystem/"),
            loads_modules: imports_any("hanki:plugin/modules@") || imports_any("hanki:plugin/required@"),
            is_self_contained: is_hanki && imports.iter().all(is_inert),
            calls: member("hanki:plugin/calls@1.0.0", "call"),
            short_calls: member("hanki:plugin/short-calls@1.0.0", "call"),
            direct_calls,
            seed: member("hanki:plugin/hashing@1.0.0", "seed"),
            leaks: member("hanki:plugin/leaks@1.0.0", "live-blocks"),
            command: member("wasi:cli/run@0.2.0", "run"),
            hidden_bytes: facts.hidden_bytes,
            memories: component.resources_required().map_or(1, |needs| needs.num_memories.max(1).into()),
            size,
            successor: None,
            trace_section: facts.trace,
            trace: OnceLock::new(),
        })
    }

    /// Read on the first fault.
    pub fn trace(&self) -> &trace::Table {
        self.trace.get_or_init(|| trace::Table::from_bytes(&self.trace_section).unwrap_or_default())
    }
}

fn read_manifest(name: &str, section: &[u8]) -> Result<Manifest, ModuleLoadError> {
    Manifest::from_bytes(section).map_err(|error| match error {
        ManifestError::Abi(_) => ModuleLoadError::VersionMismatch,
        ManifestError::Malformed(why) => {
            let why = crate::text::excerpt(&why, 500);
            ModuleLoadError::ManifestMalformed(format!("cannot load {name}: its manifest is malformed: {why}"))
        }
    })
}
