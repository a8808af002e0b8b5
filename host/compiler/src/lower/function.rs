//! Lowers one function.
//!
//! It takes the words of its parameters. It gives, in order: a tag if it may throw, the words of its result, and the
//! final words of its `var` parameters.

use std::rc::Rc;
use std::sync::LazyLock;

use foldhash::HashMap;
use hanki_abi::trace;

use super::join::Join;
use super::layout::{Layout, Word};
use super::{Context, Instance, Lowerer, Source};
use crate::check::tree::{Body, Expr, LocalId};
use crate::diagnostic::Problem;
use crate::ir::builder::Builder;
use crate::ir::{Exit, FuncId, Inlining, Kind, Operand, Operands, TextId};
use crate::resolve::program::{Function, Role};
use crate::resolve::types::Ty;
use crate::source::Span;

/// The words of a value, or none if control never gets past the code that was to give them.
pub(super) type Flow = Option<Operands>;

pub(super) struct FunctionLowerer<'l, 'a> {
    pub cx: &'l mut Lowerer<'a>,
    pub code: Builder,
    pub id: FuncId,
    /// None in glue that has no source.
    pub context: Option<Rc<Context>>,
    pub def: Option<&'a Function>,
    pub body: &'a Body,
    /// The context's, and then those of the reflection loops in hand.
    pub args: Vec<Ty>,
    pub locals: HashMap<LocalId, Operands>,
    /// What each assignment replaced, so that another branch can start from the same state.
    pub undo: Vec<(LocalId, Option<Operands>)>,
    /// Where `continue` and `break` go.
    pub loops: Vec<[Join; 2]>,
    /// Where a throw goes, innermost last.
    pub handlers: Vec<Join>,
    pub result: Vec<Kind>,
    pub var_params: Vec<LocalId>,
    pub origin: Span,
    /// The bytes of source that `code.site` stands for.
    line: std::ops::Range<u32>,
}

static NO_BODY: LazyLock<Body> = LazyLock::new(|| Body {
    locals: Vec::new(),
    value: Expr::unit(Span::default()),
    closures: Vec::new(),
    solved: Vec::new(),
    writes: Vec::new(),
    escaping: Vec::new(),
    meets_extern_fault: false,
    required_effects: Vec::new(),
});

impl<'a> Lowerer<'a> {
    /// Makes a function that has no source. `fill` gets its parameters and gives its results.
    pub(super) fn glue(
        &mut self,
        name: &str,
        signature: (&[Kind], &[Kind]),
        origin: Span,
        fill: impl FnOnce(&mut FunctionLowerer<'_, 'a>, &[Operand]) -> Flow,
    ) -> FuncId {
        let id = self.add_instance(Instance { source: None, throws: false, captures: Vec::new(), origin });
        let mut lowerer = FunctionLowerer::new(self, id, None);
        let params = lowerer.begin(signature.0.iter().copied(), signature.1.to_vec());
        if let Some(results) = fill(&mut lowerer, &params) {
            lowerer.give(&results);
        }
        lowerer.end(name);
        id
    }
}

impl<'l, 'a> FunctionLowerer<'l, 'a> {
    fn new(cx: &'l mut Lowerer<'a>, id: FuncId, context: Option<Rc<Context>>) -> Self {
        let program = cx.program;
        FunctionLowerer {
            code: Builder::default(),
            id,
            def: context.as_ref().map(|context| program.function(context.function)),
            body: context
                .as_ref()
                .and_then(|context| crate::check::body(program, context.function))
                .unwrap_or(&NO_BODY),
            args: context.as_ref().map(|context| context.args.clone()).unwrap_or_default(),
            context,
            locals: HashMap::default(),
            undo: Vec::new(),
            loops: Vec::new(),
            handlers: Vec::new(),
            result: Vec::new(),
            var_params: Vec::new(),
            origin: cx.instances[id.index()].origin,
            line: 0..0,
            cx,
        }
    }

    pub fn lower(cx: &'l mut Lowerer<'a>, id: FuncId) {
        let Some(source) = cx.instances[id.index()].source.clone() else { return };
        let context = if let Source::Function(context) | Source::Closure(context, _) = &source {
            Some(context.clone())
        } else {
            None
        };
        let mut lowerer = FunctionLowerer::new(cx, id, context);
        let (result, name) = match (&source, lowerer.def) {
            (Source::Closure(_, index), _) => (lowerer.closure_body(*index), "closure"),
            (Source::Apply(ty, _), _) => (lowerer.apply_body(ty), "apply"),
            (Source::Copy(ty), _) => (lowerer.copy_body(ty), "copy"),
            (Source::Initialise(constant), _) => (lowerer.initialise_body(*constant), "initialise"),
            (Source::Current(constant), _) => (lowerer.current_body(*constant), "current"),
            (Source::Function(_), def) => {
                (def.and_then(|def| lowerer.function_body(def)), def.map_or("", Function::name))
            }
        };
        if let Some(result) = result {
            lowerer.give(&result);
        }
        lowerer.end(name);
    }

    /// Starts the function, and gives its parameters.
    pub fn begin(&mut self, params: impl IntoIterator<Item = Kind>, result: Vec<Kind>) -> Operands {
        self.code = Builder::new(params);
        self.code.function.results =
            self.throws().then_some(Kind::I32).into_iter().chain(result.iter().copied()).collect();
        self.result = result;
        self.code.enter(Default::default())
    }

