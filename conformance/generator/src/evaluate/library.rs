//! The members of strings, collections, options and results.

use std::ops::Range;

use super::{Fault, Flow, Machine, Stop, Value, numbers};
use crate::tree::Operator;
use crate::types::{Head, OPTION, Ty, Width};

pub fn set_of(elements: impl IntoIterator<Item = Value>) -> Value {
    let mut set = Vec::new();
    for element in elements {
        if !set.contains(&element) {
            set.push(element);
        }
    }
    Value::Set(set)
}

/// A key that comes again replaces the value in position.
pub fn map_of<'a>(pairs: impl Iterator<Item = &'a [Value]>) -> Value {
    let mut entries: Vec<(Value, Value)> = Vec::new();
    for pair in pairs {
        match entries.iter_mut().find(|entry| entry.0 == pair[0]) {
            Some(entry) => entry.1 = pair[1].clone(),
            None => entries.push((pair[0].clone(), pair[1].clone())),
        }
    }
    Value::Map(entries)
}

impl Machine<'_> {
    pub(super) fn member(&mut self, name: &str, values: &mut [Value], result: &Ty) -> Flow {
        if let "measure" | "grow" | "describe" = name {
            return self.call(self.implementation(name, &values[0]).ok_or(Stop::Undecided)?, values);
        }
        let (receiver, rest) = values.split_first_mut().ok_or(Stop::Undecided)?;
        let value = match (name, receiver) {
            ("to_string", value) => Value::Text(value.show(self.module)),
            ("assert", value) => value.is_true().then_some(Value::UNIT).ok_or(Stop::Fault(Fault::Assertion))?,
            ("List.filled", n) => Value::List(vec![rest[0].clone(); count(n)?]),
            ("List.range", from) => Value::List((count(from)?..count(&rest[0])?).map(Value::int).collect()),
            ("Set.from", Value::List(elements)) => set_of(elements.clone()),
            ("bytes.from", list) => list.clone(),
            ("Map.from", Value::List(pairs)) => map_of(
                pairs.iter().filter_map(|pair| if let Value::Tuple(pair) = pair { Some(&pair[..]) } else { None }),
            ),
            (_, Value::Int(width, n)) => numbers::integer_method(name, *width, *n, rest, result)?,
            (_, Value::F32(x)) => numbers::float_method(name, f64::from(*x), rest, |x| Value::F32(x as f32))?,
            (_, Value::F64(x)) => numbers::float_method(name, *x, rest, Value::F64)?,
            (_, Value::Text(text)) => text_method(name, text, rest)?,
            (_, Value::List(list)) => self.list_method(name, list, rest, result)?,
            (_, Value::Set(set)) => set_method(name, set, rest)?,
            (_, Value::Map(entries)) => map_method(name, entries, rest)?,
            (_, wrapped) => self.option_method(name, wrapped, rest)?,
        };
        self.spend(value.weight())?;
        Ok(value)
    }

    fn option_method(&mut self, name: &str, wrapped: &Value, rest: &[Value]) -> Flow {
        Ok(match (name, wrapped.inside(), wrapped) {
            ("is_some" | "is_ok", inside, _) => Value::Bool(inside.is_some()),
            ("is_none" | "is_err", inside, _) => Value::Bool(inside.is_none()),
            ("unwrap", inside, _) => inside.ok_or(Stop::Fault(Fault::Panic))?,
            ("unwrap_or", inside, _) => inside.unwrap_or_else(|| rest[0].clone()),
            ("map", Some(inside), Value::Data(id, variant, _)) => {
                Value::Data(*id, *variant, vec![self.apply(&rest[0], &[inside])?])
            }
            ("and_then", Some(inside), Value::Data(OPTION, ..)) => self.apply(&rest[0], &[inside])?,
            ("map" | "and_then", None, _) => wrapped.clone(),
            _ => return Err(Stop::Undecided),
        })
    }

    fn list_method(&mut self, name: &str, list: &mut Vec<Value>, rest: &[Value], result: &Ty) -> Flow {
        let length = list.len();
        Ok(match (name, rest) {
            ("len", _) => Value::int(length),
            ("is_empty", _) => Value::Bool(length == 0),
            ("get", [at]) => Value::option(below(at, length).ok().map(|at| list[at].clone())),
            ("first", _) => Value::option(list.first().cloned()),
            ("last", _) => Value::option(list.last().cloned()),
            ("index_of", [x]) => Value::option(list.iter().position(|element| element == x).map(Value::int)),
            ("contains", [x]) => Value::Bool(list.contains(x)),
            ("min", _) => Value::option(sorted(list, list)?.first().cloned()),
            ("max", _) => Value::option(sorted(list, list)?.pop()),
            ("sorted", _) => Value::List(sorted(list, list)?),
            ("sorted_by_key", [key]) => Value::List(self.sorted_by_key(list, key)?),
            ("reversed", _) => Value::List(list.iter().rev().cloned().collect()),
            ("slice", [from, to]) => Value::List(list[span(from, to, length)?].to_vec()),
            ("take", [n]) => Value::List(list.iter().take(count(n)?).cloned().collect()),
            ("drop", [n]) => Value::List(list.iter().skip(count(n)?).cloned().collect()),
            ("to_list", _) => Value::List(list.clone()),
            ("enumerate", _) => pairs((0..).map(Value::int), list),
            ("zip", [Value::List(other)]) => pairs(list.iter().cloned(), other),
            ("join", [Value::Text(between)]) => {
                Value::Text(list.iter().map(|part| part.show(self.module)).collect::<Vec<_>>().join(between))
            }
            ("sum", _) => {
                let Head::Int(width) = result.head else { return Err(Stop::Undecided) };
                list.iter().try_fold(Value::Int(width, 0), |sum, n| numbers::binary(Operator::Add, sum, n.clone()))?
            }
            ("fold", [start, f]) => list.iter().try_fold(start.clone(), |sum, x| self.apply(f, &[sum, x.clone()]))?,
            ("find", [f]) => Value::option(self.first_where(list, f, true)?),
            ("any", [f]) => Value::Bool(self.first_where(list, f, true)?.is_some()),
            ("all", [f]) => Value::Bool(self.first_where(list, f, false)?.is_none()),
            ("map" | "flat_map" | "filter" | "count" | "group_by", [f]) => gather(name, list, self.each(list, f)?),
            ("pop", _) => Value::option(list.pop()),
            ("remove", [at]) => list.remove(below(at, length)?),
            _ => {
                match (name, rest) {
                    ("push", [x]) => list.push(x.clone()),
                    ("insert", [at, x]) => list.insert(below(at, length + 1)?, x.clone()),
                    ("swap", [i, j]) => list.swap(below(i, length)?, below(j, length)?),
                    ("extend", [Value::List(more)]) => list.extend_from_slice(more),
                    ("clear", _) => list.clear(),
                    ("reverse", _) => list.reverse(),
                    ("sort", _) => *list = sorted(list, list)?,
                    ("sort_by_key", [key]) => *list = self.sorted_by_key(list, key)?,
                    _ => return Err(Stop::Undecided),
                }
                Value::UNIT
            }
        })
    }

    fn each(&mut self, list: &[Value], f: &Value) -> Flow<Vec<Value>> {
        list.chunks(1).map(|element| self.apply(f, element)).collect()
    }

    fn first_where(&mut self, list: &[Value], f: &Value, wanted: bool) -> Flow<Option<Value>> {
        for element in list.chunks(1) {
            if self.apply(f, element)?.is_true() == wanted {
                return Ok(Some(element[0].clone()));
            }
        }
        Ok(None)
    }

    /// When and how often a sort asks for a key is left open, so a key that throws or faults decides nothing.
    fn sorted_by_key(&mut self, list: &[Value], key: &Value) -> Flow<Vec<Value>> {
        sorted(list, &self.each(list, key).map_err(|_| Stop::Undecided)?)
    }
}

