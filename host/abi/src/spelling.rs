//! Names, from Hanki to WIT and back. The macros compile this file too, so it uses nothing but `heck`.

use heck::{ToKebabCase, ToUpperCamelCase};

/// How many parameters a direct call can have.
pub const MOST_WORDS: usize = 6;

/// The WIT name for a Hanki name: `add_up!` is `add-up`. Several Hanki names can have the same one.
pub fn name(hanki: &str) -> String {
    let kebab = hanki.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_kebab_case();
    if kebab.starts_with(|c: char| c.is_ascii_alphabetic()) { kebab } else { format!("n{kebab}") }
}

/// An interface's name without its package and version: `run`, for `wasi:cli/run@0.2.0`.
pub fn short_name(name: &str) -> &str {
    name.split('@').next().and_then(|path| path.rsplit('/').next()).unwrap_or(name)
}

/// Whether an import is one of the interfaces in `wit/` or WASI, and not an `extern`.
pub fn is_built_in(import: &str) -> bool {
    ["hanki:sys/", "hanki:plugin/", "wasi:"].iter().any(|prefix| import.starts_with(prefix))
}

/// `NotFound` for `not-found`; `Utf_8` for `utf-8`, where only a `_` keeps the words apart.
pub fn camel_name(name: &str) -> String {
    let apart = || name.split('-').map(|word| word.to_upper_camel_case()).collect::<Vec<_>>().join("_");
    Some(name.to_upper_camel_case()).filter(|camel| self::name(camel) == self::name(name)).unwrap_or_else(apart)
}

pub fn snake_name(name: &str) -> String {
    name.replace('-', "_").to_lowercase()
}

/// Whether an enum with these cases is how Hanki writes `()`, which WIT has no type for.
pub fn is_unit<'a>(cases: impl Iterator<Item = &'a str>) -> bool {
    cases.eq(["unit"])
}
