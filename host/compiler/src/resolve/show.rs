//! Types as a user would write them.

use super::program::{Generic, Program};
use super::types::{EffectSet, Head, Ty};

impl Program {
    pub fn show(&self, ty: &Ty, generics: &[Generic]) -> String {
        let list = |types: &[Ty]| types.iter().map(|ty| self.show(ty, generics)).collect::<Vec<_>>().join(", ");
        match (ty, ty.head(), ty.as_function()) {
            (Ty::Bool, ..) => "bool".into(),
            (Ty::Int(integer), ..) => integer.name().into(),
            (Ty::F32, ..) => "f32".into(),
            (Ty::F64, ..) => "float".into(),
            (Ty::Never, ..) => "Never".into(),
            (Ty::Param(index), ..) => generics.get(*index as usize).map_or("_", |generic| &generic.name).into(),
            (_, _, Some(function)) => {
                let result = self.show(function.result, generics);
                let effects = self.show_effects(&function.effects, generics);
                let nested = function.result.as_function().is_some() && !effects.is_empty();
                format!(
                    "({}) -> {}{effects}",
                    list(function.params),
                    if nested { format!("({result})") } else { result }
                )
            }
            (_, Some(Head::Data(id)), _) => {
                let data = self.data(id);
                let module = self.module(data.module);
                let is_near = module.is_library || data.module == self.entry;
                let name = if is_near { data.name().to_owned() } else { format!("{}.{}", module.name, data.name()) };
                if ty.args().is_empty() { name } else { format!("{name}<{}>", list(ty.args())) }
            }
            (_, Some(Head::Interface(id)), _) => self.trait_def(id).ast.name.text.to_string(),
            (_, Some(_), _) => format!("({})", list(ty.args())),
            _ => "_".into(),
        }
    }

    /// ` [io, throws E]`, or nothing.
    pub fn show_effects(&self, effects: &EffectSet, generics: &[Generic]) -> String {
        let throws = effects.throws.iter().map(|ty| format!("throws {}", self.show(ty, generics)));
        let parts: Vec<String> =
            effects.named.names().map(String::from).chain(throws).chain(effects.passes.then(|| "..".into())).collect();
        if parts.is_empty() { String::new() } else { format!(" [{}]", parts.join(", ")) }
    }
}
