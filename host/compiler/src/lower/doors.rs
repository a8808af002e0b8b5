//! The ways into a component: typed exports, wire entries, and what its host needs besides.

use hanki_abi::{self as abi, Manifest, Shape, Signature, wit};

use super::canonical::{Cursor, Holding, MOST_FLAT_PARAMS, MOST_FLAT_RESULTS, present, record_extent};
use super::direct::is_direct;
use super::foreign::{PREFIX, VERSION};
use super::function::{Flow, FunctionLowerer};
use super::intrinsic::SEED;
use super::value::Words;
use super::{Lowered, Lowerer, Static};
use crate::diagnostic::{Code, Problem};
use crate::ir::{FuncId, Kind, Op, Operand, Operands, Width};
use crate::manifest::{ActorEntry, Entry, Outline};
use crate::resolve::program::{FunctionId, Program, Role};
use crate::resolve::types::Ty;
use crate::source::Span;
use crate::{BuildOptions, Purpose, Target};

/// `wit-component` goes through all of them for each.
const MOST_TYPED_EXPORTS: usize = 10_000;

/// Lowers every function that needs no type argument, for the errors that this finds.
pub(crate) fn verify(program: &Program) -> Result<(), Problem> {
    let options = BuildOptions::default();
    let mut cx = Lowerer::new(program, &options);
    for id in program.functions.own_ids().map(FunctionId) {
        let def = program.function(id);
        if def.generics.is_empty() && !def.effects.passes {
            cx.instance(id, Vec::new(), Vec::new(), def.span());
            cx.run();
        }
    }
    cx.finish().map(drop)
}

pub(crate) fn lower(
    program: &Program,
    purpose: Purpose,
    options: &BuildOptions,
    passes: crate::Passes,
) -> Result<(Lowered, Manifest), Problem> {
    if options.target == Target::Wasi {
        return super::wasi::lower(program, options);
    }
    let Outline { mut manifest, entries, typed, has_effects, .. } =
        Outline::of(program, purpose, &options.target, options.hackable);
    let mut cx = Lowerer::new(program, options);
    cx.moves = passes.has(crate::Pass::Move).then(Default::default);
    let is_portable = matches!(options.target, Target::Portable | Target::Stored);
    let mut bodies = program.functions.own_ids().filter_map(|id| program.function(FunctionId(id)).body.get());
    cx.has_wired_externs = !is_portable || bodies.any(|body| body.meets_extern_fault);
    cx.has_host = options.target != Target::Portable || has_effects || cx.hooks.is_some();
    if !matches!(options.target, Target::Probe | Target::Replacements) {
        cx.effects = manifest.effects();
    }
    if let Some((extra, _)) = typed.get(MOST_TYPED_EXPORTS).filter(|_| is_portable) {
        let message = format!("a built module has at most {MOST_TYPED_EXPORTS} `pub` functions");
        return Err(Problem::new(Code::TooLarge, program.function(*extra).span(), message)
            .help("make some private, or split it"));
    }
    if !is_portable {
        cx.place_inbox();
    }
    for &(id, position) in typed.iter().filter(|(id, _)| is_portable || !is_direct(program, *id)) {
        cx.typed_export(id, &manifest.exports[position].signature);
    }
    let origin = Span { file: program.module(program.entry).file, ..Span::default() };
    let entries: Vec<FuncId> = entries.iter().map(|entry| cx.entry_function(entry)).collect();
    if !is_portable {
        cx.direct_doors(&entries, &Vec::from_iter(typed.iter().map(|(id, _)| *id)), origin);
    } else if !entries.is_empty() {
        cx.wire_door(&entries, origin);
    }
    cx.run();
    cx.support(origin);
    cx.world
        .check()
        .map_err(|error| Problem::new(Code::NotPortable, origin, format!("this module has no WIT world: {error}")))?;
    if let (Some(picture), Some(hooks)) = (&mut manifest.hackable, &cx.hooks) {
        picture.hooks = hooks.iter().filter_map(|id| program.binding_of(*id)).collect();
    }
    Ok((cx.finish()?, manifest))
}

fn signature(name: &str, params: &[(&str, Shape)], result: Shape) -> Signature {
    let params = params.iter().map(|(name, shape)| abi::Param { name: (*name).into(), shape: shape.clone() }).collect();
    Signature { name: name.into(), params, result, throws: None, effects: abi::Effects::NONE }
}

