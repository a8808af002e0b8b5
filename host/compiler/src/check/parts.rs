//! Walking the typed tree.

use super::tree::{Argument, Expr, ExprKind, Walk};

impl Expr {
    /// What is inside an expression, in the order of evaluation. A closure's body is no part of it.
    pub fn parts(&self) -> Vec<&Expr> {
        use ExprKind::*;
        match &self.kind {
            Bool(_) | Integer(_) | Float(_) | Text(_) | Origin | Local(_) | Const(_) | Closure(_) | Break
            | Continue | Error => Vec::new(),
            Interpolation(all) | List(all) | Block(all) => all.iter().collect(),
            Construct(_, fields) => fields.iter().map(|(_, value)| value).collect(),
            Map(entries) => entries.iter().flat_map(|(key, value)| [key, value]).collect(),
            Field(only, _)
            | PassFault(only)
            | Negate(only)
            | Not(only)
            | Return(only)
            | Throw(only)
            | Bind(_, only) => vec![only],
            Index(first, second) | Binary(_, first, second) | While(first, second) | Assign(first, _, second) => {
                vec![first, second]
            }
            Entry(all) => all.iter().collect(),
            Call(_, _, arguments) => arguments.iter().map(Argument::expr).collect(),
            Apply(function, arguments) => std::iter::once(&**function).chain(arguments).collect(),
            If(branches, otherwise) => {
                branches.iter().flat_map(|(condition, body)| [condition, body]).chain([&**otherwise]).collect()
            }
            Match(subject, arms) => std::iter::once(&**subject)
                .chain(arms.iter().flat_map(|arm| arm.guard.iter().chain([&arm.value])))
                .collect(),
            Try(body, catches) => std::iter::once(&**body).chain(catches.iter().map(|catch| &catch.value)).collect(),
            For(walk, _, body) => match &**walk {
                Walk::Range(from, to) => vec![from, to, body],
                Walk::Steps(_, _, values) => values.iter().chain([&**body]).collect(),
                Walk::Variants(only) | Walk::VariantOf(only) | Walk::Fields(only, _) => vec![only, body],
            },
        }
    }
}
