//! What the programs of one module share: a modest set of types, the errors, and the trait.

use super::members::member;
use super::{Generator, Scope};
use crate::evaluate;
use crate::tree::{Expr, Function, Home, Mode, Op, Operator, Signature};
use crate::types::{Abilities, Declaration, Head, RESULT, Ty, Variant, Width, can};

const HEAVIEST_MADE: usize = 30;

impl Generator {
    pub(super) fn universe(&mut self) {
        let [t, u] = [0, 1].map(Ty::parameter);
        self.standard("Option", 1, [("None", vec![]), ("Some", vec![t.clone()])]);
        self.standard("Result", 2, [("Ok", vec![t]), ("Err", vec![u])]);
        self.types = vec![Ty::INT, Ty::TEXT, Ty::BOOL];
        let widths: Vec<Width> = Width::all().collect();
        for _ in 0..self.rng.u32(1..=3) {
            let width = self.one_of(&widths);
            self.add_type(Ty::plain(Head::Int(width)));
        }
        for (percent, head) in [(30, Head::F64), (15, Head::F32), (30, Head::Bytes), (10, Head::Tuple)] {
            if self.chance(percent) {
                self.add_type(Ty::plain(head));
            }
        }
        for round in 0..4 {
            for _ in 0..self.one_of(&[1, 1, 2]) {
                let ty = self.container();
                self.add_type(ty);
            }
            let ty = self.declaration();
            if round < 2 && self.abilities(&ty) & can::SHOW != 0 {
                self.module.errors.push(ty.clone());
            }
            self.add_type(ty);
        }
        for ty in [self.part().list(), Ty::new(Head::Map, [self.key(), self.part()])] {
            self.add_type(ty);
        }
        self.types.clone().iter().for_each(|ty| self.maker(ty));
        self.implement_trait();
    }

    fn standard(&mut self, name: &str, parameters: usize, variants: [(&str, Vec<Ty>); 2]) {
        self.module.declarations.push(Declaration {
            name: name.into(),
            is_struct: false,
            parameters,
            variants: variants.map(|(name, fields)| Variant { name: name.into(), fields }).to_vec(),
            defaults: Vec::new(),
            abilities: can::STRUCTURAL,
        });
    }

    fn add_type(&mut self, ty: Ty) {
        if !self.types.contains(&ty) {
            self.types.push(ty);
        }
    }

    pub(super) fn abilities(&self, ty: &Ty) -> Abilities {
        let own = match ty.head {
            Head::Parameter(position) => return self.scope.bounds.get(position).copied().unwrap_or(can::STRUCTURAL),
            Head::Int(_) => can::STRUCTURAL | can::INTEGER,
            Head::F32 | Head::F64 => can::SHOW | can::ORDER | can::FLOAT,
            Head::Map | Head::Set => can::SHOW | can::KEY,
            Head::Function(_) => 0,
            Head::Declared(id) => self.module.declarations.get(id).map_or(can::STRUCTURAL, |own| own.abilities),
            _ => can::STRUCTURAL,
        };
        let measured = if self.measured.contains(ty) { can::MEASURE } else { 0 };
        ty.args.iter().fold(own, |all, arg| all & self.abilities(arg)) | measured
    }

    /// One of the types in use that can do all of that. `int` can do all but what only floats and the trait can.
    pub(super) fn type_that(&mut self, needed: Abilities) -> Option<Ty> {
        let all = self.types.iter().chain(&self.scope.types);
        let able: Vec<&Ty> = all.filter(|ty| self.abilities(ty) & needed == needed).collect();
        self.rng.choice(able).cloned()
    }

    pub(super) fn any_type(&mut self) -> Ty {
        let needed =
            if self.is_numeric { self.one_of(&[can::INTEGER, can::INTEGER, can::INTEGER, can::FLOAT, 0]) } else { 0 };
        self.type_that(needed).unwrap_or(Ty::INT)
    }