impl Lowerer<'_> {
    fn export_from(&mut self, interface: &str, signature: &Signature, function: FuncId) {
        self.world.export_from(interface, signature);
        self.module.exports.push((format!("{PREFIX}|{interface}{VERSION}|{}", signature.name), function));
    }

    fn typed_export(&mut self, id: FunctionId, signature: &Signature) {
        let (def, name) = (self.program.function(id), wit::name(&signature.name));
        let types: Vec<Ty> = def.params.iter().map(|param| param.ty.clone()).collect();
        let function = self.lifted(&types, present(&self.program.reply_type(def)), def.span(), |lowerer, values| {
            lowerer.catch_up(false);
            lowerer.reply_of(id, &[], &values)
        });
        self.world.export(signature);
        self.module.exports.push((format!("{PREFIX}||{name}"), function));
    }

    /// A function with the canonical ABI's signature for these types.
    fn lifted(
        &mut self,
        types: &[Ty],
        reply: Option<Ty>,
        origin: Span,
        call: impl FnOnce(&mut FunctionLowerer, Vec<Operands>) -> Flow,
    ) -> FuncId {
        let replies: Vec<Ty> = reply.into_iter().collect();
        let (params, results) = (record_extent(self.program, types), record_extent(self.program, &replies));
        let (is_spilled, is_returned) = (params.flat.len() > MOST_FLAT_PARAMS, results.flat.len() > MOST_FLAT_RESULTS);
        let kinds = |flat: &[_], in_memory| {
            if in_memory { vec![Kind::I32] } else { flat.iter().copied().map(Kind::Num).collect() }
        };
        self.needs_allocator |= is_spilled || types.iter().any(|ty| self.layouts.of(ty).kinds().any(Kind::is_ref));
        self.glue(
            "export",
            (&kinds(&params.flat, is_spilled), &kinds(&results.flat, is_returned)),
            origin,
            |lowerer, flat| {
                if replies.iter().any(|ty| lowerer.layout(ty).kinds().any(Kind::is_ref)) {
                    lowerer.library("canonical", "let_go", &[], &[]);
                }
                let mut cursor = if is_spilled {
                    Cursor::Memory(flat[0], 0)
                } else {
                    Cursor::Flat(params.flat.clone(), flat.into(), 0)
                };
                let values = lowerer.lift_all(types, &mut cursor);
                if is_spilled {
                    lowerer.received(&Ty::U8, flat[0], Operand::u32(1));
                }
                let reply = call(lowerer, values)?;
                let area = is_returned.then(|| {
                    Operand::u32(lowerer.cx.address_of(Static::Global(format!("reply {}", results.size)), results.size))
                });
                let mut cursor = area.map_or_else(|| Cursor::flat(&results.flat), |area| Cursor::Memory(area, 0));
                lowerer.lower_all(&replies, &[reply], &mut cursor, &mut Holding { outlives: true, holds: false });
                Some(cursor.written().into_iter().chain(area).collect())
            },
        )
    }

    /// A function from a message to its reply.
    fn entry_function(&mut self, entry: &Entry) -> FuncId {
        let kinds: Vec<Kind> = self.layouts.of(&self.program.known.bytes()).kinds().collect();
        let origin = match entry {
            Entry::Function(id, _) | Entry::Constant(id) | Entry::Replacement(id) | Entry::Run(id) => {
                self.program.function(*id).span()
            }
            Entry::Actor(id, _) => self.program.data(*id).ast.name.span,
        };
        self.glue("entry", (&kinds, &kinds), origin, |lowerer, message| lowerer.entry_body(entry, message))
    }

    fn wire_door(&mut self, entries: &[FuncId], origin: Span) {
        let bytes = self.program.known.bytes();
        let door = self.lifted(&[Ty::U32, bytes.clone()], Some(bytes.clone()), origin, |lowerer, values| {
            lowerer.dispatch(entries, values[0][0], &values[1])
        });
        let [small, word] = [abi::Integer::U32, abi::Integer::U64].map(Shape::Integer);
        let params = [("entry", small.clone()), ("arguments", Shape::Bytes)];
        self.export_from("hanki:plugin/calls", &signature("call", &params, Shape::Bytes), door);
        if self.program.actors.is_empty() {
            return;
        }
        let types = [[Ty::U32; 2].to_vec(), vec![Ty::Int(abi::Integer::U64); 4]].concat();
        let door = self.lifted(&types, Some(bytes), origin, |lowerer, values| {
            let message = lowerer.library("wire", "short_message", &[], &values[1..].concat());
            lowerer.dispatch(entries, values[0][0], &message)
        });
        let params = ["entry", "length"].map(|name| (name, small.clone())).into_iter();
        let params =
            Vec::from_iter(params.chain(["first", "second", "third", "fourth"].map(|name| (name, word.clone()))));
        self.export_from("hanki:plugin/short-calls", &signature("call", &params, Shape::Bytes), door);
    }

    /// The exports that depend on what the code turned out to use.
    fn support(&mut self, origin: Span) {
        if let Some(&address) = self.statics.get(&Static::Global(SEED.into())) {
            let function = self.glue("seed", (&[Kind::I64], &[]), origin, |lowerer, seed| {
                Some(lowerer.code.push(
                    Op::Store(Width::Whole, 0),
                    &[Operand::NULL, Operand::u32(address), seed[0]],
                    &[],
                ))
            });
            self.export_from(
                "hanki:plugin/hashing",
                &signature("seed", &[("seed", Shape::Integer(abi::Integer::U64))], Shape::Unit),
                function,
            );
        }
        if self.options.check_leaks {
            let forget = self.forget_constants(origin);
            let function = self.glue("live_blocks", (&[], &[Kind::I32]), origin, |lowerer, _| {
                lowerer.code.push(Op::Call(forget), &[], &[]);
                lowerer.library("canonical", "let_go", &[], &[]);
                Some(lowerer.library("heap", "live_blocks", &[], &[]))
            });
            self.export_from(
                "hanki:plugin/leaks",
                &signature("live-blocks", &[], Shape::Integer(abi::Integer::U32)),
                function,
            );
        }
        if self.needs_allocator {
            let reallocate =
                self.instance(self.program.library_function("canonical", "reallocate"), Vec::new(), Vec::new(), origin);
            self.module.exports.push((format!("{PREFIX}_realloc"), reallocate));
        }
    }
}

