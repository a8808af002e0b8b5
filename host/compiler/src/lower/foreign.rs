//! Functions whose code is elsewhere: builtins, imports, and the methods of modules and externs.

use hanki_abi::{Signature, wit};

use super::canonical::{Cursor, Holding, MOST_FLAT_PARAMS, MOST_FLAT_RESULTS, present, record_extent};
use super::function::{Flow, FunctionLowerer};
use super::{Lowerer, Static};
use crate::ir::{Foreign, FuncId, Kind, Op, Operand, Operands};
use crate::resolve::program::{Function, FunctionId, Role, TraitId};
use crate::resolve::types::Ty;
use crate::source::Span;

/// How the component model's standard naming marks a core import or export.
pub(crate) const PREFIX: &str = "cm32p2";
/// The version of `wit/`, as that naming writes it.
pub(super) const VERSION: &str = "@1";

impl Lowerer<'_> {
    pub(super) fn is_extern(&self, id: FunctionId) -> bool {
        matches!(self.program.function(id).role, Role::ExternMethod(..))
    }

    fn foreign(&mut self, foreign: Foreign, signature: (&[Kind], &[Kind]), origin: Span) -> FuncId {
        let key = match &foreign {
            Foreign::Import { module, name } => (module.clone(), name.clone()),
            Foreign::Builtin(name) => (String::new(), name.clone()),
        };
        if let Some(id) = self.imports.get(&key) {
            return *id;
        }
        let id = self.glue(&key.1, signature, origin, |_, _| None);
        self.module.functions[id.index()].foreign = Some(foreign);
        *self.imports.entry(key).or_insert(id)
    }
}

impl FunctionLowerer<'_, '_> {
    pub fn foreign_body(&mut self, def: &Function, values: &[Operands]) -> Flow {
        if let Some(name) = def.ast.head.argument("builtin") {
            // A string is passed without its owner.
            let args: Vec<Operand> =
                values.iter().flat_map(|words| &words[usize::from(words.len() == 3)..]).copied().collect();
            let (params, results): (Vec<Kind>, _) =
                (args.iter().map(|arg| self.code.function.kind(*arg)).collect(), self.result.clone());
            let builtin = self.cx.foreign(Foreign::Builtin(name.into()), (&params, &results), self.origin);
            let results = self.code.push(Op::Call(builtin), &args, &results);
            values.iter().for_each(|words| self.code.each_ref(Op::Keep, words));
            self.code.function.inlining = crate::ir::Inlining::Always;
            return (def.result != Ty::Never).then_some(results);
        }
        let [interface, name] = &def.ast.head.attribute("import")?.arguments[..] else { return None };
        // Calls of closures are not told apart by their effects, so one that can never run may seem to be reached.
        if interface.starts_with("hanki:sys/") && !def.effects.named.without(self.cx.effects).is_empty() {
            return self.trap("an effect that nothing declares");
        } else if self.is_for_wasi() && interface.starts_with("hanki:") {
            return self.wasi_import(interface, name, values);
        }
        let signature = self.cx.program.signature(self.context.as_ref()?.function, &mut |_, _| None).ok()?;
        self.import(def, interface, Signature { name: name.clone(), ..signature }, values)
    }

    /// Calls a typed import. `interface` is `hanki:sys/fs`, or an extern's name.
    fn import(&mut self, def: &Function, interface: &str, signature: Signature, values: &[Operands]) -> Flow {
        let program = self.cx.program;
        let (types, reply): (Vec<Ty>, _) =
            (def.params.iter().map(|param| param.ty.clone()).collect(), self.cx.program.reply_type(def));
        let replies: Vec<Ty> = present(&reply).into_iter().collect();
        let (params, results) = (record_extent(program, &types), record_extent(program, &replies));
        let area = |lowerer: &mut Self, what: &str, size| {
            Operand::u32(lowerer.cx.address_of(Static::Global(format!("{what} {size}")), size))
        };
        let mut holding = Holding { outlives: false, holds: false };
        let spilled = (params.flat.len() > MOST_FLAT_PARAMS).then(|| area(self, "arguments", params.size));
        let mut cursor = spilled.map_or_else(|| Cursor::flat(&params.flat), |address| Cursor::Memory(address, 0));
        self.lower_all(&types, values, &mut cursor, &mut holding);
        let returned = (results.flat.len() > MOST_FLAT_RESULTS).then(|| area(self, "reply", results.size));
        let args: Vec<Operand> = cursor.written().into_iter().chain(spilled).chain(returned).collect();
        let param_kinds: Vec<Kind> = args.iter().map(|arg| self.code.function.kind(*arg)).collect();
        let result_kinds: Vec<Kind> =
            results.flat.iter().filter(|_| returned.is_none()).copied().map(Kind::Num).collect();

        let version = if interface.contains(':') { VERSION } else { "" };
        let (module, name) = match self.is_for_wasi() {
            true => (interface.to_owned(), signature.name.clone()),
            false => (format!("{PREFIX}|{interface}{version}"), wit::name(&signature.name)),
        };
        if !self.is_for_wasi() && !self.cx.imports.contains_key(&(module.clone(), name.clone())) {
            self.cx.world.import(interface, &signature);
        }
        let import = self.cx.foreign(Foreign::Import { module, name }, (&param_kinds, &result_kinds), self.origin);
        let flat = self.code.push(Op::Call(import), &args, &result_kinds);
        values.iter().for_each(|words| self.code.each_ref(Op::Keep, words));
        if holding.holds {
            self.library("canonical", "let_go", &[], &[]);
        }
        self.cx.needs_allocator |= returned.is_some();
        let mut cursor = returned.map_or(Cursor::Flat(results.flat, flat, 0), |address| Cursor::Memory(address, 0));
        let words = self.lift_all(&replies, &mut cursor).pop().unwrap_or_default();
        self.open_reply(def, words)
    }

