//! Instantiates generic code and lowers it to the low-level form, starting from the ways in, so that only what they
//! reach is ever made.

mod actor;
mod call;
mod canonical;
mod closure;
mod constant;
mod control;
mod direct;
pub(crate) mod doors;
mod expression;
mod foreign;
mod function;
mod hooks;
mod intrinsic;
mod join;
mod layout;
mod moves;
mod number;
mod pattern;
mod place;
mod reflect;
mod release;
mod throw;
mod value;
mod wasi;

use std::rc::Rc;

use foldhash::HashMap;
use hanki_abi::Hackable;
use hanki_abi::wit::World;

use crate::BuildOptions;
use crate::diagnostic::{Code, Problem};
use crate::ir::{self, DATA_START, FuncId, HeapId, Operand};
use crate::resolve::program::{FunctionId, Program, Role, TraitId, TraitKind};
use crate::resolve::types::{MAX_TYPE_SIZE, Ty};
use crate::source::Span;
pub(crate) use foreign::PREFIX;
use function::FunctionLowerer;
use layout::{Layouts, Word, without_effects};

/// How much code a program may become, in low-level instructions: this, and more for each byte of its source.
const BASE_BUDGET: usize = 400_000;
const BUDGET_FOR_EACH_BYTE: usize = 6;
/// How often type arguments may grow along one chain of generic calls.
const MOST_GROWTH: u32 = 64;

/// A function with its type arguments, and the function that stands for each of its `[..]` parameters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Context {
    function: FunctionId,
    args: Vec<Ty>,
    passed: Vec<FuncId>,
}

/// What a low-level function is made from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Source {
    Function(Rc<Context>),
    /// Takes its captures, then its parameters.
    Closure(Rc<Context>, u32),
    /// Calls a function value of that type; the flag says whether it may throw.
    Apply(Ty, bool),
    /// Copies a boxed struct.
    Copy(Ty),
    /// Works out a constant and stores it.
    Initialise(FunctionId),
    /// Gives a constant that can change.
    Current(FunctionId),
}

struct Instance {
    source: Option<Source>,
    /// Its first result is 0, or the tag of what it threw.
    throws: bool,
    /// What a closure, or an `Apply`, takes before its parameters.
    captures: Vec<Word>,
    /// The call in the user's non-generic code that it was first needed for.
    origin: Span,
}

pub(crate) struct Lowerer<'a> {
    program: &'a Program,
    options: &'a BuildOptions,
    /// Whether code may import from the host what it can do without.
    has_host: bool,
    /// What the ways in may do between them.
    effects: hanki_abi::Effects,
    /// Whether externs go through `hanki:plugin/modules`.
    has_wired_externs: bool,
    externs: Vec<TraitId>,
    /// The functions that look for a replacement of themselves. None in a program that cannot replace its own.
    hooks: Option<Vec<FunctionId>>,
    /// Whether the host will write into memory that it must ask for.
    needs_allocator: bool,
    layouts: Layouts<'a>,
    module: ir::Module,
    world: World,
    instances: Vec<Instance>,
    instance_ids: HashMap<Source, FuncId>,
    /// Made but not yet lowered. The newest goes first, so that endless instantiation shows soon.
    waiting: Vec<FuncId>,
    /// For each type of function value, its closures by tag.
    closures: HashMap<HeapId, Vec<FuncId>>,
    closure_tags: HashMap<FuncId, u32>,
    statics: HashMap<Static, u32>,
    type_numbers: HashMap<Ty, u32>,
    /// The constants that are kept in memory.
    stored: Vec<FunctionId>,
    simple_constants: HashMap<FunctionId, Option<usize>>,
    imports: HashMap<(String, String), FuncId>,
    /// For each function: how often type arguments grew on the way to it, and how large they are there.
    growth: Vec<(u32, u32)>,
    /// None if that pass is left out.
    moves: Option<moves::Moves>,
    /// The function being lowered.
    current: Option<FuncId>,
    problem: Option<Problem>,
}

/// Something at a fixed address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Static {
    Bytes(Vec<u8>),
    /// The box of every variant with that tag and no values.
    Bare(u32),
    Global(String),
    Constant(FunctionId),
    /// A value of that type, between its `throw` and its `catch`.
    Thrown(u32),
}

