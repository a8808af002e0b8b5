//! Writes a module as Hanki source, with only the items that its programs reach.

mod expressions;

use std::collections::BTreeSet;

use crate::tree::{Function, Home, Mode, Module, Name, Op};
use crate::types::{Head, RESULT, Throws, Ty, Width, can};

/// The one export, `(which: int, small: int, large: int, text: string) -> string`. It calls a program through a
/// list, so that a module has one set of adapters and no program is inlined into another.
pub const EXPORT: &str = "run";

pub fn source(module: &Module) -> String {
    let mut printer =
        Printer { module, out: String::new(), indent: 0, receiver: None, in_closure: false, types: [].into() };
    let entries: Vec<String> = module.programs.iter().map(|program| format!("f{}", program.entry)).collect();
    printer.put(format!("pub def {EXPORT}(which: int, small: int, large: int, text: string) -> string\n"));
    printer.put(format!("  programs = [{}]\n  program = programs[which]\n", entries.join(", ")));
    printer.put("  program(small, large, text)\nend\n");
    let (of_trait, others): (Vec<usize>, Vec<usize>) =
        reached(module).into_iter().partition(|&id| is_of_trait(&module.functions[id]));
    others.into_iter().for_each(|id| printer.item(id));
    if !of_trait.is_empty() {
        printer.trait_and_implementations(&of_trait);
    }
    let mut declared = BTreeSet::from_iter(0..=RESULT);
    while let Some(&id) = printer.types.difference(&declared).next() {
        declared.insert(id);
        printer.declaration(id);
    }
    printer.out
}

/// The functions that the programs can call.
pub fn reached(module: &Module) -> BTreeSet<usize> {
    let mut found = BTreeSet::new();
    let mut waiting: Vec<usize> = module.programs.iter().map(|program| program.entry).collect();
    let mut of_trait: Vec<usize> =
        (0..module.functions.len()).filter(|&id| is_of_trait(&module.functions[id])).collect();
    let is_bounded = |bounds: &[u8]| bounds.iter().any(|bound| bound & can::MEASURE != 0);
    while let Some(id) = waiting.pop() {
        let function = &module.functions[id];
        if !found.insert(id) {
            continue;
        }
        if is_bounded(&function.signature.bounds) {
            waiting.append(&mut of_trait);
        }
        function.body.visit(&mut |expr| match expr.op {
            Op::Call(id) | Op::Function(id) => waiting.push(id),
            Op::Member(member) if is_bounded(&member.signature.bounds) => waiting.append(&mut of_trait),
            _ => {}
        });
    }
    found
}

fn is_of_trait(function: &Function) -> bool {
    matches!(function.home, Home::Implements(_) | Home::Default(_))
}

struct Printer<'a> {
    module: &'a Module,
    out: String,
    indent: usize,
    /// The local that is called `self`.
    receiver: Option<Name>,
    in_closure: bool,
    /// The declarations named so far.
    types: BTreeSet<usize>,
}

