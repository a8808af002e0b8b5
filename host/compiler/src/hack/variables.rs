//! The variables of a prompt, which last from one line's program to the next.

use std::fmt::Write;
use std::sync::Arc;

use hanki_abi::actor::Layout;

use crate::resolve::program::{Item, Program};
use crate::resolve::types::{Head, Ty};

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub is_var: bool,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// The host has it as a message, under this number.
    Stored(u64, Arc<StoredType>),
    /// A function cannot leave its instance, so the line that made it is run again, on the variables that it had.
    Remade(Arc<str>, Arc<[Variable]>),
}

#[derive(Debug)]
pub struct StoredType {
    name: TypeName,
    layout: Layout,
}

/// A type by the names of its parts, which mean the same in the next program.
#[derive(Debug)]
enum TypeName {
    Plain(Ty),
    Tuple(Vec<TypeName>),
    Declared { path: String, name: String, args: Vec<TypeName> },
}

/// Source that binds earlier variables from a function's parameters.
#[derive(Default)]
pub(super) struct Preamble {
    pub text: String,
    /// The name, the type and the host's number of each parameter.
    pub params: Vec<(String, Ty, u64)>,
    /// The variables whose types have been declared anew, so that their values no longer fit.
    pub stale: Vec<String>,
}

impl Variable {
    /// The numbers of all the stored values that it needs.
    pub fn stored(&self) -> Vec<u64> {
        let (mut numbers, mut waiting) = (Vec::new(), vec![self]);
        while let Some(variable) = waiting.pop() {
            match &variable.value {
                Value::Stored(number, _) => numbers.push(*number),
                Value::Remade(_, inputs) => waiting.extend(inputs.iter()),
            }
        }
        numbers
    }

    /// Whether its value can hold handles.
    pub fn holds_handle(&self) -> bool {
        matches!(&self.value, Value::Stored(_, ty) if ty.layout.holds_handle())
    }
}

/// Those that the text may mention.
pub(super) fn mentioned(variables: &[Variable], text: &str) -> Vec<Variable> {
    let words: foldhash::HashSet<&str> = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').collect();
    variables.iter().filter(|variable| words.contains(&*variable.name)).cloned().collect()
}

impl StoredType {
    pub(super) fn of(program: &Program, ty: &Ty) -> Option<StoredType> {
        Some(StoredType { name: TypeName::of(program, ty)?, layout: program.layout(ty).ok()? })
    }
}

impl TypeName {
    fn of(program: &Program, ty: &Ty) -> Option<TypeName> {
        let args = ty.args().iter().map(|arg| TypeName::of(program, arg)).collect::<Option<_>>()?;
        let (module, name) = match ty.head() {
            None => return Some(TypeName::Plain(ty.clone())),
            Some(Head::Tuple) => return Some(TypeName::Tuple(args)),
            Some(Head::Data(id)) if !program.is_nameless(id) => (program.data(id).module, program.data(id).name()),
            Some(Head::Interface(id)) => (program.trait_def(id).module, &*program.trait_def(id).ast.name.text),
            Some(_) => return None,
        };
        Some(TypeName::Declared { path: program.path_of(module).into(), name: name.into(), args })
    }

    fn find(&self, program: &Program) -> Option<Ty> {
        let all = |args: &[TypeName]| args.iter().map(|arg| arg.find(program)).collect::<Option<Vec<Ty>>>();
        match self {
            TypeName::Plain(ty) => Some(ty.clone()),
            TypeName::Tuple(parts) => Some(Ty::node(Head::Tuple, all(parts)?)),
            TypeName::Declared { path, name, args } => {
                match program.module(program.module_at(path)?).scope.items.get(&**name)? {
                    Item::Data(id) if program.data(*id).generics.len() == args.len() => Some(Ty::data(*id, all(args)?)),
                    Item::Trait(id) => Some(Ty::node(Head::Interface(*id), [])),
                    _ => None,
                }
            }
        }
    }
}

impl Preamble {
    /// No name is bound until every value is made, so that the lines that are run again see only what they saw before.
    pub fn bind(&mut self, program: &Program, variables: &[Variable]) {
        let mut bindings = String::new();
        for Variable { name, is_var, value } in variables {
            let hidden = format!("_earlier_{}_{}", self.params.len(), self.text.len());
            match value {
                _ if self.text.len() > crate::MAX_SOURCE_BYTES => return,
                Value::Stored(number, stored) => {
                    let fits = |ty: &Ty| program.layout(ty).is_ok_and(|now| now.same_structure(&stored.layout));
                    let Some(ty) = stored.name.find(program).filter(fits) else {
                        self.stale.push(name.clone());
                        continue;
                    };
                    self.params.push((hidden.clone(), ty, *number));
                }
                Value::Remade(line, inputs) => {
                    let _ = writeln!(self.text, "{hidden} = match 0\n_ -> do");
                    self.bind(program, inputs);
                    let _ = writeln!(self.text, "{line}\n{name}\nend\nend");
                }
            }
            let _ = writeln!(bindings, "{}{name} = {hidden}", if *is_var { "var " } else { "" });
        }
        self.text += &bindings;
    }
}