    /// Starts the function, with each of these locals bound to its share of the parameters.
    pub fn begin_with(&mut self, params: &[(LocalId, Vec<Word>)], result: &Ty) -> Vec<Operands> {
        let result = self.layout(result).kinds().collect();
        let mut words =
            self.begin(params.iter().flat_map(|(_, words)| words).map(|word| word.kind), result).into_iter();
        let shares: Vec<Operands> = params.iter().map(|(_, own)| words.by_ref().take(own.len()).collect()).collect();
        self.locals.extend(params.iter().map(|(local, _)| *local).zip(shares.iter().cloned()));
        shares
    }

    fn end(mut self, name: &str) {
        self.check_limits();
        let slot = &mut self.cx.module.functions[self.id.index()];
        *slot = crate::ir::Function { name: name.into(), is_deep: slot.is_deep, ..self.code.finish() };
    }

    fn function_body(&mut self, def: &'a Function) -> Flow {
        let param =
            |(param, local): (&crate::resolve::program::Param, LocalId)| (local, self.words_of(local, &param.ty));
        let params: Vec<(LocalId, Vec<Word>)> = def.params.iter().zip((0..).map(LocalId)).map(param).collect();
        let values = self.begin_with(&params, &def.result.with(&self.args));
        for (local, words) in params.iter().filter(|(local, _)| def.params[local.0 as usize].is_var) {
            self.var_params.push(*local);
            self.code.function.results.extend(words.iter().map(|word| word.kind));
        }
        self.code.function.inlining = match def.role {
            _ if def.has("inline") => Inlining::Always,
            _ if def.has("cold") => Inlining::Cold,
            _ => Inlining::IfWorthwhile,
        };
        self.at(def.span());
        self.hook(def, &values);
        match def.role {
            Role::ModuleMethod(..) => self.module_method(def, &values),
            Role::ExternMethod(of, position) => self.extern_method(def, of, position, &values),
            Role::Const | Role::FieldDefault => self.unthrowing_value(def),
            _ if def.ast.body.is_none() => self.foreign_body(def, &values),
            _ => self.tail(&self.body.value),
        }
    }

    /// The words of a local of that type. Those of a `[..]` parameter are its closure's captures.
    pub fn words_of(&mut self, local: LocalId, ty: &Ty) -> Vec<Word> {
        match self.passed(local) {
            Some(passed) => self.cx.instances[passed.index()].captures.clone(),
            None => self.layout_of(ty).words.clone(),
        }
    }

    /// What stands for a local, if it is a `[..]` parameter.
    pub fn passed(&self, local: LocalId) -> Option<FuncId> {
        let (params, at) = (&self.def?.params, local.0 as usize);
        params.get(at).filter(|param| param.ty.passes_effects())?;
        self.context
            .as_ref()?
            .passed
            .get(params[..at].iter().filter(|param| param.ty.passes_effects()).count())
            .copied()
    }

    pub fn throws(&self) -> bool {
        self.cx.instances[self.id.index()].throws
    }

    /// Returns with that result.
    pub fn give(&mut self, result: &[Operand]) {
        self.leave(Operand::u32(0), result);
    }

    pub fn leave(&mut self, tag: Operand, result: &[Operand]) {
        let changed = self.var_params.iter().flat_map(|local| &self.locals[local]);
        let values = self.throws().then_some(&tag).into_iter().chain(result).chain(changed).copied().collect();
        self.code.exit(Exit::Return(values));
    }

    /// A type of the body, with nothing left open.
    pub fn concrete(&self, ty: &Ty) -> Ty {
        ty.solved_by(&self.body.solved).with(&self.args)
    }

    pub fn layout(&mut self, ty: &Ty) -> Rc<Layout> {
        self.cx.layouts.of(ty)
    }

    pub fn layout_of(&mut self, ty: &Ty) -> Rc<Layout> {
        self.cx.layouts.of(&self.concrete(ty))
    }

    pub fn is_unchecked(&self) -> bool {
        self.def.is_some_and(|def| def.has("unchecked"))
    }

    /// Says where in the source the next code comes from.
    pub fn at(&mut self, span: Span) {
        let program = self.cx.program;
        let Some(def) = self.def.filter(|def| !program.is_library(def.module)) else { return };
        if def.generics.is_empty() {
            self.origin = span;
        }
        if !self.line.contains(&span.start) {
            let (file, sites) = (program.file(span.file), &mut self.cx.module.sites);
            let line = file.line(span.start);
            self.line = file.line_range(line);
            let (function, file) = (sites.text(def.name()).0, sites.text(&file.source.path).0);
            self.code.site = sites.add(trace::Site { function, file, line, caller: None });
        }
    }

    /// The code that follows belongs to the line that called this function.
    pub fn forget_line(&mut self) {
        (self.code.site, self.line) = (None, 0..0);
    }

    pub fn cause(&mut self, text: &str) -> TextId {
        self.cx.module.sites.text(text)
    }

    pub fn guard(&mut self, failed: Operand, cause: &str) {
        if self.is_for_wasi() {
            let fine = self.code.branch(failed);
            self.trap::<()>(cause);
            self.code.enter(fine);
        } else if failed.constant() != Some(0) {
            let cause = self.cause(cause);
            self.code.guard(failed, cause);
        }
    }

    pub fn trap<T>(&mut self, cause: &str) -> Option<T> {
        if self.is_for_wasi() {
            self.wasi_fault(cause);
        }
        let exit = Exit::Trap(self.cause(cause), self.code.site);
        self.code.mark_cold();
        self.code.exit(exit);
        None
    }

    pub fn fail<T>(&mut self, problem: Problem) -> Option<T> {
        self.cx.fail(problem);
        None
    }

    /// None once the program is refused.
    pub fn check_limits(&mut self) -> Option<()> {
        self.cx.layouts.work += std::mem::take(&mut self.code.work);
        self.cx.check_limits(self.origin).then_some(())
    }
}
