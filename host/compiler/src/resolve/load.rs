//! Reads and parses the entry file and all that it uses.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::program::{Module, ModuleId, Program, Scope};
use crate::diagnostic::{Code, Problem};
use crate::source::{File, FileId, MAX_SOURCE_BYTES, Source, Sources, Span};
use crate::syntax::{self, MAX_NESTING, ast, doctest};

pub(super) fn program(
    program: &mut Program,
    entry: Source,
    sources: &dyn Sources,
    problems: &mut Vec<Problem>,
) -> ModuleId {
    Loader { program, sources, problems, loaded: HashMap::default(), open: Vec::new(), bytes: 0 }.load(entry)
}

/// Parses the first `length` bytes.
pub(super) fn library_file(program: &mut Program, source: Source, length: usize, problems: &mut Vec<Problem>) {
    let name = module_name(&source).into();
    let file = add_file(program, source);
    let text = &program.file(file).source.text;
    let ast = Arc::new(syntax::parse_part(file, text, 0..length.min(text.len()), problems));
    program.add_module(Module { name, file, ast, is_library: true, scope: Scope::default() });
}

fn file(program: &mut Program, source: Source, problems: &mut Vec<Problem>) -> ModuleId {
    let name = module_name(&source).into();
    let file = add_file(program, source);
    // Each file has its own list, since the parser stops when its list is long.
    let mut found = Vec::new();
    let ast = Arc::new(syntax::parse(file, &program.file(file).source.text, &mut found));
    problems.append(&mut found);
    program.add_module(Module { name, file, ast, is_library: false, scope: Scope::default() })
}

fn module_name(source: &Source) -> &str {
    source.path.rsplit('/').next().unwrap_or_default().trim_end_matches(".hk")
}

/// The doctests of the entry file.
pub(super) fn doctests(
    program: &mut Program,
    sources: &dyn Sources,
    problems: &mut Vec<Problem>,
) -> Vec<Arc<ast::Function>> {
    let module = program.module(program.entry);
    let source = &program.file(module.file).source;
    let doctest::Extracted { text, blocks } = doctest::extract(&source.text, &module.ast.comments);
    let file = add_file(program, Source { path: source.path.clone(), shown_as: source.shown_as.clone(), text });
    super::required::read(program, program.entry, file, sources, problems);
    blocks.into_iter().map(|block| doctest::parse(file, &program.file(file).source.text, block, problems)).collect()
}

pub(super) fn add_file(program: &mut Program, source: Source) -> FileId {
    program.files.push(Arc::new(File::new(source)));
    FileId(program.files.len() as u32 - 1)
}

/// `lib/text.hk` for `use lib.text`.
pub(crate) fn relative_path(parts: &[ast::Name]) -> String {
    parts.iter().map(|part| part.text.as_str()).collect::<Vec<_>>().join("/") + ".hk"
}

/// Merges the program's later declarations into a module.
fn redeclare(program: &mut Program, module: ModuleId, problems: &mut Vec<Problem>) {
    let mut items = program.module(module).ast.items.clone();
    for text in program.declarations.clone() {
        let file = add_file(program, Source::new("<prompt>", text));
        super::edits::merge(&mut items, syntax::parse(file, &program.file(file).source.text, problems).items);
    }
    program.modules.get_mut(module.0).ast = Arc::new(ast::Module { items, ..ast::Module::default() });
}

struct Loader<'a> {
    program: &'a mut Program,
    sources: &'a dyn Sources,
    problems: &'a mut Vec<Problem>,
    loaded: HashMap<String, ModuleId>,
    /// The files whose `use`s are being followed.
    open: Vec<String>,
    bytes: usize,
}

impl Loader<'_> {
    fn load(&mut self, mut source: Source) -> ModuleId {
        self.bytes += source.text.len();
        let too_large = self.bytes > MAX_SOURCE_BYTES;
        if too_large {
            source.text.clear();
        }
        let path = source.path.clone();
        let id = file(self.program, source, self.problems);
        if self.loaded.is_empty() && !self.program.declarations.is_empty() {
            redeclare(self.program, id, self.problems);
        }
        self.loaded.insert(path.clone(), id);
        let module = self.program.modules.get_mut(id.0);
        if too_large {
            module.ast = Arc::new(ast::Module { is_cut: true, ..ast::Module::default() });
            let message = format!("the program has more than {} MiB of source", MAX_SOURCE_BYTES >> 20);
            self.problems.push(Problem::new(Code::TooLarge, Span { file: module.file, ..Span::default() }, message));
        }
        let ast = module.ast.clone();
        self.open.push(path);
        let mut names = HashSet::default();
        for item in &ast.items {
            let ast::Item::Use(parts) = item else { continue };
            let Some(name) = parts.last() else { continue };
            if !names.insert(&name.text) {
                self.problems.push(Problem::new(Code::Duplicate, name.span, format!("`{}` is used twice", name.text)));
                continue;
            }
            let used = if self.bytes > MAX_SOURCE_BYTES { None } else { self.follow(parts) };
            self.program.modules.get_mut(id.0).scope.modules.insert(name.text.clone(), used);
        }
        self.open.pop();
        id
    }

    fn follow(&mut self, parts: &[ast::Name]) -> Option<ModuleId> {
        let span = parts[0].span.to(parts[parts.len() - 1].span);
        let relative = relative_path(parts);
        let problem = match self.sources.read(self.open.last()?, &relative) {
            Ok(source) => match (self.open.iter().position(|open| *open == source.path), self.loaded.get(&source.path))
            {
                (Some(first), _) => {
                    let cycle = format!("{} uses {}", self.open[first..].join(" uses "), source.path);
                    Problem::new(Code::Cycle, span, format!("these files form a cycle: {cycle}"))
                        .help("move what they share into a file of its own")
                }
                (None, Some(loaded)) => return Some(*loaded),
                (None, None) if self.open.len() <= MAX_NESTING as usize => return Some(self.load(source)),
                _ => Problem::new(Code::TooLarge, span, format!("files use each other more than {MAX_NESTING} deep")),
            },
            Err(error) => {
                let name = &parts[parts.len() - 1].text;
                let standard = self.program.global().modules.get(name).copied().flatten();
                let problem = Problem::new(Code::CannotUse, span, format!("cannot use {relative}: {error}"));
                if standard.is_some_and(|module| self.program.has_public_functions(module)) {
                    self.problems.push(problem.help(format!("`{name}` is always in scope: remove this line")));
                    return standard;
                }
                problem
            }
        };
        self.problems.push(problem);
        None
    }
}
