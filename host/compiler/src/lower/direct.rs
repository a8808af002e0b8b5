//! `hanki:plugin/direct-calls`: the ways in for a host that compiles for itself, and so can reach the guest's memory.

use hanki_abi::direct::{MOST_WORDS, WORD, inbox};

use super::canonical::{Cursor, Holding, present};
use super::function::{Flow, FunctionLowerer};
use super::layout::Word;
use super::{Lowerer, Static};
use crate::emit::DIRECT;
use crate::ir::{FuncId, Kind, Num, Op, Operand, Operands};
use crate::resolve::program::{FunctionId, Program};
use crate::resolve::types::Ty;
use crate::source::Span;

const WHOLE_WORD: Ty = Ty::Int(hanki_abi::Integer::U64);

/// Whether each of its arguments, and its reply, is one word.
pub(super) fn is_direct(program: &Program, id: FunctionId) -> bool {
    let (def, is_word) = (program.function(id), |ty: &Ty| Word::of_scalar(ty).is_some() || is_text(program, ty));
    def.params.len() <= MOST_WORDS
        && def.params.iter().all(|param| is_word(&param.ty))
        && present(&program.reply_type(def)).is_none_or(|reply| is_word(&reply))
}

fn is_text(program: &Program, ty: &Ty) -> bool {
    ty.is(program.known.string) || ty.is(program.known.bytes)
}

impl Lowerer<'_> {
    /// Comes before any other static, since the host takes its address for granted.
    pub(super) fn place_inbox(&mut self) {
        let inbox = inbox(!self.program.actors.is_empty());
        assert_eq!(self.address_of(Static::Global("inbox".into()), inbox.end - inbox.start), inbox.start);
    }

    /// `entries` each take a message and give one. `typed` are the functions that the manifest gives a typed export.
    pub(super) fn direct_doors(&mut self, entries: &[FuncId], typed: &[FunctionId], origin: Span) {
        let program = self.program;
        if !entries.is_empty() {
            self.direct_door("call", (&[Kind::I32, Kind::I64], Kind::I64), origin, |lowerer, params| {
                lowerer.library("canonical", "let_go", &[], &[]);
                let message = lowerer.lent(params[1]);
                let reply = lowerer.dispatch(entries, params[0], &message)?;
                Some(lowerer.library("canonical", "handed", &[], &reply))
            });
        }
        let direct = || typed.iter().filter(|id| is_direct(program, **id));
        if direct().next().is_some() {
            let mut function_of = |&id: &FunctionId| {
                let (signature, span) = ((&[][..], &[Kind::I64][..]), program.function(id).span());
                is_direct(program, id)
                    .then(|| self.glue("export", signature, span, |lowerer, _| lowerer.typed_body(id)))
            };
            let functions: Vec<Option<FuncId>> = typed.iter().map(&mut function_of).collect();
            self.direct_door("call-typed", (&[Kind::I32], Kind::I64), origin, |lowerer, params| {
                let done = lowerer.join_with(&[], [Kind::I64]);
                lowerer.cases(params[0], functions.len() as u32 + 1, done, |lowerer, export| {
                    match functions.get(export as usize) {
                        Some(Some(function)) => Some(lowerer.code.push(Op::Call(*function), &[], &[Kind::I64])),
                        _ => lowerer.trap("no such entry"),
                    }
                })
            });
        }
        let takes_text = |id: &FunctionId| program.function(*id).params.iter().any(|param| is_text(program, &param.ty));
        if !entries.is_empty() || direct().any(takes_text) {
            self.direct_door("allocate", (&[Kind::I32], Kind::I32), origin, |lowerer, size| {
                Some(lowerer.library("canonical", "allocate", &[], size))
            });
        }
    }

    fn direct_door(
        &mut self,
        name: &str,
        (params, result): (&[Kind], Kind),
        origin: Span,
        body: impl FnOnce(&mut FunctionLowerer, &[Operand]) -> Flow,
    ) {
        let function = self.glue("export", (params, &[result]), origin, |lowerer, params| body(lowerer, params));
        self.module.exports.push((format!("{DIRECT}{name}"), function));
    }
}

impl FunctionLowerer<'_, '_> {
    /// The string or the bytes that a word stands for.
    fn lent(&mut self, word: Operand) -> Operands {
        let end = inbox(!self.cx.program.actors.is_empty()).end;
        self.library("canonical", "lent", &[], &[word, Operand::u32(end)])
    }

    fn typed_body(&mut self, id: FunctionId) -> Flow {
        let program = self.cx.program;
        let (def, start) = (program.function(id), inbox(!program.actors.is_empty()).start);
        let reply_type = present(&program.reply_type(def));
        let gives_text = reply_type.as_ref().is_some_and(|ty| is_text(program, ty));
        if gives_text {
            self.library("canonical", "let_go", &[], &[]);
        }
        self.catch_up(false);
        let mut values = Vec::new();
        for (param, position) in def.params.iter().zip(0..) {
            let mut cursor = Cursor::Memory(Operand::u32(start), position * WORD);
            if is_text(program, &param.ty) {
                let word = self.lift_all(&[WHOLE_WORD], &mut cursor)[0][0];
                values.push(self.lent(word));
            } else {
                values.extend(self.lift_all(std::slice::from_ref(&param.ty), &mut cursor));
            }
        }
        let reply = self.reply_of(id, &[], &values)?;
        match reply_type {
            None => Some(Operands::from([Num::I64.of(0)])),
            Some(_) if gives_text => Some(self.library("canonical", "handed", &[], &reply)),
            Some(ty) => {
                let mut cursor = Cursor::flat(&[Num::I64]);
                self.lower_all(&[ty], &[reply], &mut cursor, &mut Holding { outlives: true, holds: false });
                Some(cursor.written())
            }
        }
    }
}