/// The code of a program, and the WIT world of what it imports and exports.
pub(crate) struct Lowered {
    pub module: ir::Module,
    pub world: World,
    /// The library's functions that keep frames on the heap: one grows their stack, one frees it.
    pub frames: [FuncId; 2],
    pub budget: usize,
    /// For each function, a place in the user's source to report it at.
    pub origins: Vec<Span>,
}

impl<'a> Lowerer<'a> {
    fn new(program: &'a Program, options: &'a BuildOptions) -> Lowerer<'a> {
        let user_files = &program.files[program.library().files.len()..];
        let budget =
            BASE_BUDGET + BUDGET_FOR_EACH_BYTE * user_files.iter().map(|file| file.source.text.len()).sum::<usize>();
        Lowerer {
            program,
            options,
            has_host: true,
            effects: hanki_abi::Effects::ALL,
            has_wired_externs: true,
            needs_allocator: false,
            hooks: (options.hackable == Some(Hackable::Full) && program.may_replace_its_own()).then(Vec::new),
            externs: program
                .traits
                .own_ids()
                .map(TraitId)
                .filter(|id| program.trait_def(*id).kind == TraitKind::Extern)
                .collect(),
            layouts: Layouts::new(program, budget),
            module: ir::Module::default(),
            world: World::new(&program.module(program.entry).name),
            instances: Vec::new(),
            instance_ids: HashMap::default(),
            waiting: Vec::new(),
            closures: HashMap::default(),
            closure_tags: HashMap::default(),
            statics: HashMap::default(),
            type_numbers: HashMap::default(),
            stored: Vec::new(),
            simple_constants: HashMap::default(),
            imports: HashMap::default(),
            growth: Vec::new(),
            moves: (!options.unoptimised).then(Default::default),
            current: None,
            problem: None,
        }
    }

    /// Only the first is kept, since nothing more is lowered after it.
    fn fail(&mut self, problem: Problem) {
        self.problem.get_or_insert(problem);
    }

    /// Whether lowering may go on.
    fn check_limits(&mut self, origin: Span) -> bool {
        if let Some(ty) = &self
            .layouts
            .endless
            .as_ref()
            .filter(|ty| ty.size() > MOST_GROWTH || self.layouts.work <= self.layouts.budget)
        {
            let name = ty.data_id().map_or("a tuple".into(), |id| format!("`{}`", self.program.data(id).name()));
            let problem =
                Problem::new(Code::Endless, origin, format!("{name} needs ever larger types here, with no end"));
            self.fail(problem.help("inside a generic type or function, use it only with its own type parameters"));
        } else if self.layouts.work > self.layouts.budget {
            let problem = Problem::new(
                Code::TooLarge,
                origin,
                "this needs too much code, once its generic functions and types are instantiated",
            );
            self.fail(problem.help("use them with fewer different types"));
        }
        self.problem.is_none()
    }

    fn add_instance(&mut self, instance: Instance) -> FuncId {
        let (times, size) = self.current.map_or((0, 0), |current| self.growth[current.index()]);
        self.growth.push(match &instance.source {
            Some(Source::Function(context))
                if !self.program.is_library(self.program.function(context.function).module) =>
            {
                let own: u32 = context.args.iter().map(Ty::size).fold(0, u32::saturating_add);
                (if own == 0 { 0 } else { times + u32::from(own > size) }, if own == 0 { 0 } else { own.max(size) })
            }
            _ => (times, size),
        });
        self.instances.push(instance);
        self.module.functions.push(ir::Function::default());
        FuncId(self.instances.len() as u32 - 1)
    }

    fn instance_of(
        &mut self,
        source: Source,
        origin: Span,
        describe: impl FnOnce(&mut Self) -> (bool, Vec<Word>),
    ) -> FuncId {
        if let Some(id) = self.instance_ids.get(&source) {
            return *id;
        }
        let (throws, captures) = describe(self);
        let id = self.add_instance(Instance { source: Some(source.clone()), throws, captures, origin });
        // An `Apply` waits until every closure is known.
        if !matches!(source, Source::Apply(..)) {
            self.waiting.push(id);
        }
        self.instance_ids.insert(source, id);
        id
    }

    /// A function at those type arguments. A trait's method becomes that of the type's `impl`.
    fn instance(&mut self, mut id: FunctionId, mut args: Vec<Ty>, passed: Vec<FuncId>, origin: Span) -> FuncId {
        let program = self.program;
        let mut is_structural = false;
        if let Role::TraitMethod(of) = program.function(id).role {
            is_structural = program.trait_def(of).kind == TraitKind::Structural;
            if let Some(gap) = program.structural_gap(&args[0], of).filter(|_| is_structural) {
                self.fail(Problem::new(Code::Bound, origin, format!("`{}` {gap}", program.show(&args[0], &[]))));
            }
            if let Some((found, outer)) = program.find_impl(&args[0], of, &[])
                && let Some(method) = program.impl_def(found).methods.get(program.function(id).name())
            {
                id = *method;
                args.splice(..1, outer);
            }
        }
        let function = program.function(id);
        let has_grown = !args.is_empty()
            && !program.is_library(function.module)
            && self.current.is_some_and(|current| self.growth[current.index()].0 > MOST_GROWTH);
        if has_grown || args.iter().any(|arg| arg.size() > MAX_TYPE_SIZE) {
            let problem = Problem::new(
                Code::Endless,
                origin,
                format!("`{}` needs endlessly many instantiations", function.name()),
            );
            self.fail(problem.help("a generic function that calls itself must not do so with ever larger types"));
        }
        let throws = !function.effects.throws.is_empty()
            || passed.iter().any(|passed| self.instances[passed.index()].throws)
            || matches!(function.role, Role::ModuleMethod(..) | Role::ExternMethod(..) | Role::Test);
        let id = self.instance_of(Source::Function(Rc::new(Context { function: id, args, passed })), origin, |_| {
            (throws, Vec::new())
        });
        self.module.functions[id.index()].is_deep |= is_structural;
        id
    }

    /// Lowers all that is waiting, and all that it needs.
    fn run(&mut self) {
        while let Some(id) = self.waiting.pop().filter(|_| self.problem.is_none()) {
            self.current = Some(id);
            self.find_moves(id);
            FunctionLowerer::lower(self, id);
        }
        self.current = None;
    }

    /// Makes what depends on the whole program: the calls of function values, and the releasing of blocks.
    fn finish(mut self) -> Result<Lowered, Problem> {
        let origin = self.program.module(self.program.entry).file;
        let origin = Span { file: origin, ..Span::default() };
        let mut library =
            |module, name| self.instance(self.program.library_function(module, name), Vec::new(), Vec::new(), origin);
        let frames = [library("buffer", "grow_frames"), library("buffer", "free")];
        let free = library("heap", "free");
        self.run();
        for id in (0..self.instances.len() as u32).map(FuncId) {
            if matches!(self.instances[id.index()].source, Some(Source::Apply(..))) && self.problem.is_none() {
                FunctionLowerer::lower(&mut self, id);
            }
        }
        self.make_releases(free, origin);
        match self.problem {
            Some(problem) => Err(problem),
            None => Ok(Lowered {
                module: self.module,
                world: self.world,
                frames,
                budget: self.layouts.budget,
                origins: self.instances.iter().map(|instance| instance.origin).collect(),
            }),
        }
    }

    /// The address of a static, which is made on first use: those bytes, and zeros up to that size.
    fn address_of(&mut self, key: Static, size: u32) -> u32 {
        let data = &mut self.module.data;
        *self.statics.entry(key).or_insert_with_key(|key| {
            let start = if matches!(key, Static::Bytes(_)) { data.len() } else { data.len().next_multiple_of(8) };
            data.resize(start, 0);
            match key {
                Static::Bytes(bytes) => data.extend(bytes),
                Static::Bare(tag) => data.extend([0, *tag].into_iter().flat_map(u32::to_le_bytes)),
                _ => {}
            }
            data.resize(start + size as usize, 0);
            DATA_START + start as u32
        })
    }

    fn bare(&mut self, tag: u32) -> Operand {
        Operand::u32(if tag == 0 { 0 } else { self.address_of(Static::Bare(tag), layout::HEADER) })
    }

    /// What tells a type from others, as the tag of a throw does. It is never 0.
    fn type_number(&mut self, ty: &Ty) -> u32 {
        let next = self.type_numbers.len() as u32 + 1;
        *self.type_numbers.entry(without_effects(ty)).or_insert(next)
    }
}