    /// A type to put inside another. The newest are likeliest, which makes values nest.
    fn part(&mut self) -> Ty {
        match self.rng.u32(..10) {
            0..3 => self.types[self.types.len() - self.rng.usize(1..=2)].clone(),
            3..5 => Ty::TEXT,
            _ => self.any_type(),
        }
    }

    fn key(&mut self) -> Ty {
        if self.chance(50) { self.one_of(&[Ty::INT, Ty::TEXT]) } else { self.type_that(can::KEY).unwrap_or(Ty::INT) }
    }

    fn container(&mut self) -> Ty {
        match self.rng.u32(..20) {
            0..7 => self.part().list(),
            7..11 => Ty::new(Head::Map, [self.key(), self.part()]),
            11 => Ty::new(Head::Set, [self.key()]),
            12..15 => Ty::new(Head::Tuple, (0..self.rng.u32(2..=3)).map(|_| self.part()).collect::<Vec<_>>()),
            15..17 => self.part().option(),
            17 => Ty::new(Head::Declared(RESULT), [self.part(), self.part()]),
            _ => self.function_type(),
        }
    }

    pub(super) fn function_type(&mut self) -> Ty {
        let throws = if self.chance(30) { self.rng.u8(..1 << self.module.errors.len()) } else { 0 };
        Ty::new(Head::Function(throws), (0..self.rng.u32(1..=3)).map(|_| self.any_type()).collect::<Vec<_>>())
    }

    /// Declares a struct or a sum type, and gives one instance of it.
    fn declaration(&mut self) -> Ty {
        let id = self.module.declarations.len();
        let is_struct = self.chance(55);
        let parameters = usize::from(self.chance(25));
        let own = Ty::new(Head::Declared(id), Vec::from_iter((0..parameters).map(Ty::parameter)));
        let name = format!("{}{id}", if is_struct { "Rec" } else { "Sum" });
        let is_recursive = self.chance(if is_struct { 15 } else { 45 });
        let mut variants = Vec::new();
        for letter in ('a'..='e').take(if is_struct { 1 } else { self.rng.usize(2..=4) }) {
            // Past about ten words, the compiler boxes a value.
            let count = if self.chance(15) { self.rng.u32(5..=9) } else { self.rng.u32(u32::from(is_struct)..=3) };
            let mut fields: Vec<Ty> = (0..count).map(|_| self.part()).collect();
            if parameters > 0 && (letter == 'b' || is_struct || self.chance(40)) {
                fields.insert(self.rng.usize(..=fields.len()), Ty::parameter(0));
            }
            for _ in 0..if is_recursive && (is_struct || letter != 'a') { self.rng.u32(0..=2) } else { 0 } {
                let ways = [own.clone().list(), own.clone().option(), own.clone(), own.clone()];
                fields.insert(self.rng.usize(..=fields.len()), self.one_of(&ways[..if is_struct { 2 } else { 4 }]));
            }
            variants.push(Variant { name: if is_struct { name.clone() } else { format!("Case{id}{letter}") }, fields });
        }
        let fields = variants.iter().flat_map(|variant| &variant.fields);
        let abilities = fields.fold(can::STRUCTURAL, |all, field| all & self.abilities(field));
        let defaults = variants[0].fields.iter().filter(|_| is_struct).map(|field| {
            let is_simple = field.args.is_empty() && !matches!(field.head, Head::Parameter(_));
            (is_simple && self.chance(25)).then(|| self.construct(field, 0))
        });
        let defaults = defaults.collect();
        self.module.declarations.push(Declaration { name, is_struct, parameters, variants, defaults, abilities });
        let arguments: Vec<Ty> = (0..parameters).map(|_| self.part()).collect();
        let instance = own.substitute(&arguments);
        if is_recursive && self.chance(50) {
            self.add_type(instance.clone());
            self.add_type(instance.clone().list());
        }
        instance
    }

