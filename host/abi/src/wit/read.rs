//! A WIT world as Hanki sees it: what a plugin must export, and what it may import.

use std::collections::HashMap;
use std::fmt::Write;

use wit_parser::{Resolve, WorldId, WorldItem};

use super::{WitError, is_built_in, name};
use crate::component::{Function, Item, Surface};
use crate::display::declare;
use crate::spelling::camel_name;
use crate::{Interface, Method, Shape, Signature};

/// Words that cannot name a function or a parameter, or that the starter needs for itself. A `_` after one is lost in WIT.
#[rustfmt::skip]
pub const RESERVED: &[&str] = &[
    "and", "await", "break", "catch", "const", "continue", "def", "do", "else", "elsif", "end", "false", "for", "if",
    "impl", "in", "main", "match", "not", "or", "panic", "pub", "return", "self", "spawn", "struct", "then", "throw",
    "trait", "true", "try", "use", "var", "while",
];

/// The functions of a WIT world. WIT has neither `!` nor effects, so none of them has.
#[derive(Clone, Debug)]
pub struct Requirements {
    /// What a plugin exports, with the functions of exported interfaces among the rest.
    pub exports: Interface,
    /// Each imported interface, by its full name, or why Hanki cannot use it. WASI and Hanki's own are left out.
    pub imports: Vec<(String, Result<Interface, String>)>,
    /// The comment on each exported function, by its WIT name.
    comments: HashMap<String, String>,
}

impl Requirements {
    pub fn of(resolve: &Resolve, id: WorldId) -> Result<Requirements, WitError> {
        let world = &resolve.worlds[id];
        let encoded = wit_component::metadata::encode(resolve, id, wit_component::StringEncoding::UTF8, None, false);
        let encoded = encoded.map_err(|error| WitError::Invalid(format!("{error:#}")))?;
        let surface = Surface::of_world(&encoded).map_err(|error| WitError::Invalid(error.to_string()))?;

        let exported = surface.exports.iter().filter(|item| !item.name.starts_with("hanki:plugin/"));
        let exports = interface(camel_name(&world.name), exported).map_err(WitError::Unsupported)?;
        let used = surface.imports.iter().filter(|item| !is_built_in(&item.name) && !item.functions.is_empty());
        let (loose, named): (Vec<&Item>, _) = used.partition(|item| item.is_function);
        let import = |item: &Item| (item.name.clone(), interface(camel_name(item.short_name()), [item].into_iter()));
        let mut imports = Vec::from_iter(named.into_iter().map(import));
        if !loose.is_empty() {
            // This is what `interface_from_wit!` calls them.
            let name = format!("{}-imports", world.name);
            imports.push((name.clone(), interface(camel_name(&name), loose.into_iter())));
        }
        let functions = world.exports.values().flat_map(|item| match item {
            WorldItem::Function(function) => vec![function],
            WorldItem::Interface { id, .. } => resolve.interfaces[*id].functions.values().collect(),
            WorldItem::Type { .. } => Vec::new(),
        });
        let comments = functions.filter_map(|function| Some((name(&function.name), function.docs.contents.clone()?)));
        Ok(Requirements { exports, imports, comments: comments.collect() })
    }

    /// Hanki source that compiles and matches the world, with each body still to be written.
    pub fn starter(&self) -> String {
        let externs = || self.imports.iter().flat_map(|(_, interface)| interface);
        let methods = self.exports.methods.iter().chain(externs().flat_map(|interface| &interface.methods));
        let mut parts = Vec::new();
        methods.flat_map(|method| method.signature.shapes()).for_each(|shape| declare(shape, &mut parts));
        // Only an action may call the host, and nothing says that a host function is pure.
        let bang = if externs().next().is_some() { "!" } else { "" };
        for (name, interface) in &self.imports {
            parts.push(match interface {
                Ok(Interface { name, methods }) => {
                    let lines = methods.iter().map(|method| format!("  {}\n", spelled(&method.signature, "!")));
                    format!("extern {name}\n{}end\n", String::from_iter(lines))
                }
                Err(why) => format!("# The import `{name}` is left out: {why}.\n"),
            });
        }
        for Method { signature, .. } in &self.exports.methods {
            let (mut text, name) = (String::new(), name(&signature.name));
            // Not a doc comment, in which a fenced block would be a test.
            for line in self.comments.get(&name).into_iter().flat_map(|comment| comment.lines()) {
                let _ = writeln!(text, "{}", format!("# {line}").trim_end());
            }
            parts.push(format!(
                "{text}pub {}\n  panic(\"`{name}` is not written yet\")\nend\n",
                spelled(signature, bang)
            ));
        }
        parts.join("\n")
    }
}

fn interface<'a>(name: String, items: impl Iterator<Item = &'a Item>) -> Result<Interface, String> {
    let (mut methods, mut homes) = (Vec::new(), HashMap::new());
    for item in items {
        for Function { name, signature, odd_type } in &item.functions {
            let signature = signature.clone().map_err(|why| format!("`{name}` cannot be in Hanki, because {why}"))?;
            let signature = signature.as_declared();
            let lone = signature.shapes().any(has_tuple_of_one).then_some("tuple of one");
            if let Some(odd) = odd_type.as_deref().or(lone) {
                return Err(format!("`{name}` has a WIT type that Hanki does not have: {odd}"));
            } else if let Some(other) = homes.insert(signature.name.clone(), &item.name) {
                return Err(format!("both `{other}` and `{}` have a `{name}`, and a module has only one", item.name));
            }
            methods.push(Method { signature, has_default: false });
        }
    }
    Ok(Interface { name, methods })
}

fn has_tuple_of_one(shape: &Shape) -> bool {
    matches!(shape, Shape::Tuple(parts) if parts.len() == 1) || shape.parts().any(has_tuple_of_one)
}

fn spelled(signature: &Signature, bang: &str) -> Signature {
    let allowed = |name: &str| if RESERVED.contains(&name) { format!("{name}_") } else { name.to_owned() };
    let mut spelled = Signature { name: allowed(&signature.name) + bang, ..signature.clone() };
    spelled.params.iter_mut().for_each(|param| param.name = allowed(&param.name));
    spelled
}
