//! Appends code to a function, folding constants as it goes.

use super::{Block, BlockId, Exit, Function, Instruction, Kind, Op, Operand, Operands, Prim, Site, TextId, Width};

#[derive(Default)]
pub(crate) struct Builder {
    pub function: Function,
    pub current: BlockId,
    /// Of what is added next.
    pub site: Site,
    /// How much has been added since this was last taken.
    pub work: usize,
}

impl Builder {
    /// A function that takes these parameters.
    pub fn new(params: impl IntoIterator<Item = Kind>) -> Builder {
        let mut builder = Builder::default();
        builder.block(params);
        builder
    }

    pub fn block(&mut self, params: impl IntoIterator<Item = Kind>) -> BlockId {
        let params: Vec<_> = params.into_iter().map(|kind| self.function.add_value(kind)).collect();
        self.work += 1 + params.len();
        self.function.add_block(Block { params, ..Block::default() })
    }

    /// Goes on in that block, and gives its parameters.
    pub fn enter(&mut self, block: BlockId) -> Operands {
        self.current = block;
        self.function.blocks[block.index()].params.iter().copied().map(Operand::Value).collect()
    }

    pub fn mark_cold(&mut self) {
        self.function.blocks[self.current.index()].is_cold = true;
    }

    pub fn exit(&mut self, exit: Exit) {
        self.work += exit.args().len() / 4;
        self.function.blocks[self.current.index()].exit = exit;
    }

    pub fn jump(&mut self, target: BlockId, args: &[Operand]) {
        self.exit(Exit::Jump(target, args.to_vec()));
    }

    /// Goes on where the condition holds, and gives the block for where it does not.
    pub fn branch(&mut self, condition: Operand) -> BlockId {
        let targets = [self.block([]), self.block([])];
        self.exit(Exit::Branch(condition, targets));
        self.current = targets[0];
        targets[1]
    }

    /// Gives a block for each of `count` cases. The last takes any larger value too.
    pub fn switch(&mut self, value: Operand, count: usize) -> Vec<BlockId> {
        let targets: Vec<BlockId> = (0..count).map(|_| self.block([])).collect();
        self.exit(match targets[..] {
            [] => Exit::Unreachable,
            [only] => Exit::Jump(only, Vec::new()),
            [zero, other] => Exit::Branch(value, [other, zero]),
            _ => Exit::Switch(value, targets.clone()),
        });
        targets
    }

    /// Runs `body` for each `u32` below `count`, with values carried from round to round.
    pub fn repeat<T>(
        owner: &mut T,
        builder: fn(&mut T) -> &mut Builder,
        count: Operand,
        carried: &[Operand],
        body: impl FnOnce(&mut T, Operand, &[Operand]) -> Operands,
    ) -> Operands {
        let code = builder(owner);
        let kinds: Vec<Kind> = carried.iter().map(|value| code.function.kind(*value)).collect();
        let header = code.block(std::iter::once(Kind::I32).chain(kinds));
        code.jump(header, &[&[Operand::u32(0)], carried].concat());
        let params = code.enter(header);
        let more = code.prim(Prim::LtU, &[params[0], count]);
        let done = code.branch(more);
        let mut next = body(owner, params[0], &params[1..]);
        let code = builder(owner);
        next.insert(0, code.prim(Prim::Add, &[params[0], Operand::u32(1)]));
        code.jump(header, &next);
        code.enter(done);
        params[1..].into()
    }

    pub fn push(&mut self, op: Op, args: &[Operand], results: &[Kind]) -> Operands {
        let mut instruction = Instruction::new(op, args, &[], self.site);
        let mut operands = Operands::new();
        for kind in results {
            let value = self.function.add_value(*kind);
            instruction.results.push(value);
            operands.push(Operand::Value(value));
        }
        self.work += 1 + (args.len() + results.len()) / 4;
        self.function.blocks[self.current.index()].instructions.push(instruction);
        operands
    }

    pub fn prim(&mut self, prim: Prim, args: &[Operand]) -> Operand {
        let mut args = Operands::from(args);
        args.iter_mut().for_each(|arg| *arg = self.address(*arg));
        let num = self.function.kind(args[0]).num();
        prim.fold(num, &mut args).unwrap_or_else(|| self.push(Op::Prim(prim), &args, &[Kind::Num(prim.result(num))])[0])
    }

    pub fn not(&mut self, condition: Operand) -> Operand {
        self.prim(Prim::Eq, &[condition, Operand::u32(0)])
    }

    /// A reference's address. Anything else is itself.
    pub fn address(&mut self, operand: Operand) -> Operand {
        if self.function.kind(operand).is_ref() { self.push(Op::Address, &[operand], &[Kind::I32])[0] } else { operand }
    }

    pub fn guard(&mut self, failed: Operand, cause: TextId) {
        if failed.constant() != Some(0) {
            self.push(Op::Guard(cause), &[failed], &[]);
        }
    }

    /// Applies `Forget` or `Keep` to the references among these.
    pub fn each_ref(&mut self, op: Op, operands: &[Operand]) {
        for operand in operands {
            if self.function.kind(*operand).is_ref() {
                self.push(op, &[*operand], &[]);
            }
        }
    }

    /// Reads a word of memory that nothing counted owns.
    pub fn peek(&mut self, address: Operand, offset: u32) -> Operand {
        self.push(Op::Load(Width::Whole, offset), &[Operand::NULL, address], &[Kind::I32])[0]
    }

    pub fn poke(&mut self, address: Operand, offset: u32, value: Operand) {
        self.push(Op::Store(Width::Whole, offset), &[Operand::NULL, address, value], &[]);
    }

    pub fn finish(mut self) -> Function {
        // A self tail call jumps to the entry, which must have no predecessor.
        if self.function.blocks.iter().any(|block| matches!(block.exit, Exit::Jump(BlockId(0), _))) {
            let kinds: Vec<Kind> =
                self.function.params().iter().map(|param| self.function.values[param.index()]).collect();
            let header = self.block(kinds);
            let params = self.enter(header);
            self.jump(BlockId(0), &params);
            self.function.blocks.swap(0, header.index());
            for target in self.function.blocks.iter_mut().flat_map(|block| block.exit.targets_mut()) {
                if *target == BlockId(0) {
                    *target = header;
                }
            }
        }
        self.function
    }
}
