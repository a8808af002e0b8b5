//! The low-level form: functions of basic blocks in SSA, over machine words.
//!
//! Every value has been split into its words, so a struct is several values and each reference is counted alone.
//! Only a `Jump` passes arguments, and the target of a `Branch` or `Switch` has no other predecessor.

pub(crate) mod builder;
pub(crate) mod flow;
pub(crate) mod prim;
mod print;
pub(crate) mod validate;

use std::cell::Cell;

use foldhash::HashMap;
use hanki_abi::trace;
use smallvec::SmallVec;
use smol_str::SmolStr;

pub(crate) use prim::{Arithmetic, Prim};

macro_rules! ids {
    ($($name:ident)*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(pub u32);

        impl $name {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}
ids!(FuncId BlockId ValueId HeapId);

/// One of [`Sites::texts`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TextId(pub u32);

/// Below this address, memory is the empty buffer's.
pub(crate) const DATA_START: u32 = 16;

#[derive(Default)]
pub(crate) struct Module {
    pub functions: Vec<Function>,
    /// By their names in the core module.
    pub exports: Vec<(String, FuncId)>,
    /// How each kind of counted block is released.
    pub heaps: Vec<Release>,
    /// Memory from [`DATA_START`].
    pub data: Vec<u8>,
    pub sites: Sites,
}

/// A function that takes a block's address, then the selector if there is one, and gives up one count.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Release {
    pub function: FuncId,
    pub selector: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Function {
    pub name: SmolStr,
    /// The first is the entry, and its parameters are the function's.
    pub blocks: Vec<Block>,
    pub values: Vec<Kind>,
    pub results: Vec<Kind>,
    pub foreign: Option<Foreign>,
    pub inlining: Inlining,
    /// It walks a value's structure, so any recursion through it keeps its frames on the heap.
    pub is_deep: bool,
    /// It has been made to do so. It is then not in SSA, and may jump anywhere.
    pub is_machine: bool,
    /// The positions of the parameters that are passed two to a word.
    pub pairs: Vec<[usize; 2]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Foreign {
    Import { module: String, name: String },
    Builtin(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Inlining {
    #[default]
    IfWorthwhile,
    Always,
    /// Never, and a block that calls it is rarely run.
    Cold,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Block {
    pub params: Vec<ValueId>,
    pub instructions: Vec<Instruction>,
    pub exit: Exit,
    /// Rarely run, as is all that it dominates.
    pub is_cold: bool,
}

pub(crate) type Operands = SmallVec<Operand, 3>;

#[derive(Debug)]
pub(crate) struct Instruction {
    pub op: Op,
    pub args: Operands,
    pub results: SmallVec<ValueId, 4>,
    pub site: Site,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Prim(Prim),
    /// Traps with that cause unless its argument is 0.
    Guard(TextId),
    /// Takes the reference that keeps the memory alive, and an address. A reference that it gives is borrowed.
    Load(Width, u32),
    /// Like `Load`, but moves a reference out.
    Take(u32),
    /// Takes an owner, an address and a value. A reference is moved in.
    Store(Width, u32),
    Copy,
    Fill,
    Call(FuncId),
    /// A reference's address, which keeps nothing alive.
    Address,
    /// Makes a reference of an address, and takes over a count.
    Adopt,
    /// Uses up a reference, and gives the same one back, owned.
    Own,
    /// Uses up a reference without releasing it.
    Forget,
    /// Only uses its argument.
    Keep,
    /// These two exist only while counts are being made explicit.
    Retain,
    Release(HeapId),
}

impl Instruction {
    pub fn new(op: Op, args: &[Operand], results: &[ValueId], site: Site) -> Instruction {
        Instruction { op, args: Operands::from(args), results: SmallVec::from(results), site }
    }

    pub fn callee(&self) -> Option<FuncId> {
        if let Op::Call(callee) = self.op { Some(callee) } else { None }
    }
}

/// A derived one would copy the operands one by one.
impl Clone for Instruction {
    fn clone(&self) -> Instruction {
        Instruction::new(self.op, &self.args, &self.results, self.site)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Exit {
    Jump(BlockId, Vec<Operand>),
    /// To the first if the condition is not 0.
    Branch(Operand, [BlockId; 2]),
    /// To the target at that position, or to the last.
    Switch(Operand, Vec<BlockId>),
    Return(Vec<Operand>),
    Trap(TextId, Site),
    #[default]
    Unreachable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operand {
    Value(ValueId),
    /// Its bits, zero-extended. As a reference, it is to a static block, which needs no counting.
    Const(Num, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Num {
    I32,
    I64,
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Num(Num),
    Ref(HeapId),
}

/// How much of a word is in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Width {
    Whole,
    U8,
    I8,
    U16,
    I16,
}

impl Kind {
    pub const I32: Kind = Kind::Num(Num::I32);
    pub const I64: Kind = Kind::Num(Num::I64);

    pub fn num(self) -> Num {
        if let Kind::Num(num) = self { num } else { Num::I32 }
    }

    pub fn is_ref(self) -> bool {
        matches!(self, Kind::Ref(_))
    }

    pub fn zero(self) -> Operand {
        Operand::Const(self.num(), 0)
    }
}

impl Num {
    pub fn bytes(self) -> u32 {
        if matches!(self, Num::I32 | Num::F32) { 4 } else { 8 }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Num::F32 | Num::F64)
    }

    /// The constant with the low bits of that number.
    pub fn of(self, value: i128) -> Operand {
        Operand::Const(self, if self.bytes() == 4 { u64::from(value as u32) } else { value as u64 })
    }
}

impl Operand {
    pub const NULL: Operand = Operand::Const(Num::I32, 0);

    pub fn u32(value: u32) -> Operand {
        Operand::Const(Num::I32, value.into())
    }

    pub fn value(self) -> Option<ValueId> {
        if let Operand::Value(value) = self { Some(value) } else { None }
    }

    pub fn constant(self) -> Option<u64> {
        if let Operand::Const(_, bits) = self { Some(bits) } else { None }
    }
}

impl Exit {
    pub fn targets(&self) -> &[BlockId] {
        match self {
            Exit::Jump(target, _) => std::slice::from_ref(target),
            Exit::Branch(_, targets) => targets,
            Exit::Switch(_, targets) => targets,
            _ => &[],
        }
    }

    pub fn targets_mut(&mut self) -> &mut [BlockId] {
        match self {
            Exit::Jump(target, _) => std::slice::from_mut(target),
            Exit::Branch(_, targets) => targets,
            Exit::Switch(_, targets) => targets,
            _ => &mut [],
        }
    }

    pub fn args(&self) -> &[Operand] {
        match self {
            Exit::Jump(_, args) | Exit::Return(args) => args,
            Exit::Branch(arg, _) | Exit::Switch(arg, _) => std::slice::from_ref(arg),
            _ => &[],
        }
    }

    pub fn args_mut(&mut self) -> &mut [Operand] {
        match self {
            Exit::Jump(_, args) | Exit::Return(args) => args,
            Exit::Branch(arg, _) | Exit::Switch(arg, _) => std::slice::from_mut(arg),
            _ => &mut [],
        }
    }

    /// Where it goes if its argument is that constant.
    pub fn target_for(&self, constant: u64) -> Option<BlockId> {
        match self {
            Exit::Branch(_, targets) => Some(targets[usize::from(constant == 0)]),
            Exit::Switch(_, targets) => Some(targets[(constant as usize).min(targets.len() - 1)]),
            _ => None,
        }
    }
}

impl Block {
    pub fn jumping(target: BlockId, args: Vec<Operand>) -> Block {
        Block { exit: Exit::Jump(target, args), ..Block::default() }
    }

    pub fn callees(&self) -> impl Iterator<Item = FuncId> {
        self.instructions.iter().filter_map(Instruction::callee)
    }

    pub fn each_operand(&self, mut visit: impl FnMut(Operand)) {
        for instruction in &self.instructions {
            instruction.args.iter().for_each(|arg| visit(*arg));
        }
        self.exit.args().iter().for_each(|arg| visit(*arg));
    }

    /// Puts what `replacement` gives in the place of each value that is used.
    pub fn replace_uses(&mut self, mut replacement: impl FnMut(ValueId) -> Operand) {
        for instruction in &mut self.instructions {
            replace(&mut instruction.args, &mut replacement);
        }
        replace(self.exit.args_mut(), replacement);
    }

    pub fn each_definition(&self, mut visit: impl FnMut(ValueId)) {
        self.params.iter().for_each(|param| visit(*param));
        for instruction in &self.instructions {
            instruction.results.iter().for_each(|result| visit(*result));
        }
    }

    pub fn rename_definitions(&mut self, mut renamed: impl FnMut(ValueId) -> ValueId) {
        self.params.iter_mut().for_each(|param| *param = renamed(*param));
        for instruction in &mut self.instructions {
            instruction.results.iter_mut().for_each(|result| *result = renamed(*result));
        }
    }
}

/// Puts what `replacement` gives in the place of each value.
pub(crate) fn replace(operands: &mut [Operand], mut replacement: impl FnMut(ValueId) -> Operand) {
    for operand in operands {
        if let Operand::Value(value) = *operand {
            *operand = replacement(value);
        }
    }
}

/// What is to be used in the place of some of a function's values.
pub(crate) struct Replacements {
    /// Empty until there is one.
    table: Vec<Cell<Option<Operand>>>,
    count: usize,
}

impl Replacements {
    pub fn new(function: &Function) -> Replacements {
        Replacements { table: Vec::new(), count: function.values.len() }
    }

    pub fn set(&mut self, value: ValueId, operand: Operand) {
        if self.table.len() <= value.index() {
            self.table.resize(self.count.max(value.index() + 1), Cell::new(None));
        }
        self.table[value.index()].set(Some(operand));
    }

    pub fn has(&self, value: ValueId) -> bool {
        self.table.get(value.index()).is_some_and(|slot| slot.get().is_some())
    }

    /// A chain of replacements is followed once, and then leads straight to its end.
    pub fn of(&self, value: ValueId) -> Operand {
        let slot = |at: Operand| self.table.get(at.value()?.index()).filter(|slot| slot.get().is_some());
        let (mut last, mut at) = (Operand::Value(value), Operand::Value(value));
        while let Some(next) = slot(last).and_then(Cell::get) {
            last = next;
        }
        while let Some(next) = slot(at).and_then(|slot| slot.replace(Some(last))) {
            at = next;
        }
        last
    }

    pub fn resolve(&self, operands: &mut [Operand]) {
        replace(operands, |value| self.of(value));
    }

    /// The instructions that gave the old values are left, with no uses.
    pub fn apply(&self, function: &mut Function) {
        if !self.table.is_empty() {
            function.blocks.iter_mut().for_each(|block| block.replace_uses(|value| self.of(value)));
        }
    }
}

impl Function {
    pub fn params(&self) -> &[ValueId] {
        &self.blocks[0].params
    }

    pub fn kind(&self, operand: Operand) -> Kind {
        match operand {
            Operand::Value(value) => self.values[value.index()],
            Operand::Const(num, _) => Kind::Num(num),
        }
    }

    pub fn is_ref(&self, value: ValueId) -> bool {
        self.values[value.index()].is_ref()
    }

    pub fn add_value(&mut self, kind: Kind) -> ValueId {
        self.values.push(kind);
        ValueId(self.values.len() as u32 - 1)
    }

    pub fn add_block(&mut self, block: Block) -> BlockId {
        self.blocks.push(block);
        BlockId(self.blocks.len() as u32 - 1)
    }

    pub fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.blocks.iter().flat_map(|block| &block.instructions)
    }

    pub fn callees(&self) -> impl Iterator<Item = FuncId> {
        self.blocks.iter().flat_map(Block::callees)
    }

    /// Numbers the values that are left from 0, so that tables of them stay small.
    pub fn renumber(&mut self) {
        let (mut renamed, mut kinds) = (vec![ValueId(0); self.values.len()], Vec::with_capacity(self.values.len()));
        // The blocks are in order, so each value is met before its uses.
        for block in &mut self.blocks {
            block.rename_definitions(|value| {
                renamed[value.index()] = ValueId(kinds.len() as u32);
                kinds.push(self.values[value.index()]);
                renamed[value.index()]
            });
            block.replace_uses(|value| Operand::Value(renamed[value.index()]));
        }
        self.values = kinds;
    }

    /// Adds a copy of another function's values and blocks, and gives its entry.
    pub fn absorb(&mut self, other: &Function) -> BlockId {
        let (first_value, first_block) = (self.values.len() as u32, self.blocks.len() as u32);
        self.values.extend(&other.values);
        for mut block in other.blocks.iter().cloned() {
            block.rename_definitions(|value| ValueId(value.0 + first_value));
            block.replace_uses(|value| Operand::Value(ValueId(value.0 + first_value)));
            block.exit.targets_mut().iter_mut().for_each(|target| target.0 += first_block);
            self.blocks.push(block);
        }
        BlockId(first_block)
    }

    /// Moves what follows an instruction to a new block, whose parameters are that instruction's results. Gives the
    /// instruction and the new block; the old block is left with no exit.
    pub fn split(&mut self, block: BlockId, position: usize) -> (Instruction, BlockId) {
        let old = &mut self.blocks[block.index()];
        let (instructions, exit) = (old.instructions.split_off(position + 1), std::mem::take(&mut old.exit));
        let instruction = old.instructions.remove(position);
        let rest = self.add_block(Block { params: instruction.results.to_vec(), instructions, exit, is_cold: false });
        (instruction, rest)
    }

    /// How often each value is used.
    pub fn use_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.values.len()];
        for block in &self.blocks {
            block.each_operand(|operand| operand.value().into_iter().for_each(|value| counts[value.index()] += 1));
        }
        counts
    }

    pub fn size(&self) -> usize {
        self.blocks.iter().map(|block| 1 + block.instructions.len()).sum()
    }
}

/// A line of the user's source; none in the library's code.
pub(crate) type Site = Option<std::num::NonZeroU32>;

/// How many of the innermost sites inlining keeps. A trace shows no more, and each inlining copies all that are kept.
const MOST_INLINED_SITES: u32 = 32;

/// The texts and sites of the trace table, each held once.
#[derive(Default)]
pub(crate) struct Sites {
    pub texts: Vec<SmolStr>,
    text_ids: HashMap<SmolStr, TextId>,
    pub list: Vec<trace::Site>,
    site_ids: HashMap<trace::Site, Site>,
}

impl Sites {
    pub fn text(&mut self, text: &str) -> TextId {
        if let Some(id) = self.text_ids.get(text) {
            return *id;
        }
        self.texts.push(text.into());
        *self.text_ids.entry(text.into()).or_insert(TextId(self.texts.len() as u32 - 1))
    }

    pub fn add(&mut self, site: trace::Site) -> Site {
        *self.site_ids.entry(site).or_insert_with(|| {
            self.list.push(site);
            std::num::NonZeroU32::new(self.list.len() as u32)
        })
    }

    /// The site of code that was at `inner`, once it is inlined into a call at `outer`.
    pub fn inlined(&mut self, inner: Site, outer: Site) -> Site {
        self.inlined_within(inner, outer, MOST_INLINED_SITES)
    }

    fn inlined_within(&mut self, inner: Site, outer: Site, most: u32) -> Site {
        let (Some(inner), Some(_), 1..) = (inner, outer, most) else { return outer.or(inner) };
        let site = self.list[inner.get() as usize - 1];
        let caller =
            self.inlined_within(site.caller.and_then(|caller| std::num::NonZeroU32::new(caller + 1)), outer, most - 1);
        self.add(trace::Site { caller: caller.map(|caller| caller.get() - 1), ..site })
    }
}
