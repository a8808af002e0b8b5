//! The standard library, made once in a process. A plugin needs few of its functions, so each is parsed and resolved when
//! it is first asked for. `build.rs` has taken them out of their files.

use std::sync::{Arc, OnceLock};

use super::declare::{self, Declarer};
use super::load;
use super::program::{Function, FunctionId, ImplId, Item, Layered, Method, ModuleId, Program, Role, TypeKey};
use super::signature::Owner;
use super::written::Reader;
use crate::diagnostic::{Diagnostics, Problem};
use crate::source::{Source, Span};
use crate::syntax::{self, ast};

struct File {
    path: &'static str,
    /// As it was written.
    whole: &'static str,
    /// With no comments: first its outline, and then each function that was taken out of that.
    text: &'static str,
    outline: usize,
    /// The name of each, whether it is `pub`, where its `impl` starts if it has one, and where it starts and ends itself.
    functions: &'static [(&'static str, bool, Option<u32>, u32, u32)],
}

const FILES: &[File] = include!(concat!(env!("OUT_DIR"), "/stdlib.rs"));

/// A function that may not have been read yet. These have the first numbers.
pub(super) struct Deferred {
    pub module: ModuleId,
    pub is_public: bool,
    role: Role,
    span: Span,
    function: OnceLock<Box<Function>>,
}

pub(crate) fn library() -> &'static Program {
    static PROGRAM: OnceLock<Program> = OnceLock::new();
    PROGRAM.get_or_init(|| {
        let first = FILES.iter().map(|file| file.functions.len() as u32).sum();
        let program = Program { functions: Layered { first, ..Layered::default() }, ..Program::default() };
        made(program, |file| (file.text, file.outline))
    })
}

/// With its comments, and with every function read and held against its trait.
pub(crate) fn whole_library() -> Program {
    made(Program::default(), |file| (file.whole, file.whole.len()))
}

fn made(mut program: Program, text: impl Fn(&File) -> (&str, usize)) -> Program {
    let mut problems = Vec::new();
    for file in FILES {
        let (text, length) = text(file);
        load::library_file(&mut program, Source::new(format!("<library>/{}", file.path), text), length, &mut problems);
    }
    declare::declare(&mut program, Vec::<Arc<_>>::new(), &mut problems);
    assert_sound(&program, problems);
    program
}

pub(crate) fn assert_sound(library: &Program, mut problems: Vec<Problem>) {
    problems.retain(Problem::is_error);
    assert!(problems.is_empty(), "the standard library has errors:\n{}", Diagnostics::locate(problems, &library.files));
}

impl Declarer<'_> {
    pub fn defers(&self) -> bool {
        self.in_library() && self.program.functions.first > 0
    }

    /// Numbers the functions that were taken out of that `impl`, or out of the file itself.
    fn defer(&mut self, role: Role, written_at: Option<u32>, mut file: impl FnMut(&mut Self, ast::Name, FunctionId)) {
        let (module, functions) =
            (self.module, if self.defers() { FILES[self.module.0 as usize].functions } else { &[] });
        for &(name, is_public, _, start, end) in functions.iter().filter(|function| function.2 == written_at) {
            let span = Span { file: self.program.module(module).file, start, end };
            self.program.deferred.push(Deferred { module, is_public, role, span, function: OnceLock::new() });
            file(
                self,
                ast::Name { text: smol_str::SmolStr::new_static(name), span },
                FunctionId(self.program.deferred.len() as u32 - 1),
            );
        }
    }

    pub fn deferred_functions(&mut self) {
        self.defer(Role::Free, None, |declarer, name, id| declarer.name(&name, Item::Function(id)));
    }

    pub fn deferred_methods(&mut self, ast: &ast::Impl, id: ImplId, key: TypeKey) {
        let text = &self.program.file(ast.target.span.file).source.text[..ast.target.span.start as usize];
        let line = self.defers().then(|| text.rfind('\n').map_or(0, |at| at as u32 + 1));
        self.defer(Role::Method(id), line, |declarer, name, function| {
            if ast.of_trait.is_none() {
                declarer.file_method(key, &name, Method { through: Some(id), function });
            }
            declarer.program.impls.get_mut(id.0).methods.insert(name.text, function);
        });
    }
}

impl Program {
    pub(super) fn deferred(&self, id: FunctionId) -> Option<&Deferred> {
        self.library().deferred.get(self.functions.position(id.0) as usize)
    }

    pub(super) fn deferred_function<'a>(&self, deferred: &'a Deferred) -> &'a Function {
        let (library, Deferred { module, role, span, function, .. }) = (self.library(), deferred);
        function.get_or_init(|| {
            let (mut problems, range) = (Vec::new(), span.start as usize..span.end as usize);
            let parsed = syntax::parse_part(span.file, &library.file(span.file).source.text, range, &mut problems);
            let [ast::Item::Function(ast)] = &parsed.items[..] else {
                panic!("the library has no function at {span:?}")
            };
            let of = if let Role::Method(id) = role { Some(library.impl_def(*id)) } else { None };
            let owner = of.map(|of| Owner { generics: of.generics.clone(), self_ty: Some(of.target.clone()) });
            let (module, required) = (*module, &mut Vec::new());
            let mut reader =
                Reader { program: library, module, generics: &[], self_ty: None, problems: &mut problems, required };
            let function = reader.function(ast, *role, owner.unwrap_or_default());
            assert_sound(library, problems);
            Box::new(function)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deferred_functions_are_those_of_the_whole_library() {
        let described = |library: &Program| {
            let describe = |id| {
                let def = library.function(FunctionId(id));
                let types = def.params.iter().map(|param| &param.ty).chain([&def.result]);
                let types: Vec<String> = types.map(|ty| library.show(ty, &def.generics)).collect();
                let attributes: Vec<_> =
                    def.ast.head.attributes.iter().map(|it| (&it.name.text, &it.arguments)).collect();
                let has_body = crate::check::body(library, FunctionId(id)).is_some();
                format!(
                    "{:?} {:?} {} {types:?} {attributes:?} {} {has_body}",
                    def.module,
                    def.role,
                    def.name(),
                    def.ast.head.public
                )
            };
            let mut all: Vec<String> = (0..library.functions.len()).map(describe).collect();
            all.sort();
            all
        };
        assert!(library().deferred.len() > 500);
        assert_eq!(described(library()), described(&whole_library()));
    }
}
