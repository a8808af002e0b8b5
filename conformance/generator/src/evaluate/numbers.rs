//! Operators, and the methods of numbers. Integers are worked out exactly, then checked against their width.

use std::ops::{Add, Div, Mul, Rem, Sub};

use super::{Fault, Flow, Stop, Value};
use crate::tree::Operator;
use crate::types::{Head, Ty, Width};

pub fn negate(value: Value) -> Flow {
    match value {
        Value::Int(width, n) => within(width, Some(-n), Fault::Overflow),
        Value::F32(x) => Ok(Value::F32(-x)),
        Value::F64(x) => Ok(Value::F64(-x)),
        _ => Err(Stop::Undecided),
    }
}

pub fn binary(operator: Operator, left: Value, right: Value) -> Flow {
    use Operator::*;
    Ok(match (operator, left, right) {
        (Equal, a, b) => Value::Bool(a == b),
        (NotEqual, a, b) => Value::Bool(a != b),
        (Less, a, b) => Value::Bool(a < b),
        (LessOrEqual, a, b) => Value::Bool(a <= b),
        (Greater, a, b) => Value::Bool(a > b),
        (GreaterOrEqual, a, b) => Value::Bool(a >= b),
        (_, Value::Int(width, a), Value::Int(_, b)) => integer(operator, width, a, b)?,
        (_, Value::F32(a), Value::F32(b)) => Value::F32(float(operator, a, b)?),
        (_, Value::F64(a), Value::F64(b)) => Value::F64(float(operator, a, b)?),
        (Add, Value::Text(a), Value::Text(b)) => Value::Text(a + &b),
        (Add, Value::List(a), Value::List(b)) => Value::List([a, b].concat()),
        _ => return Err(Stop::Undecided),
    })
}

fn within(width: Width, exact: Option<i128>, fault: Fault) -> Flow {
    exact.filter(|&n| width.holds(n)).map(|n| Value::Int(width, n)).ok_or(Stop::Fault(fault))
}

fn integer(operator: Operator, width: Width, a: i128, b: i128) -> Flow {
    use Operator::*;
    let exact = match operator {
        Divide | Remainder if b == 0 => return Err(Stop::Fault(Fault::DivisionByZero)),
        ShiftLeft | ShiftRight if !(0..width.bits.into()).contains(&b) => return Err(Stop::Fault(Fault::Shift)),
        Add => a.checked_add(b),
        Subtract => a.checked_sub(b),
        Multiply => a.checked_mul(b),
        Divide => Some(a / b),
        // As in Rust, a remainder overflows when its quotient does.
        Remainder => width.holds(a / b).then_some(a % b),
        BitAnd => Some(a & b),
        BitOr => Some(a | b),
        BitXor => Some(a ^ b),
        ShiftLeft => Some(width.wrap(a << b)),
        ShiftRight => Some(a >> b),
        _ => return Err(Stop::Undecided),
    };
    within(width, exact, Fault::Overflow)
}

fn float<F>(operator: Operator, a: F, b: F) -> Flow<F>
where
    F: Add<Output = F> + Sub<Output = F> + Mul<Output = F> + Div<Output = F> + Rem<Output = F>,
{
    match operator {
        Operator::Add => Ok(a + b),
        Operator::Subtract => Ok(a - b),
        Operator::Multiply => Ok(a * b),
        Operator::Divide => Ok(a / b),
        Operator::Remainder => Ok(a % b),
        _ => Err(Stop::Undecided),
    }
}

pub fn integer_method(name: &str, width: Width, a: i128, rest: &[Value], result: &Ty) -> Flow {
    let wrapped = |n| Value::Int(width, width.wrap(n));
    let checked = |exact| Value::option(within(width, exact, Fault::Overflow).ok());
    let b = if let [Value::Int(_, b)] = rest { *b } else { 0 };
    Ok(match (name, result.head) {
        ("abs", _) => within(width, Some(a.abs()), Fault::Overflow)?,
        ("min", _) => wrapped(a.min(b)),
        ("max", _) => wrapped(a.max(b)),
        ("pow", _) => within(width, a.checked_pow(b.try_into().map_err(|_| Stop::Undecided)?), Fault::Overflow)?,
        ("wrapping_add", _) => wrapped(a + b),
        ("wrapping_sub", _) => wrapped(a - b),
        ("wrapping_mul", _) => wrapped(a.wrapping_mul(b)),
        ("checked_add", _) => checked(a.checked_add(b)),
        ("checked_sub", _) => checked(a.checked_sub(b)),
        ("checked_mul", _) => checked(a.checked_mul(b)),
        ("to_hex", _) if a >= 0 => Value::Text(format!("{a:x}")),
        ("to_float", _) => Value::F64(a as f64),
        (_, Head::Int(to)) if name.starts_with("to_") => within(to, Some(a), Fault::Conversion)?,
        (_, Head::Int(to)) if name.starts_with("wrap_") => Value::Int(to, to.wrap(a)),
        _ => return Err(Stop::Undecided),
    })
}

/// An `f32` is widened for these, and the answer narrowed again, which loses nothing.
pub fn float_method(name: &str, x: f64, rest: &[Value], make: fn(f64) -> Value) -> Flow {
    let y = match rest {
        [Value::F32(y)] => f64::from(*y),
        [Value::F64(y)] => *y,
        _ => 1.0,
    };
    Ok(match (name, rest) {
        // Either zero may be the answer.
        ("min" | "max", _) if x == 0.0 && y == 0.0 => return Err(Stop::Undecided),
        ("min", _) => make(x.min(y)),
        ("max", _) => make(x.max(y)),
        ("abs", _) => make(x.abs()),
        ("sqrt", _) => make(x.sqrt()),
        ("floor", _) => make(x.floor()),
        ("ceil", _) => make(x.ceil()),
        ("round", _) => make(x.round()),
        ("is_nan", _) => Value::Bool(x.is_nan()),
        ("to_int", _) => within(Width::INT, (!x.is_nan()).then_some(x as i128), Fault::Conversion)?,
        _ => return Err(Stop::Undecided),
    })
}
