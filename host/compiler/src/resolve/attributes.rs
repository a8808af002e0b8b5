//! Which attributes may stand where, and how names must be spelled.

use heck::{ToShoutySnakeCase, ToSnakeCase, ToUpperCamelCase};

use crate::diagnostic::{Code, Problem};
use crate::syntax::ast::{Head, Name};

const LIBRARY_ONLY: &[&str] = &[
    "intrinsic",
    "builtin",
    "import",
    "inline",
    "cold",
    "unchecked",
    "caller",
    "stepped",
    "opaque",
    "flat",
    "structural",
    "released",
    "faults",
];

/// Checks the attributes in a user's file. `takes_json` holds for a field or a variant.
pub(super) fn check(head: &Head, takes_json: bool, problems: &mut Vec<Problem>) {
    for attribute in &head.attributes {
        let name = attribute.name.text.as_str();
        let message = match name {
            "json" if takes_json && attribute.arguments.len() == 1 => continue,
            "json" if takes_json => "`@json` takes one name, as in `@json(\"orderId\")`".into(),
            "json" => "`@json` goes before a field or a variant".into(),
            _ if LIBRARY_ONLY.contains(&name) => format!("only the standard library may use `@{name}`"),
            _ => format!("there is no attribute `@{name}`"),
        };
        problems.push(Problem::new(Code::Attribute, attribute.name.span, message));
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Spelling {
    Value,
    Function,
    Type,
    Constant,
}

/// Checks what the grammar leans on: the first letter tells a value from a type or a variant, and `!` marks an action.
pub(crate) fn misspelled(name: &Name, spelling: Spelling) -> Option<Problem> {
    let (text, is_action) = (name.text.trim_end_matches('!'), name.is_action());
    let (fits, rule, mended) = match spelling {
        _ if text == "_" => return None,
        Spelling::Value | Spelling::Function if name.is_capital() => {
            (false, "values and functions are `snake_case`", text.to_snake_case())
        }
        Spelling::Value => (!is_action, "only a function's name may end in `!`", text.to_owned()),
        Spelling::Function => return None,
        Spelling::Type => {
            (name.is_capital() && !is_action, "types and variants are `CamelCase`", text.to_upper_camel_case())
        }
        Spelling::Constant => {
            let fits = !is_action && !text.contains(|c: char| c.is_ascii_lowercase());
            (fits, "constants are `UPPER_CASE`", text.to_shouty_snake_case())
        }
    };
    let bang = if is_action && matches!(spelling, Spelling::Function) { "!" } else { "" };
    (!fits).then(|| {
        Problem::new(Code::Naming, name.span, format!("`{}` is misspelled: {rule}", name.text))
            .help(format!("call it `{mended}{bang}`"))
    })
}
