//! Gives every item of a layer its id and its name, then its types.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::attributes::{self, Spelling, misspelled};
use super::bounds::Required;
use super::program::{
    Data, DataId, Field, FunctionId, Generic, Holds, Item, Known, Method, ModuleId, Program, Role, Trait, TraitId,
    TraitKind, TypeKey,
};
use super::signature::Owner;
use super::types::{Head, Ty};
use super::written::Reader;
use crate::diagnostic::{Code, Problem};
use crate::syntax::ast::{self, Name};

pub(super) struct Declarer<'a> {
    pub program: &'a mut Program,
    pub problems: &'a mut Vec<Problem>,
    pub module: ModuleId,
    /// Each with the type parameters that it may mention.
    required: Vec<(Vec<Required>, Vec<Generic>)>,
}

pub(super) fn declare(program: &mut Program, doctests: Vec<Arc<ast::Function>>, problems: &mut Vec<Problem>) {
    let mut declarer = Declarer { module: program.entry, program, problems, required: Vec::new() };
    declarer.each_item(Declarer::name_type);
    if declarer.program.base.is_none() {
        declarer.program.known = Known::find(&declarer.program.global);
    }
    let datas = || declarer.program.datas.own_ids().map(DataId).collect::<Vec<_>>();
    let (datas, traits) = (datas(), declarer.program.traits.own_ids().map(TraitId));
    datas.iter().for_each(|&id| declarer.data_generics(id));
    datas.iter().for_each(|&id| declarer.fields(id));
    declarer.program.find_holdings();
    traits.clone().for_each(|id| declarer.trait_methods(id));
    declarer.each_item(Declarer::value_item);
    for module in declarer.program.modules.own_ids().map(ModuleId) {
        declarer.module = module;
        declarer.deferred_functions();
    }
    declarer.module = declarer.program.entry;
    for doctest in doctests {
        declarer.test(&doctest);
    }
    super::required::declare(declarer.program);
    for (required, generics) in &declarer.required {
        declarer.problems.extend(required.iter().filter_map(|required| declarer.program.unmet(required, generics)));
    }
    for id in
        traits.filter(|id| matches!(declarer.program.trait_def(*id).kind, TraitKind::Interface | TraitKind::Extern))
    {
        declarer.problems.extend(declarer.program.interface(id).err().into_iter().flatten());
    }
}

pub(super) fn duplicate(name: &Name) -> Option<Problem> {
    let problem = || Problem::new(Code::Duplicate, name.span, format!("`{}` is declared twice", name.text));
    (name.text != "_").then(|| problem().help("rename or remove one"))
}