impl FunctionLowerer<'_, '_> {
    /// Hands a message to the entry of that number, and gives its reply.
    pub(super) fn dispatch(&mut self, entries: &[FuncId], entry: Operand, message: &[Operand]) -> Flow {
        let kinds: Vec<Kind> = self.layout(&self.cx.program.known.bytes()).kinds().collect();
        let done = self.join_with(&[], kinds.iter().copied());
        self.cases(entry, entries.len() as u32 + 1, done, |lowerer, entry| match entries.get(entry as usize) {
            Some(function) => Some(lowerer.code.push(Op::Call(*function), message, &kinds)),
            None => lowerer.trap("no such entry"),
        })
    }

    /// Calls a function, and gives its result or a `Result` of that and its throw.
    pub(super) fn reply_of(&mut self, id: FunctionId, types: &[Ty], values: &[Operands]) -> Flow {
        let def = self.cx.program.function(id);
        let call = |lowerer: &mut Self| {
            let result = lowerer.call_plainly(id, types, &values.concat_words());
            (def.result != Ty::Never).then_some(result)
        };
        if def.effects.throws.is_empty() {
            return call(self);
        }
        self.as_result(&self.cx.program.reply_type(def), &def.effects.throws, call, |_, _, error| error)
    }

    /// Runs `call`, and gives `Ok` of its value, or `Err` of what `error` makes of its throw.
    pub fn as_result(
        &mut self,
        ty: &Ty,
        throws: &[Ty],
        call: impl FnOnce(&mut Self) -> Flow,
        error: impl Fn(&mut Self, &Ty, Operands) -> Operands,
    ) -> Flow {
        let layout = self.layout(ty);
        let done = self.join_with(&[], layout.kinds());
        let body = |lowerer: &mut Self| call(lowerer).map(|value| lowerer.construct(ty, 0, &[value]));
        self.catching(Span::default(), throws, done, body, |lowerer, position, thrown| {
            let error = error(lowerer, &throws[position], thrown);
            Some(lowerer.construct(ty, 1, &[error]))
        })
    }

    fn entry_body(&mut self, entry: &Entry, message: &[Operand]) -> Flow {
        let program = self.cx.program;
        match entry {
            Entry::Actor(_, ActorEntry::Start | ActorEntry::Handler(_)) => self.catch_up(true),
            Entry::Actor(..) => {}
            _ => self.catch_up(false),
        }
        let (ty, reply) = match entry {
            Entry::Replacement(id) => return self.replacement_entry(*id, message),
            Entry::Actor(actor, entry) => {
                let message = self.library("canonical", "kept", &[], message);
                return self.actor_entry(*actor, *entry, &message);
            }
            Entry::Function(id, args) => {
                let def = program.function(*id);
                let values =
                    self.read_message(&def.params.iter().map(|param| param.ty.clone()).collect::<Vec<_>>(), message);
                (self.cx.program.reply_type(def).with(args), self.reply_of(*id, args, &values)?)
            }
            Entry::Constant(id) => {
                let def = program.function(*id);
                (def.result.clone(), self.constant(*id, def.span())?)
            }
            Entry::Run(id) => {
                let def = program.function(*id);
                let result = if def.result == Ty::Never { Ty::unit() } else { def.result.clone() };
                let ty = Ty::data(program.known.result, [result, program.known.string()]);
                let types: Vec<Ty> = def.written_params().iter().map(|param| param.ty.clone()).collect();
                let mut words = self.read_message(&types, message).concat_words();
                words.extend(def.role.actor().map(|actor| self.take_state(&Ty::data(actor, []))).unwrap_or_default());
                let throws =
                    if def.role == Role::Test { self.escaping(def.body.get()?) } else { def.effects.throws.clone() };
                let call = |lowerer: &mut Self| Some(lowerer.call_plainly(*id, &[], &words));
                let reply =
                    self.as_result(&ty, &throws, call, |lowerer, ty, thrown| lowerer.describe_thrown(ty, &thrown))?;
                (ty, reply)
            }
        };
        Some(self.write_message(&[ty], &[reply]))
    }
}
