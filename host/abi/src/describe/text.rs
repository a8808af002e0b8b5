//! A description, for people.

use std::fmt::{self, Display, Formatter};

use super::{Actor, Case, Description, Function, Import, Type, Typed};
use crate::Hackable;
use crate::display::commas;

impl Display for Description {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (&self.schema, self.abi, &self.target) {
            (Some(schema), Some(abi), Some(target)) => writeln!(f, "A Hanki module ({schema}, ABI {abi}, {target})")?,
            _ => writeln!(f, "A component with no Hanki manifest")?,
        }
        writeln!(f, "Effects: {}", if self.effects.is_empty() { "none".into() } else { commas(&self.effects) })?;
        match self.hackable {
            Some(Hackable::Full) => writeln!(f, "Hackable: it holds its source, and its bindings can be replaced")?,
            Some(Hackable::Read) => writeln!(f, "Hackable for reading: it holds its source")?,
            None => {}
        }
        section(f, "Warnings", self.warnings.iter().cloned())?;
        section(f, "Imports", self.imports.iter().map(Import::to_string))?;
        section(f, "Program", self.main.iter().map(|main| format!("def {main}")))?;
        let constants = self.constants.iter().map(|constant| format!("const {constant}"));
        section(f, "Exports", self.exports.iter().map(|export| format!("def {export}")).chain(constants))?;
        let hidden = self.unexported.iter().map(|hidden| format!("{}, because {}", hidden.name, hidden.reason));
        section(f, "Not callable from outside", hidden)?;
        let externs = self.externs.iter().flat_map(|needed| {
            let methods = needed.methods.iter().map(|method| format!("  def {method}"));
            [format!("extern {}", needed.name)].into_iter().chain(methods)
        });
        section(f, "Externs", externs)?;
        let requires = self.requires.iter().map(|module| match module.effects.is_empty() {
            true => module.path.clone(),
            false => format!("{} [{}]", module.path, commas(&module.effects)),
        });
        section(f, "Requires", requires)?;
        section(f, "Actors", self.actors.iter().flat_map(Actor::lines))?;
        section(f, "Types", self.types.iter().map(Type::to_string))
    }
}

fn section(f: &mut Formatter<'_>, title: &str, lines: impl Iterator<Item = String>) -> fmt::Result {
    let mut lines = lines.peekable();
    if lines.peek().is_some() {
        writeln!(f, "\n{title}")?;
    }
    // The names are the author's, and one with a line break must not pass for a heading.
    lines.try_for_each(|line| writeln!(f, "  {}", line.replace('\n', "\\n")))
}

impl Actor {
    fn lines(&self) -> impl Iterator<Item = String> {
        let head = format!("{}actor {}", if self.public { "pub " } else { "" }, self.name);
        let state = self.state.iter().map(|field| format!("  state {field}"));
        let hooks = self.migrations.iter().map(|hook| format!("  migrate from {}({})", hook.from, commas(&hook.state)));
        [head]
            .into_iter()
            .chain(state)
            .chain(hooks)
            .chain(self.handlers.iter().map(|handler| format!("  on {handler}")))
    }
}

impl Display for Import {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.purpose)?;
        if self.functions.is_empty() { Ok(()) } else { write!(f, " ({})", commas(&self.functions)) }
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.name, commas(&self.params))?;
        if self.result != "()" {
            write!(f, " -> {}", self.result)?;
        }
        let effects = commas(self.effects.iter().cloned().chain(self.throws.iter().map(|ty| format!("throws {ty}"))));
        if effects.is_empty() { Ok(()) } else { write!(f, " [{effects}]") }
    }
}

impl Display for Typed {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.ty)
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Type::Struct { name, fields } => write!(f, "struct {name}({})", commas(fields)),
            Type::Sum { name, variants } => {
                let case = |Case { name, values }: &Case| match values.is_empty() {
                    true => name.clone(),
                    false => format!("{name}({})", commas(values)),
                };
                write!(f, "type {name}: {}", Vec::from_iter(variants.iter().map(case)).join(" | "))
            }
        }
    }
}