impl Declarer<'_> {
    fn each_item(&mut self, step: fn(&mut Self, &ast::Item)) {
        for module in self.program.modules.own_ids().map(ModuleId) {
            self.module = module;
            let def = self.program.module(module);
            let (ast, name) = (def.ast.clone(), def.name.clone());
            if def.is_library {
                self.program.global.modules.insert(name, Some(module));
            }
            ast.items.iter().for_each(|item| step(self, item));
        }
    }

    pub fn in_library(&self) -> bool {
        self.program.is_library(self.module)
    }

    /// Reads types written among these type parameters.
    pub fn read<T>(&mut self, generics: &[Generic], self_ty: Option<&Ty>, read: impl FnOnce(&mut Reader) -> T) -> T {
        let mut required = Vec::new();
        let (program, module, problems) = (&*self.program, self.module, &mut *self.problems);
        let result = read(&mut Reader { program, module, generics, self_ty, problems, required: &mut required });
        self.require(required, generics);
        result
    }

    pub fn require(&mut self, required: Vec<Required>, generics: &[Generic]) {
        if !required.is_empty() && !self.in_library() {
            self.required.push((required, generics.to_vec()));
        }
    }

    pub fn check_head(&mut self, head: &ast::Head, name: &Name, spelling: Spelling, takes_json: bool) {
        if !self.in_library() {
            attributes::check(head, takes_json, self.problems);
            self.problems.extend(misspelled(name, spelling));
        }
    }

    pub fn duplicate(&mut self, name: &Name) {
        self.problems.extend(duplicate(name));
    }

    pub fn name(&mut self, name: &Name, item: Item) {
        let module = self.program.modules.get_mut(self.module.0);
        let is_global = module.is_library && (module.name == "prelude" || !matches!(item, Item::Function(_)));
        if module.scope.items.contains_key(&name.text)
            || is_global && self.program.global.items.insert(name.text.clone(), item).is_some()
        {
            return self.duplicate(name);
        }
        module.scope.items.insert(name.text.clone(), item);
    }

    fn name_type(&mut self, item: &ast::Item) {
        match item {
            ast::Item::Data(data) => _ = self.name_data(data),
            ast::Item::Trait(ast) | ast::Item::Extern(ast) => {
                let takes_self = |method: &Arc<ast::Function>| method.params.first().is_some_and(|p| p.ty.is_none());
                let kind = match item {
                    ast::Item::Extern(_) => TraitKind::Extern,
                    _ if self.in_library() && ast.head.has("structural") => TraitKind::Structural,
                    _ if self.in_library() && ast.head.has("intrinsic") => TraitKind::Builtin,
                    _ if ast.methods.iter().any(takes_self) => TraitKind::Bound,
                    _ => TraitKind::Interface,
                };
                self.check_head(&ast.head, &ast.name, Spelling::Type, false);
                let def = Trait {
                    ast: ast.clone(),
                    module: self.module,
                    kind,
                    methods: Vec::new(),
                    by_name: HashMap::default(),
                };
                let id = self.program.add_trait(def);
                self.name(&ast.name, Item::Trait(id));
            }
            ast::Item::Actor(actor) => {
                let id = self.name_data(&actor.state);
                self.program.datas.get_mut(id.0).actor = Some(Default::default());
            }
            _ => {}
        }
    }

    fn name_data(&mut self, ast: &Arc<ast::Data>) -> DataId {
        self.check_head(&ast.head, &ast.name, Spelling::Type, false);
        let id = DataId(self.program.datas.len());
        let members: Vec<(&ast::Head, &Name)> = match ast.is_struct {
            true => ast.variants[0].fields.iter().map(|field| (&field.head, &field.name)).collect(),
            false => ast.variants.iter().map(|variant| (&variant.head, &variant.name)).collect(),
        };
        let (mut positions, mut json_names) = (HashMap::default(), HashSet::default());
        for (position, (head, name)) in members.into_iter().enumerate() {
            self.check_head(head, name, if ast.is_struct { Spelling::Value } else { Spelling::Type }, true);
            let json_name = head.argument("json").unwrap_or(&name.text);
            if positions.insert(name.text.clone(), position as u32).is_some() {
                self.duplicate(name);
            } else if !json_names.insert(json_name) {
                self.problems.push(Problem::new(
                    Code::Duplicate,
                    name.span,
                    format!("the JSON name {json_name:?} is used twice"),
                ));
            }
            if !ast.is_struct {
                let module = self.program.modules.get_mut(self.module.0);
                module.scope.variants.entry(name.text.clone()).or_default().push(id);
                if module.is_library {
                    self.program.global.variants.entry(name.text.clone()).or_default().push(id);
                }
            }
        }
        if ast.variants.is_empty() && !ast.damaged {
            let problem = Problem::new(Code::Syntax, ast.name.span, format!("`{}` has no variants", ast.name.text));
            self.problems.push(problem.help("give it one, or make it a `struct`"));
        }
        let (module, holds) = (self.module, Holds::default());
        self.program.add_data(Data {
            ast: ast.clone(),
            module,
            generics: Vec::new(),
            variants: Vec::new(),
            positions,
            holds,
            actor: None,
        });
        self.name(&ast.name, Item::Data(id));
        id
    }

    fn data_generics(&mut self, id: DataId) {
        let data = self.program.data(id);
        let ast = data.ast.clone();
        self.module = data.module;
        self.program.datas.get_mut(id.0).generics = self.generics(&[], &ast.generics);
    }

    fn fields(&mut self, id: DataId) {
        let data = self.program.data(id);
        let (ast, generics) = (data.ast.clone(), data.generics.clone());
        self.module = data.module;
        let mut field = |field: &ast::Field| {
            let ty = self.read(&generics, None, |reader| reader.ty(&field.ty));
            let default =
                field.default.as_ref().map(|value| self.value(value, Role::FieldDefault, generics.clone(), ty.clone()));
            Field { ty, default }
        };
        let variants = ast.variants.iter().map(|variant| variant.fields.iter().map(&mut field).collect()).collect();
        self.program.datas.get_mut(id.0).variants = variants;
    }

    fn trait_methods(&mut self, id: TraitId) {
        let def = self.program.trait_def(id);
        let (ast, kind) = (def.ast.clone(), def.kind);
        self.module = def.module;
        for (position, method) in ast.methods.iter().enumerate() {
            let function = match kind {
                TraitKind::Extern => self.function(method, Role::ExternMethod(id, position as u32), Owner::default()),
                TraitKind::Interface => {
                    let handle = Ty::data(self.program.known.module, [Ty::node(Head::Interface(id), [])]);
                    let owner = Owner { self_ty: Some(handle), ..Owner::default() };
                    self.function(method, Role::ModuleMethod(id, position as u32), owner)
                }
                _ => {
                    let generics = vec![Generic { name: "Self".into(), bounds: vec![id] }];
                    self.function(method, Role::TraitMethod(id), Owner { generics, self_ty: Some(Ty::Param(0)) })
                }
            };
            let def = self.program.traits.get_mut(id.0);
            def.methods.push(function);
            if def.by_name.insert(method.name.text.clone(), function).is_some() {
                self.duplicate(&method.name);
            }
            if kind == TraitKind::Structural {
                self.file_method(TypeKey::Any, &method.name, Method { through: None, function });
            }
        }
    }

    pub fn file_method(&mut self, key: TypeKey, name: &Name, method: Method) {
        self.program.methods.entry((key, name.text.clone())).or_default().push(method);
    }

    fn value_item(&mut self, item: &ast::Item) {
        match item {
            ast::Item::Function(ast) => {
                let id = self.function(ast, Role::Free, Owner::default());
                self.name(&ast.name, Item::Function(id));
                self.check_main(id);
            }
            ast::Item::Const(ast) => {
                self.check_head(&ast.head, &ast.name, Spelling::Constant, false);
                let ty = self.read(&[], None, |reader| ast.result.as_ref().map_or(Ty::Error, |ty| reader.ty(ty)));
                let id = self.value(ast, Role::Const, Vec::new(), ty);
                self.name(&ast.name, Item::Function(id));
            }
            ast::Item::Test(ast) => self.test(ast),
            ast::Item::Impl(ast) => self.implementation(ast),
            ast::Item::Actor(ast) => self.actor(ast),
            _ => {}
        }
    }

    fn test(&mut self, ast: &Arc<ast::Function>) {
        let id = self.value(ast, Role::Test, Vec::new(), Ty::unit());
        if self.module == self.program.entry {
            self.program.tests.push(id);
        }
    }

    fn check_main(&mut self, id: FunctionId) {
        let main = self.program.function(id);
        let is_plain =
            main.params.is_empty() && main.generics.is_empty() && (main.result.is_unit() || main.result == Ty::Never);
        if main.name() == "main!" && self.module == self.program.entry && !is_plain && !main.ast.bad_signature {
            let problem = Problem::new(Code::Arguments, main.ast.signature, "`main!` takes nothing and gives nothing");
            self.problems
                .push(problem.help("read arguments with `sys.args!()`, and set the status with `sys.exit!(code)`"));
        }
    }
}
