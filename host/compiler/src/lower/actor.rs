//! The wire entries of an actor. Between messages its state waits in a static slot.

use super::Static;
use super::function::{Flow, FunctionLowerer};
use super::layout::Record;
use super::value::Spot;
use crate::ir::{Operand, Operands};
use crate::manifest::{ActorEntry, carried};
use crate::resolve::program::{DataId, FunctionId};
use crate::resolve::types::{Head, Ty};

impl FunctionLowerer<'_, '_> {
    fn state_slot(&mut self, state: &Ty) -> (Spot, Record) {
        let record = Record::new([&self.layout(state).words[..]], 0);
        let address = self.cx.address_of(Static::Global(format!("state {:?}", state.data_id())), record.size);
        ([Operand::NULL, Operand::u32(address)], record)
    }

    /// Leaves zeros in its slot.
    pub fn take_state(&mut self, state: &Ty) -> Operands {
        let (spot, record) = self.state_slot(state);
        self.take(spot, &record.cells)
    }

    /// Gives the reply.
    pub fn actor_entry(&mut self, actor: DataId, entry: ActorEntry, message: &[Operand]) -> Flow {
        let (program, ty) = (self.cx.program, Ty::data(actor, []));
        let (spot, record) = self.state_slot(&ty);
        let list = |element: Ty| Ty::data(program.known.list, [element]);
        let offsets = list(Ty::node(Head::Tuple, [Ty::U32, Ty::U32]));
        let types = std::slice::from_ref(&ty);
        let state = match entry {
            ActorEntry::Handler(id) => return self.handle(id, &ty, message),
            ActorEntry::Save => {
                let state = self.load(spot, &record.cells);
                let written = self.library("actor_state", "save", types, &state);
                return Some(self.write_message(&[list(Ty::U32)], &[written]));
            }
            ActorEntry::Start => self.library("actor_state", "start", types, message),
            ActorEntry::Restore => {
                let fields = self.read_message(&[offsets], message);
                self.library("actor_state", "restore", types, &fields[0])
            }
            ActorEntry::Migration(id) => {
                let (fields, old_ty) =
                    (self.read_message(&[offsets.clone(), offsets], message), &program.function(id).params[0].ty);
                let old = self.library("actor_state", "restore", std::slice::from_ref(old_ty), &fields[0]);
                let mut state = self.library("actor_state", "restore", types, &fields[1]);
                for (position, from) in carried(program, actor, old_ty) {
                    let (value, mut levels) = (self.field(old_ty, &old, 0, from), Vec::new());
                    self.open_field(&ty, state, (0, position), &mut levels);
                    state = self.close_levels(levels, value);
                }
                self.call_plainly(id, &[], &[old, state].concat())
            }
            ActorEntry::Discard => self.blank(&ty),
        };
        // Whatever was there is released; at first that is all zeros.
        self.take(spot, &record.cells);
        self.store(spot, &record.cells, &state);
        Some(self.write_message(&[Ty::unit()], &[Operands::new()]))
    }

    fn handle(&mut self, id: FunctionId, ty: &Ty, message: &[Operand]) -> Flow {
        let (def, (spot, record)) = (self.cx.program.function(id), self.state_slot(ty));
        let types: Vec<Ty> = def.written_params().iter().map(|param| param.ty.clone()).collect();
        let mut words: Operands = self.read_message(&types, message).into_iter().flatten().collect();
        words.extend(self.take_state(ty));
        let call = |lowerer: &mut Self| {
            let (kinds, handler) =
                (lowerer.result_kinds(id, &[]), lowerer.cx.instance(id, Vec::new(), Vec::new(), def.span()));
            let (tag, mut result) = lowerer.invoke(handler, &words, &kinds);
            // A throw is an ordinary answer: the changes before it stay.
            let state: Operands = result.drain(result.len() - record.cells.len()..).collect();
            lowerer.store(spot, &record.cells, &state);
            lowerer.propagate(tag, &result);
            Some(result)
        };
        let reply_ty = self.cx.program.reply_type(def);
        let reply = if def.effects.throws.is_empty() {
            call(self)
        } else {
            self.as_result(&reply_ty, &def.effects.throws, call, |_, _, error| error)
        }?;
        Some(self.library("handle", "message", &[reply_ty], &reply))
    }
}