    /// Gives the result in a reply, or throws its error.
    fn open_reply(&mut self, def: &Function, words: Operands) -> Flow {
        let Some(error) = def.effects.throws.first() else { return (def.result != Ty::Never).then_some(words) };
        Some(self.result_or_throw(&self.cx.program.reply_type(def), error, &words))
    }

    /// `ty` is a `Result` with that error.
    pub fn result_or_throw(&mut self, ty: &Ty, error: &Ty, words: &[Operand]) -> Operands {
        let fine = self.code.branch(words[0]);
        let thrown = self.field(ty, words, 1, 0);
        self.throw::<()>(error, &thrown);
        self.code.enter(fine);
        self.field(ty, words, 0, 0)
    }

    pub fn write_message(&mut self, types: &[Ty], values: &[Operands]) -> Operands {
        let message = if types.is_empty() { self.text("") } else { self.library("wire", "new_message", &[], &[]) };
        types.iter().zip(values).fold(message, |message, (ty, value)| {
            self.library("wire", "write", std::slice::from_ref(ty), &[&value[..], &message].concat())
        })
    }

    pub fn read_message(&mut self, types: &[Ty], message: &[Operand]) -> Vec<Operands> {
        let mut at = Operand::u32(0);
        let read = |ty: &Ty| {
            let mut words = self.library("wire", "read", std::slice::from_ref(ty), &[message, &[at]].concat());
            at = words.pop().unwrap_or(at);
            words
        };
        types.iter().map(read).collect()
    }

    fn read_reply(&mut self, def: &Function, reply: &[Operand]) -> Flow {
        let words = self.read_message(&[self.cx.program.reply_type(def)], reply).pop()?;
        self.open_reply(def, words)
    }

    /// Calls the module, or runs the default if it left the method out.
    pub fn module_method(&mut self, def: &Function, values: &[Operands]) -> Flow {
        let Role::ModuleMethod(_, position) = def.role else { return None };
        // The caller's line says more than the trait's.
        self.forget_line();
        let types: Vec<Ty> = def.params[1..].iter().map(|param| param.ty.clone()).collect();
        let message = self.write_message(&types, &values[1..]);
        let reply =
            self.library("module", "call", &[], &[&[values[0][0], Operand::u32(position)], &message[..]].concat());
        let left_out = self.code.branch(reply[0]);
        if let Some(result) = self.read_reply(def, &reply[1..]) {
            self.give(&result);
        }
        self.code.enter(left_out);
        if def.ast.body.is_some() { self.tail(&self.body.value) } else { None }
    }

    pub fn extern_method(&mut self, def: &Function, of: TraitId, position: u32, values: &[Operands]) -> Flow {
        let program = self.cx.program;
        self.forget_line();
        if !self.cx.has_wired_externs {
            let signature = program.signature(self.context.as_ref()?.function, &mut |_, _| None).ok()?;
            return self.import(def, &wit::name(&program.trait_def(of).ast.name.text), signature, values);
        }
        let types: Vec<Ty> = def.params.iter().map(|param| param.ty.clone()).collect();
        let which = [self.cx.externs.iter().position(|other| *other == of)? as u32, position].map(Operand::u32);
        let message = self.write_message(&types, values);
        let reply = self.library("module", "call_extern", &[], &[&which, &message[..]].concat());
        self.read_reply(def, &reply)
    }
}
