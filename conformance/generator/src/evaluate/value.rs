//! Values, and what comes with every type: equality, order and the text form.

use std::cmp::Ordering;
use std::fmt::Write;
use std::rc::Rc;

use crate::tree::{Expr, Literal, Module, Name};
use crate::types::{Head, Ty, Width};

/// Cloning one copies all of it, so that no change can be seen through another name.
#[derive(Clone, Debug)]
pub enum Value {
    Bool(bool),
    Int(Width, i128),
    F32(f32),
    F64(f64),
    Text(String),
    Tuple(Vec<Value>),
    /// Also bytes, which compare and print as a list does.
    List(Vec<Value>),
    Set(Vec<Value>),
    /// Pairs, in order of insertion.
    Map(Vec<(Value, Value)>),
    /// declaration, variant, fields
    Data(usize, usize, Vec<Value>),
    Function(usize),
    Closure(Rc<Closure>),
}

#[derive(Debug)]
pub struct Closure {
    pub captured: Vec<(Name, Value)>,
    pub names: Vec<Name>,
    pub body: Expr,
}

impl PartialEq for Value {
    fn eq(&self, other: &Value) -> bool {
        use Value::*;
        match (self, other) {
            (Set(a), Set(b)) => a.len() == b.len() && a.iter().all(|element| b.contains(element)),
            (Map(a), Map(b)) => a.len() == b.len() && a.iter().all(|entry| b.contains(entry)),
            (Tuple(a), Tuple(b)) | (List(a), List(b)) => a == b,
            (Data(_, i, a), Data(_, j, b)) => (i, a) == (j, b),
            _ => self.partial_cmp(other) == Some(Ordering::Equal),
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Value) -> Option<Ordering> {
        use Value::*;
        match (self, other) {
            (Bool(a), Bool(b)) => a.partial_cmp(b),
            (Int(_, a), Int(_, b)) => a.partial_cmp(b),
            (F32(a), F32(b)) => a.partial_cmp(b),
            (F64(a), F64(b)) => a.partial_cmp(b),
            (Text(a), Text(b)) => a.partial_cmp(b),
            (Tuple(a), Tuple(b)) | (List(a), List(b)) => a.partial_cmp(b),
            (Data(_, i, a), Data(_, j, b)) => (i, a).partial_cmp(&(j, b)),
            _ => None,
        }
    }
}

impl Value {
    pub const UNIT: Value = Value::Tuple(Vec::new());

    pub fn int(n: usize) -> Value {
        Value::Int(Width::INT, n as i128)
    }

    pub fn text(text: &str) -> Value {
        Value::Text(text.into())
    }

    pub fn option(value: Option<Value>) -> Value {
        Value::Data(crate::types::OPTION, value.is_some().into(), value.into_iter().collect())
    }

    pub fn of(literal: &Literal, ty: &Ty) -> Value {
        match (literal, ty.head) {
            (Literal::Bool(value), _) => Value::Bool(*value),
            (Literal::Int(n), Head::Int(width)) => Value::Int(width, *n),
            (Literal::Int(n), _) => Value::Int(Width::INT, *n),
            (Literal::Float(x), Head::F32) => Value::F32(*x as f32),
            (Literal::Float(x), _) => Value::F64(*x),
            (Literal::Text(text), _) => Value::text(text),
        }
    }

    /// What a `Some` or an `Ok` holds.
    pub fn inside(&self) -> Option<Value> {
        match self {
            Value::Data(crate::types::OPTION, 1, fields) | Value::Data(crate::types::RESULT, 0, fields) => {
                fields.first().cloned()
            }
            _ => None,
        }
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Value::Bool(true))
    }

    /// The cost of a copy.
    pub fn weight(&self) -> usize {
        1 + match self {
            Value::Text(text) => text.len() / 8,
            Value::Tuple(parts) | Value::List(parts) | Value::Set(parts) | Value::Data(_, _, parts) => {
                parts.iter().map(Value::weight).sum()
            }
            Value::Map(entries) => entries.iter().map(|(key, value)| key.weight() + value.weight()).sum(),
            _ => 0,
        }
    }

    /// The order of a sort, which is total on floats. There is none at a NaN, as its sign is the machine's choice.
    pub fn sort_order(&self, other: &Value) -> Option<Ordering> {
        use Value::*;
        match (self, other) {
            (F32(a), F32(b)) => a.partial_cmp(b).map(|_| a.total_cmp(b)),
            (F64(a), F64(b)) => a.partial_cmp(b).map(|_| a.total_cmp(b)),
            (Data(_, i, _), Data(_, j, _)) if i != j => Some(i.cmp(j)),
            (Tuple(a), Tuple(b)) | (List(a), List(b)) | (Data(_, _, a), Data(_, _, b)) => {
                let mut orders = a.iter().zip(b).map(|(a, b)| a.sort_order(b));
                orders.find(|order| *order != Some(Ordering::Equal)).unwrap_or(Some(a.len().cmp(&b.len())))
            }
            _ => self.partial_cmp(other),
        }
    }

    /// The text form of a value that stands alone.
    pub fn show(&self, module: &Module) -> String {
        if let Value::Text(text) = self {
            return text.clone();
        }
        let mut out = String::new();
        self.write(module, &mut out);
        out
    }

    fn write(&self, module: &Module, out: &mut String) {
        let plain = |_: usize, value: &Value, out: &mut String| value.write(module, out);
        match self {
            Value::Bool(value) => write!(out, "{value}").unwrap(),
            Value::Int(_, n) => write!(out, "{n}").unwrap(),
            Value::F32(x) => write!(out, "{x:?}").unwrap(),
            Value::F64(x) => write!(out, "{x:?}").unwrap(),
            Value::Text(text) => write!(out, "{text:?}").unwrap(),
            Value::Tuple(parts) => enclose(['(', ')'], parts, out, plain),
            Value::List(parts) => enclose(['[', ']'], parts, out, plain),
            Value::Set(parts) => enclose(['{', '}'], parts, out, plain),
            Value::Map(entries) => enclose(['{', '}'], entries, out, |_, (key, value), out| {
                key.write(module, out);
                out.push_str(": ");
                value.write(module, out);
            }),
            Value::Data(id, variant, fields) => {
                let declaration = &module.declarations[*id];
                out.push_str(&declaration.variants[*variant].name);
                if !fields.is_empty() {
                    enclose(['(', ')'], fields, out, |position, value, out| {
                        if declaration.is_struct {
                            write!(out, "f{position}: ").unwrap();
                        }
                        value.write(module, out);
                    });
                }
            }
            Value::Function(_) | Value::Closure(_) => unreachable!("a function has no text form"),
        }
    }
}

fn enclose<T>([open, close]: [char; 2], parts: &[T], out: &mut String, write: impl Fn(usize, &T, &mut String)) {
    out.push(open);
    for (position, part) in parts.iter().enumerate() {
        if position > 0 {
            out.push_str(", ");
        }
        write(position, part, out);
    }
    out.push(close);
}