    fn maker(&mut self, ty: &Ty) {
        if matches!(ty.head, Head::Bool | Head::Int(_) | Head::F32 | Head::F64) || ty.is_unit() {
            return;
        }
        // Makers call makers, so without a bound values would grow with each type, and only slow the run.
        let mut id = self.define_maker(ty);
        for _ in 0..8 {
            if self.weight_made_by(id, ty) > HEAVIEST_MADE {
                self.module.functions.pop();
                id = self.define_maker(ty);
            }
        }
        self.makers.insert(ty.clone(), id);
    }

    fn weight_made_by(&self, maker: usize, ty: &Ty) -> usize {
        let calls = [0, 1].map(|n| Expr::new(ty, Op::Call(maker), [Expr::int(n)]).bind(0, false));
        let made = evaluate::trial(&self.module, &Vec::new(), &calls);
        made.map_or(usize::MAX, |trial| trial.frame.iter().map(|local| local.1.weight()).max().unwrap_or(0))
    }

    fn define_maker(&mut self, ty: &Ty) -> usize {
        self.define(Home::Free, &[(Mode::Value, Ty::INT)], ty, |generator| {
            let n = Expr::local(&Ty::INT, generator.scope.locals[0].name);
            if *ty == Ty::TEXT {
                return Expr::new(ty, Op::Build, [Expr::text("k"), n]);
            }
            // Two shapes, so that one maker gives different variants and lengths.
            let is_odd = n.binary(Operator::BitAnd, Expr::int(1));
            let is_odd = is_odd.binary(Operator::Equal, Expr::int(1));
            let first = generator.construct(ty, 0);
            if first.size() > 16 { first } else { Expr::new(ty, Op::If, [is_odd, first, generator.construct(ty, 0)]) }
        })
    }

    /// A shared function that neither throws nor makes helpers.
    fn define(&mut self, home: Home, takes: &[(Mode, Ty)], result: &Ty, body: impl FnOnce(&mut Self) -> Expr) -> usize {
        self.nodes_left = 16;
        let function = self.within(Scope { result: Some(result.clone()), ..Scope::default() }, |generator| {
            let names = takes.iter().map(|(mode, ty)| generator.declare(ty, *mode)).collect();
            let bounds = if let Home::Default(_) = home { vec![can::MEASURE] } else { Vec::new() };
            let signature = Signature { bounds, parameters: takes.to_vec(), result: result.clone(), throws: 0 };
            Function { home, signature, names, body: body(generator) }
        });
        self.module.functions.push(function);
        self.module.functions.len() - 1
    }

    fn implement_trait(&mut self) {
        let t = Ty::parameter(0);
        self.define(Home::Default("describe"), &[(Mode::Value, t.clone())], &Ty::TEXT, |generator| {
            let own = Expr::local(&t, generator.scope.locals[0].name);
            let measure = Expr::new(&Ty::INT, Op::Member(member("measure", &t)), [own, Expr::int(1)]);
            Expr::new(&Ty::TEXT, Op::Build, [Expr::text("about "), measure])
        });
        let mut owners = self.types.clone();
        owners.retain(|ty| ty.args.is_empty() && matches!(ty.head, Head::Declared(_) | Head::Int(_) | Head::Text));
        self.rng.shuffle(&mut owners);
        owners.truncate(2);
        for owner in &owners {
            let (own, changed, n) = ((Mode::Value, owner.clone()), (Mode::Var, owner.clone()), (Mode::Value, Ty::INT));
            self.define(Home::Implements("measure"), &[own.clone(), n.clone()], &Ty::INT, |g| g.block(&Ty::INT, 2));
            self.define(Home::Implements("grow"), &[changed, n], &Ty::UNIT, |generator| {
                Expr::statement(Op::Block, Vec::from_iter(generator.change(2)))
            });
            if self.chance(40) {
                self.define(Home::Implements("describe"), &[own], &Ty::TEXT, |g| g.expression(&Ty::TEXT, 2));
            }
        }
        self.measured = owners;
    }
}
