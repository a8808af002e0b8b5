//! Checks the types and effects of function bodies, one at a time, and gives each its typed tree.

mod actor;
pub(crate) mod ahead;
mod assign;
mod call;
mod closure;
mod construct;
mod control;
mod coverage;
mod effects;
mod expression;
mod finish;
mod hints;
mod infer;
mod member;
mod operator;
mod parts;
mod path;
mod pattern;
pub(crate) mod probe;
mod required;
mod scope;
pub(crate) mod tree;
mod uses;

use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;

use crate::diagnostic::{MOST_SHOWN, Problem};
use crate::resolve::bounds::Required;
use crate::resolve::program::{Function, FunctionId, Program, Role};
use crate::resolve::types::Ty;
use crate::resolve::written::Reader;
use crate::source::Span;
use crate::syntax::ast;
use effects::Frame;
use finish::Deferred;
use infer::{Inference, Leaning};
use scope::Binding;
use tree::{Body, Closure, Expr, Local, LocalId};
use uses::Uses;

/// How often a body is checked again with what later uses have shown of its bindings.
const MOST_PASSES: usize = 6;

/// Checks every body of the user's files.
pub(crate) fn check_program(program: &Program, problems: &mut Vec<Problem>) {
    let check = |function: &Function| {
        let value = function.ast.body.as_ref().filter(|_| !function.ast.damaged)?;
        let (body, uses) = check_function(program, function, value, problems);
        function.body.get_or_init(|| body);
        Some(uses)
    };
    let functions = program.functions.own_ids().map(|id| program.function(FunctionId(id)));
    let uses: Vec<Uses> = functions.map(check).map(Option::unwrap_or_default).collect();
    uses::check(program, &uses, problems);
}

/// The tree of a function in a program with no errors. The library's are checked here, once in a process.
pub(crate) fn body(program: &Program, id: FunctionId) -> Option<&Body> {
    let function = program.function(id);
    let value = function.ast.body.as_ref()?;
    Some(function.body.get_or_init(|| {
        let mut problems = Vec::new();
        let (body, _) = check_function(program.library(), function, value, &mut problems);
        crate::resolve::library::assert_sound(program, problems);
        body
    }))
}

fn check_function(
    program: &Program,
    function: &Function,
    value: &ast::Expr,
    problems: &mut Vec<Problem>,
) -> (Body, Uses) {
    let (body, uses, ()) =
        in_passes(program, function, problems, |checker| (checker.branch(value, &function.result), ()));
    (body, uses)
}

/// Has `check` check a body among the function's parameters, again if that has shown more of its bindings' types.
fn in_passes<T>(
    program: &Program,
    function: &Function,
    problems: &mut Vec<Problem>,
    check: impl Fn(&mut Checker) -> (Expr, T),
) -> (Body, Uses, T) {
    let mut learned = HashMap::default();
    let mut passes = 1;
    loop {
        let mut checker = Checker { earlier_problems: problems.len(), ..Checker::new(program, function, &learned) };
        for param in &function.params {
            checker.declare(
                &param.name,
                param.ty.clone(),
                if param.is_var { Binding::VarParam } else { Binding::Param },
            );
        }
        let (value, more) = check(&mut checker);
        let found = if checker.is_stuck && passes < MOST_PASSES { checker.lessons() } else { Vec::new() };
        if found.is_empty() {
            let (body, uses) = checker.finish(value, problems);
            return (body, uses, more);
        }
        learned.extend(found);
        passes += 1;
    }
}

struct Checker<'a> {
    program: &'a Program,
    function: &'a Function,
    types: Inference,
    problems: Vec<Problem>,
    locals: Vec<Local>,
    bindings: Vec<Binding>,
    used: HashSet<LocalId>,
    /// The locals of each name, innermost last.
    names: HashMap<SmolStr, Vec<LocalId>>,
    /// The locals in scope, in the order that they came.
    in_scope: Vec<LocalId>,
    /// The function, then each closure that is open.
    frames: Vec<Frame>,
    closures: Vec<Closure>,
    writes: Vec<(u32, LocalId)>,
    escaping: Vec<Ty>,
    meets_extern_fault: bool,
    required_effects: Vec<(u32, hanki_abi::Effects)>,
    uses: Uses,
    /// How many problems the program had before this body.
    earlier_problems: usize,
    required: Vec<Required>,
    deferred: Vec<Deferred>,
    /// Something was asked of a value whose type was not yet known.
    is_stuck: bool,
    /// The types that an earlier pass found, by the offset of the binding.
    learned: &'a HashMap<u32, Ty>,
}

impl<'a> Checker<'a> {
    fn new(program: &'a Program, function: &'a Function, learned: &'a HashMap<u32, Ty>) -> Checker<'a> {
        let mut declared = function.effects.throws.clone();
        if matches!(function.role, Role::ModuleMethod(..)) {
            declared.extend([Ty::data(program.known.handle_invalid, []), program.known.fault()]);
        }
        Checker {
            program,
            function,
            types: Inference::new(program.known, function.generics.clone()),
            problems: Vec::new(),
            locals: Vec::new(),
            bindings: Vec::new(),
            used: HashSet::default(),
            names: HashMap::default(),
            in_scope: Vec::new(),
            frames: vec![Frame::new(function.result.clone(), declared, 0)],
            closures: Vec::new(),
            writes: Vec::new(),
            escaping: Vec::new(),
            meets_extern_fault: false,
            required_effects: Vec::new(),
            uses: Uses::default(),
            earlier_problems: 0,
            required: Vec::new(),
            deferred: Vec::new(),
            is_stuck: false,
            learned,
        }
    }

    fn report(&mut self, problem: Problem) {
        self.problems.push(problem);
    }

    /// Whether a further problem would not be shown, so that no time need go on its help.
    fn is_swamped(&self) -> bool {
        self.earlier_problems + self.problems.len() > MOST_SHOWN
    }

    /// Notes a constant that is read, or a function that is called.
    fn runs(&mut self, id: FunctionId) {
        if self.frames.len() == 1 {
            self.uses.runs.push(FunctionId(self.program.functions.position(id.0)));
        }
    }

    fn fail(&mut self, problem: Problem) -> Expr {
        let span = problem.span;
        self.report(problem);
        Expr::error(span)
    }

    fn fresh(&mut self) -> Ty {
        self.types.fresh(Leaning::None)
    }

    fn show(&mut self, ty: &Ty) -> String {
        let ty = self.types.for_show(ty);
        self.program.show(&ty, &self.types.generics)
    }

    fn in_library(&self) -> bool {
        self.program.is_library(self.function.module)
    }

    fn source(&self, span: Span) -> &'a str {
        &self.program.file(span.file).source.text[span.start as usize..span.end as usize]
    }

    fn read<T>(&mut self, read: impl FnOnce(&mut Reader) -> T) -> T {
        read(&mut Reader {
            program: self.program,
            module: self.function.module,
            generics: &self.function.generics,
            self_ty: self.function.self_ty.as_ref(),
            problems: &mut self.problems,
            required: &mut self.required,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Diagnostics;

    #[test]
    fn the_whole_library_checks_without_a_warning() {
        let (library, mut problems) = (&crate::resolve::library::whole_library(), Vec::new());
        check_program(library, &mut problems);
        assert!(problems.is_empty(), "{}", Diagnostics::locate(problems, &library.files));
    }
}