impl Printer<'_> {
    fn put(&mut self, text: impl AsRef<str>) {
        self.out.push_str(text.as_ref());
    }

    fn line(&mut self, text: impl AsRef<str>) {
        self.out.push('\n');
        self.out.extend(std::iter::repeat_n("  ", self.indent));
        self.put(text);
    }

    fn indented(&mut self, inside: impl FnOnce(&mut Self)) {
        self.indent += 1;
        inside(self);
        self.indent -= 1;
    }

    fn separated<T>(&mut self, between: &str, parts: impl IntoIterator<Item = T>, each: impl Fn(&mut Self, T)) {
        for (position, part) in parts.into_iter().enumerate() {
            self.put(if position == 0 { "" } else { between });
            each(self, part);
        }
    }

    fn enclosed<T>(&mut self, brackets: &str, parts: impl IntoIterator<Item = T>, each: impl Fn(&mut Self, T)) {
        self.put(&brackets[..1]);
        self.separated(", ", parts, each);
        self.put(&brackets[1..]);
    }

    fn name(&mut self, name: Name) {
        if self.receiver == Some(name) { self.put("self") } else { self.put(format!("v{name}")) }
    }

    fn ty(&mut self, ty: &Ty) {
        match ty.head {
            Head::Bool => self.put("bool"),
            Head::Int(Width::INT) => self.put("int"),
            Head::Int(width) => self.put(width.name()),
            Head::F32 => self.put("f32"),
            Head::F64 => self.put("float"),
            Head::Text => self.put("string"),
            Head::Bytes => self.put("bytes"),
            Head::List => self.put("List"),
            Head::Map => self.put("Map"),
            Head::Set => self.put("Set"),
            Head::Parameter(position) => self.put(["T", "U"][position]),
            Head::Declared(id) => {
                self.types.insert(id);
                self.put(&self.module.declarations[id].name);
            }
            Head::Tuple => return self.enclosed("()", &ty.args, Self::ty),
            Head::Function(throws) => {
                return self.enclosed("()", [ty], |printer, ty| printer.function_type(ty, throws, false));
            }
        }
        if !ty.args.is_empty() {
            self.enclosed("<>", &ty.args, Self::ty);
        }
    }

    fn function_type(&mut self, ty: &Ty, throws: Throws, through: bool) {
        let (parameters, result) = ty.signature();
        self.enclosed("()", parameters, Self::ty);
        self.put(" -> ");
        self.ty(result);
        self.effects(throws, through);
    }

    fn effects(&mut self, throws: Throws, through: bool) {
        if throws != 0 || through {
            let thrown = self.module.errors.iter().enumerate().filter(|(bit, _)| throws >> bit & 1 == 1);
            self.put(" ");
            self.enclosed("[]", thrown.map(Some).chain(through.then_some(None)), |printer, effect| match effect {
                Some((_, error)) => {
                    printer.put("throws ");
                    printer.ty(error);
                }
                None => printer.put(".."),
            });
        }
    }

    fn declaration(&mut self, id: usize) {
        let declaration = &self.module.declarations[id];
        self.line(if declaration.is_struct { "struct " } else { "type " });
        self.ty(&Ty::new(Head::Declared(id), Vec::from_iter((0..declaration.parameters).map(Ty::parameter))));
        self.indented(|printer| {
            for (position, default) in declaration.defaults.iter().enumerate() {
                printer.line(format!("f{position}: "));
                printer.ty(&declaration.variants[0].fields[position]);
                if let Some(default) = default {
                    printer.put(" = ");
                    printer.checked(default);
                }
            }
            for variant in declaration.variants.iter().filter(|_| !declaration.is_struct) {
                printer.line(&variant.name);
                if !variant.fields.is_empty() {
                    printer.enclosed("()", &variant.fields, Self::ty);
                }
            }
        });
        self.line("end\n");
    }

    fn item(&mut self, id: usize) {
        let function = &self.module.functions[id];
        match function.home {
            Home::Constant => {
                self.line(format!("const CONST_{id}: "));
                self.ty(&function.signature.result);
                self.put(" = ");
                self.checked(&function.body);
            }
            Home::Method => {
                self.line("impl");
                self.bounds(function);
                self.put(" ");
                self.ty(&function.signature.parameters[0].1);
                self.indented(|printer| printer.function(id));
                self.line("end");
            }
            _ => self.function(id),
        }
        self.put("\n");
    }

    fn trait_and_implementations(&mut self, ids: &[usize]) {
        let functions = &self.module.functions;
        let owner = |id: usize| &functions[id].signature.parameters[0].1;
        for group in ids.chunk_by(|&a, &b| owner(a) == owner(b)) {
            if let Home::Default(_) = functions[group[0]].home {
                self.line("trait Measure\n  def measure(self, n: int) -> int\n  def grow(var self, n: int)");
            } else {
                self.line("impl Measure for ");
                self.ty(owner(group[0]));
            }
            self.indented(|printer| group.iter().for_each(|&id| printer.function(id)));
            self.line("end\n");
        }
    }

    fn bounds(&mut self, function: &Function) {
        if !function.signature.bounds.is_empty() {
            self.enclosed("<>", function.signature.bounds.iter().enumerate(), |printer, (position, bound)| {
                printer.ty(&Ty::parameter(position));
                printer.put(if bound & can::MEASURE == 0 { "" } else { ": Measure" });
            });
        }
    }

    fn function(&mut self, id: usize) {
        let function @ Function { home, signature, names, body } = &self.module.functions[id];
        match home {
            Home::Implements(name) => self.line(format!("def {name}")),
            Home::Default(name) => self.line(format!("default def {name}")),
            _ => self.line(format!("def f{id}")),
        }
        if *home == Home::Free {
            self.bounds(function);
        } else {
            self.receiver = Some(names[0]);
        }
        self.enclosed("()", names.iter().zip(&signature.parameters), |printer, (&name, (mode, ty))| {
            printer.put(if mode.is_var() { "var " } else { "" });
            printer.name(name);
            if printer.receiver != Some(name) {
                printer.put(": ");
                if *mode == Mode::Through { printer.function_type(ty, 0, true) } else { printer.ty(ty) }
            }
        });
        if !signature.result.is_unit() {
            self.put(" -> ");
            self.ty(&signature.result);
        }
        self.effects(signature.throws, signature.parameters.iter().any(|parameter| parameter.0 == Mode::Through));
        self.body(body);
        self.line("end");
        self.receiver = None;
    }
}