/// Makes the result of a method that has asked a function about each element.
fn gather(name: &str, list: &[Value], answers: Vec<Value>) -> Value {
    let with = |wanted: &Value| {
        list.iter().zip(&answers).filter(|pair| pair.1 == wanted).map(|pair| pair.0.clone()).collect::<Vec<_>>()
    };
    match name {
        "filter" => Value::List(with(&Value::Bool(true))),
        "count" => Value::int(with(&Value::Bool(true)).len()),
        "group_by" => {
            let groups: Vec<_> = answers.iter().map(|key| [key.clone(), Value::List(with(key))]).collect();
            map_of(groups.iter().map(|group| &group[..]))
        }
        "flat_map" => {
            let parts =
                answers.into_iter().filter_map(|part| if let Value::List(part) = part { Some(part) } else { None });
            Value::List(parts.flatten().collect())
        }
        _ => Value::List(answers),
    }
}

/// A stable insertion sort.
fn sorted(list: &[Value], keys: &[Value]) -> Flow<Vec<Value>> {
    let mut order: Vec<usize> = Vec::new();
    for (next, key) in keys.iter().enumerate() {
        let mut at = 0;
        for &earlier in &order {
            at += usize::from(keys[earlier].sort_order(key).ok_or(Stop::Undecided)?.is_le());
        }
        order.insert(at, next);
    }
    Ok(order.into_iter().map(|position| list[position].clone()).collect())
}

