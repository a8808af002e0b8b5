//! Declares `impl` blocks, and holds each against its trait.

use foldhash::HashMap;

use super::declare::Declarer;
use super::program::{Function, Impl, ImplId, Method, Role, TraitId, TraitKind, TypeKey};
use super::signature::Owner;
use super::types::Ty;
use crate::diagnostic::{Code, Problem};
use crate::syntax::ast;

impl Declarer<'_> {
    pub fn implementation(&mut self, ast: &ast::Impl) {
        let generics = self.generics(&[], &ast.generics);
        let (target, of_trait) = self.read(&generics, None, |reader| {
            (reader.ty(&ast.target), ast.of_trait.as_ref().and_then(|written| reader.bound(written)))
        });
        let def = Impl { generics: generics.clone(), target: target.clone(), methods: HashMap::default() };
        let id = self.program.add_impl(def);
        let is_valid = !target.has_error() && (self.in_library() || self.check_place(ast, id, of_trait));
        let key = TypeKey::of(&target);
        let owner = Owner { generics, self_ty: Some(target) };
        for method in &ast.methods {
            let function = self.function(method, Role::Method(id), owner.clone());
            let rivals = self.program.methods.get(&(key, method.name.text.clone())).into_iter().flatten();
            let mut inherent =
                rivals.filter(|rival| matches!(self.program.function(rival.function).role, Role::Method(_)));
            let clashes =
                of_trait.is_none() && inherent.any(|rival| rival.through.is_some_and(|rival| self.overlap(id, rival)));
            if self.program.impls.get_mut(id.0).methods.insert(method.name.text.clone(), function).is_some() || clashes
            {
                self.duplicate(&method.name);
            } else if of_trait.is_none() && is_valid {
                self.file_method(key, &method.name, Method { through: Some(id), function });
            }
        }
        self.deferred_methods(ast, id, key);
        if let Some(of_trait) = of_trait.filter(|_| is_valid) {
            self.trait_impl(ast, id, of_trait, key);
        }
    }

    /// Whether this file may have that `impl`.
    fn check_place(&mut self, ast: &ast::Impl, id: ImplId, of_trait: Option<TraitId>) -> bool {
        let (program, def) = (&*self.program, self.program.impl_def(id));
        let shown = program.show(&def.target, &def.generics);
        let is_used = |index: usize| def.target.any(&mut |part| *part == Ty::Param(index as u32));
        let owns_type = def.target.data_id().is_some_and(|data| program.data(data).module == self.module);
        let owns_trait = of_trait.is_some_and(|of_trait| program.trait_def(of_trait).module == self.module);
        let problem = |message: String| Problem::new(Code::BadImpl, ast.target.span, message);
        let problem = if let Some(unused) = (0..def.generics.len()).find(|&index| !is_used(index)) {
            problem(format!("`{shown}` does not use the type parameter `{}`", def.generics[unused].name))
        } else if TypeKey::of(&def.target) == TypeKey::Any {
            problem(format!("`{shown}` cannot have an `impl`")).help("name a struct, a sum type or a standard type")
        } else if of_trait.is_some_and(|of_trait| program.trait_def(of_trait).kind == TraitKind::Builtin) {
            problem("only the built-in types have this trait".into())
        } else if !owns_type && !owns_trait && (of_trait.is_some() || ast.of_trait.is_none()) {
            problem(format!("`{shown}` is not declared in this file")).help(
                "an `impl` goes in the file of its type or of its trait; declare a trait here, or write a function",
            )
        } else {
            return true;
        };
        self.problems.push(problem);
        false
    }

    /// Whether some type might have both.
    fn overlap(&self, a: ImplId, b: ImplId) -> bool {
        fn meet(a: &Ty, b: &Ty) -> bool {
            matches!(a, Ty::Param(_))
                || matches!(b, Ty::Param(_))
                || a == b
                || a.head().is_some()
                    && a.head() == b.head()
                    && a.args().len() == b.args().len()
                    && a.args().iter().zip(b.args()).all(|(a, b)| meet(a, b))
        }
        // The library tells its own apart by their bounds.
        !self.in_library() && meet(&self.program.impl_def(a).target, &self.program.impl_def(b).target)
    }

    fn trait_impl(&mut self, ast: &ast::Impl, id: ImplId, of_trait: TraitId, key: TypeKey) {
        let defers = self.defers();
        let (program, def, declared) = (&*self.program, self.program.impl_def(id), self.program.trait_def(of_trait));
        let (name, shown) = (&declared.ast.name.text, || program.show(&def.target, &def.generics));
        if program.impls_of(of_trait, key).any(|other| self.overlap(id, other)) {
            let message = format!("`{}` already implements `{name}`", shown());
            return self.problems.push(Problem::new(Code::Duplicate, ast.target.span, message));
        }
        for method in ast.methods.iter().filter(|method| !declared.by_name.contains_key(&method.name.text)) {
            let problem =
                Problem::new(Code::BadImpl, method.name.span, format!("`{name}` has no method `{}`", method.name.text));
            self.problems.push(problem.help(format!("move it to an `impl {}`", shown())));
        }
        for wanted in declared.methods.iter().filter(|_| !defers).map(|method| program.function(*method)) {
            let written = || {
                let ast::Function { signature, .. } = *wanted.ast;
                &program.file(signature.file).source.text[signature.start as usize..signature.end as usize]
            };
            let problem = match def.methods.get(wanted.name()).map(|given| program.function(*given)) {
                None if wanted.ast.body.is_some() => continue,
                None => Problem::new(
                    Code::BadImpl,
                    ast.target.span,
                    format!("`{}` lacks `{}` of `{name}`", shown(), wanted.name()),
                ),
                Some(given) if fits(given, wanted, def) || given.ast.bad_signature || wanted.ast.bad_signature => {
                    continue;
                }
                Some(given) => Problem::new(
                    Code::BadImpl,
                    given.ast.signature,
                    format!("`{}` is not as `{name}` declares it", given.name()),
                ),
            };
            self.problems.push(problem.help(format!("the trait has `def {}`", written())));
        }
        if declared.kind != TraitKind::Structural {
            for function in declared.methods.clone() {
                let name = self.program.function(function).ast.name.clone();
                self.file_method(key, &name, Method { through: Some(id), function });
            }
        }
        self.program.trait_impls.entry((of_trait, key)).or_default().push(id);
    }
}

/// Whether a method can serve as the trait's: the same types, no more effects, and no more bounds.
fn fits(given: &Function, wanted: &Function, of: &Impl) -> bool {
    let (own, theirs) = (&given.generics[of.generics.len()..], &wanted.generics[1..]);
    let renamed = (0..theirs.len()).map(|index| Ty::Param((of.generics.len() + index) as u32));
    let args: Vec<Ty> = std::iter::once(of.target.clone()).chain(renamed).collect();
    let same = |given: &Ty, wanted: &Ty| *given == wanted.with(&args) || given.has_error() || wanted.has_error();
    own.len() == theirs.len()
        && own.iter().zip(theirs).all(|(own, theirs)| own.bounds.iter().all(|bound| theirs.bounds.contains(bound)))
        && given.params.len() == wanted.params.len()
        && given.params.iter().zip(&wanted.params).all(|(a, b)| a.is_var == b.is_var && same(&a.ty, &b.ty))
        && same(&given.result, &wanted.result)
        && given.effects.named.without(wanted.effects.named).is_empty()
        && given.effects.throws.iter().all(|thrown| wanted.effects.throws.iter().any(|allowed| same(thrown, allowed)))
}