fn pairs(firsts: impl Iterator<Item = Value>, seconds: &[Value]) -> Value {
    Value::List(firsts.zip(seconds).map(|(first, second)| Value::Tuple(vec![first, second.clone()])).collect())
}

fn below(index: &Value, limit: usize) -> Flow<usize> {
    match index {
        Value::Int(_, n) if (0..limit as i128).contains(n) => Ok(*n as usize),
        _ => Err(Stop::Fault(Fault::Index)),
    }
}

fn span(from: &Value, to: &Value, length: usize) -> Flow<Range<usize>> {
    let to = below(to, length + 1)?;
    Ok(below(from, to + 1)?..to)
}

/// A negative count is left open, and a large one is only slow.
fn count(n: &Value) -> Flow<usize> {
    below(n, 64).map_err(|_| Stop::Undecided)
}

fn text_method(name: &str, text: &str, rest: &[Value]) -> Flow {
    let list = |parts: &mut dyn Iterator<Item = &str>| Value::List(parts.map(Value::text).collect());
    let byte = |byte: u8| Value::Int(Width::BYTE, byte.into());
    Ok(match (name, rest) {
        ("len", _) => Value::int(text.len()),
        ("is_empty", _) => Value::Bool(text.is_empty()),
        ("slice", [from, to]) => Value::text(text.get(span(from, to, text.len())?).ok_or(Stop::Fault(Fault::Index))?),
        ("byte_at", [at]) => byte(text.as_bytes()[below(at, text.len())?]),
        ("to_bytes", _) => Value::List(text.bytes().map(byte).collect()),
        ("trim", _) => Value::text(text.trim()),
        ("repeat", [n]) => Value::Text(text.repeat(count(n)?)),
        ("parse_int", _) => Value::option(text.parse::<i64>().ok().map(|n| Value::Int(Width::INT, n.into()))),
        ("words", _) => list(&mut text.split_whitespace()),
        ("lines", _) => list(&mut text.lines()),
        ("chars", _) => list(&mut text.split_inclusive(|_| true)),
        ("contains", [Value::Text(part)]) => Value::Bool(text.contains(part)),
        ("starts_with", [Value::Text(part)]) => Value::Bool(text.starts_with(part)),
        ("ends_with", [Value::Text(part)]) => Value::Bool(text.ends_with(part)),
        ("find", [Value::Text(part)]) => Value::option(text.find(part).map(Value::int)),
        ("strip_prefix", [Value::Text(part)]) => Value::option(text.strip_prefix(part).map(Value::text)),
        ("split", [Value::Text(part)]) if !part.is_empty() => list(&mut text.split(part)),
        ("split_once", [Value::Text(part)]) => {
            Value::option(text.split_once(part).map(|(a, b)| Value::Tuple(vec![Value::text(a), Value::text(b)])))
        }
        ("replace", [Value::Text(old), Value::Text(new)]) if !old.is_empty() => Value::Text(text.replace(old, new)),
        _ => return Err(Stop::Undecided),
    })
}

fn set_method(name: &str, set: &mut Vec<Value>, rest: &[Value]) -> Flow {
    let position = set.iter().position(|element| Some(element) == rest.first());
    Ok(match (name, rest) {
        ("len", _) => Value::int(set.len()),
        ("contains", _) => Value::Bool(position.is_some()),
        ("insert", [x]) => {
            set.extend(position.is_none().then(|| x.clone()));
            Value::Bool(position.is_none())
        }
        ("remove", _) => Value::Bool(position.map(|position| set.remove(position)).is_some()),
        ("to_list", _) => Value::List(set.clone()),
        ("union", [Value::Set(other)]) => set_of(set.iter().chain(other).cloned()),
        ("intersection", [Value::Set(other)]) => set_of(set.iter().filter(|x| other.contains(x)).cloned()),
        ("difference", [Value::Set(other)]) => set_of(set.iter().filter(|x| !other.contains(x)).cloned()),
        _ => return Err(Stop::Undecided),
    })
}

fn map_method(name: &str, entries: &mut Vec<(Value, Value)>, rest: &[Value]) -> Flow {
    let position = entries.iter().position(|entry| Some(&entry.0) == rest.first());
    let (keys, values): (Vec<Value>, Vec<Value>) = entries.iter().cloned().unzip();
    Ok(match name {
        "len" => Value::int(entries.len()),
        "contains" => Value::Bool(position.is_some()),
        "get" => Value::option(position.map(|position| values[position].clone())),
        "remove" => Value::option(position.map(|position| entries.remove(position).1)),
        "keys" => Value::List(keys),
        "values" => Value::List(values),
        "entries" => pairs(keys.into_iter(), &values),
        "clear" => {
            entries.clear();
            Value::UNIT
        }
        _ => return Err(Stop::Undecided),
    })
}
