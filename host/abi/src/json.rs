//! The JSON form of values, to and from the wire form.

use std::cell::RefCell;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::ser::{Error, Serialize, SerializeMap, SerializeSeq, Serializer};
use serde_json::Value;

use crate::wire::{Reader, WireError, to_string, write_bytes, write_count};
use crate::{Field, Shape};

/// JSON that does not fit its shape.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("at ${path}: {message}")]
pub struct JsonError {
    /// What follows the `$`, as in `.items[2].price`.
    pub path: String,
    pub message: String,
}

/// Appends the default of a field, given its [`Field::default_entry`], and says whether it could.
pub type Defaults<'a> = dyn FnMut(u32, &Shape, &mut Vec<u8>) -> bool + 'a;

/// Appends the wire form of `value`.
pub fn to_wire(value: &Value, shape: &Shape, defaults: &mut Defaults, out: &mut Vec<u8>) -> Result<(), JsonError> {
    let wrong = || error(format!("expected {}, found {}", expectation(shape), Found(value)));
    let mut each = |items: &[Value], shapes: &mut dyn Iterator<Item = &Shape>, out: &mut Vec<u8>| {
        items.iter().zip(shapes).enumerate().try_for_each(|(at, (item, shape))| {
            to_wire(item, shape, defaults, out).map_err(|error| error.within(format!("[{at}]")))
        })
    };
    match (shape, value) {
        (Shape::Unit, Value::Null) => out.push(0),
        (Shape::Bool, Value::Bool(flag)) => out.push(u8::from(*flag)),
        (Shape::Integer(integer), Value::Number(number)) => {
            let number = number.as_i128().filter(|n| (integer.lowest()..=integer.highest()).contains(n));
            out.extend_from_slice(&number.ok_or_else(wrong)?.to_le_bytes()[..integer.bits() as usize / 8]);
        }
        (Shape::F32, Value::Number(number)) => {
            let number = number.as_f64().map(|number| number as f32).filter(|number| number.is_finite());
            out.extend(number.ok_or_else(wrong)?.to_le_bytes());
        }
        (Shape::F64, Value::Number(number)) => out.extend(number.as_f64().ok_or_else(wrong)?.to_le_bytes()),
        (Shape::String, Value::String(text)) => write_bytes(text.as_bytes(), out),
        (Shape::Bytes, Value::String(text)) => write_bytes(&BASE64_STANDARD.decode(text).map_err(|_| wrong())?, out),
        (Shape::List(element) | Shape::Set(element), Value::Array(items)) => {
            write_count(items.len(), out);
            each(items, &mut std::iter::repeat(&**element), out)?;
        }
        (Shape::Map(key, inner), Value::Object(members)) if **key == Shape::String => {
            write_count(members.len(), out);
            for (name, member) in members {
                write_bytes(name.as_bytes(), out);
                to_wire(member, inner, defaults, out).map_err(|error| error.within(format!(".{name}")))?;
            }
        }
        (Shape::Map(key, inner), Value::Array(pairs)) if **key != Shape::String => {
            write_count(pairs.len(), out);
            each(pairs, &mut std::iter::repeat(&Shape::Tuple(vec![(**key).clone(), (**inner).clone()])), out)?;
        }
        (Shape::Option(_), Value::Null) => write_count(0, out),
        (Shape::Option(inner), value) => {
            write_count(1, out);
            to_wire(value, inner, defaults, out)?;
        }
        (Shape::Tuple(parts), Value::Array(items)) if parts.len() == items.len() => {
            each(items, &mut parts.iter(), out)?
        }
        (Shape::Struct { fields, .. }, Value::Object(_)) if fields.is_empty() => out.push(0),
        (Shape::Struct { fields, .. }, Value::Object(members)) => {
            for field in fields {
                let name = json_name(&field.name, &field.json_name);
                field_to_wire(members.get(name), field, defaults, out).map_err(|e| e.within(format!(".{name}")))?;
            }
        }
        (Shape::Sum { .. } | Shape::Result(..), value) => {
            let (name, carried) = match value {
                Value::String(name) => (name, None),
                Value::Object(members) if members.len() == 1 => {
                    members.iter().next().map(|(name, carried)| (name, Some(carried))).ok_or_else(wrong)?
                }
                _ => return Err(wrong()),
            };
            let found = (0..).map_while(|at| case(shape, at)).enumerate().find(|(_, case)| case.0 == name);
            let (position, (_, payload)) = found.ok_or_else(wrong)?;
            write_count(position, out);
            let written = match (payload, carried) {
                ([], None) => Ok(()),
                ([only], Some(carried)) => to_wire(carried, only, defaults, out),
                ([_, _, ..], Some(Value::Array(items))) if items.len() == payload.len() => {
                    each(items, &mut payload.iter(), out)
                }
                ([], _) => return Err(error(format!("expected just \"{name}\", which carries nothing"))),
                ([only], _) => return Err(error(format!("expected {{\"{name}\": {only}}}"))),
                _ => return Err(error(format!("expected {{\"{name}\": […]}} with {} values", payload.len()))),
            };
            written.map_err(|error| error.within(format!(".{name}")))?;
        }
        _ => return Err(wrong()),
    }
    Ok(())
}

/// The compact JSON of the next value. The text is charged to the reader.
pub fn to_text(reader: &mut Reader, shape: &Shape) -> Result<String, WireError> {
    convert(reader, shape, 4, |value| serde_json::to_string(value))
}

/// The next value as a tree, which is charged to the reader.
pub fn to_value(reader: &mut Reader, shape: &Shape) -> Result<Value, WireError> {
    if *shape == Shape::String {
        // A long text is the commonest large reply, and the way below checks it twice.
        let text = reader.bytes()?;
        return reader.charge(text.len()).and_then(|()| to_string(text)).map(Value::String);
    }
    convert(reader, shape, size_of::<Value>(), |value| serde_json::to_value(value))
}

fn field_to_wire(
    value: Option<&Value>,
    field: &Field,
    defaults: &mut Defaults,
    out: &mut Vec<u8>,
) -> Result<(), JsonError> {
    match (value, field.default_entry, &field.shape) {
        (Some(value), _, shape) => to_wire(value, shape, defaults, out),
        (None, Some(entry), shape) if defaults(entry, shape, out) => Ok(()),
        (None, None, shape @ Shape::Option(_)) => to_wire(&Value::Null, shape, defaults, out),
        (None, _, shape) => Err(error(format!("this field is missing; expected {}", expectation(shape)))),
    }
}

fn error(message: String) -> JsonError {
    JsonError { path: String::new(), message }
}

impl JsonError {
    fn within(self, step: String) -> JsonError {
        JsonError { path: step + &self.path, ..self }
    }
}

fn expectation(shape: &Shape) -> String {
    match shape {
        Shape::Unit => "null".into(),
        Shape::Integer(integer) => {
            format!("{shape} (a whole number from {} to {})", integer.lowest(), integer.highest())
        }
        Shape::Bytes => "bytes (a base64 string)".into(),
        Shape::Map(key, _) if **key != Shape::String => format!("{shape} (an array of pairs)"),
        Shape::Map(..) | Shape::Struct { .. } => format!("{shape} (an object)"),
        Shape::List(_) | Shape::Set(_) | Shape::Tuple(_) => format!("{shape} (an array)"),
        Shape::Sum { .. } | Shape::Result(..) => {
            let names: Vec<&str> = (0..).map_while(|at| case(shape, at)).map(|(name, _)| name).collect();
            format!("{shape} (one of {})", names.join(", "))
        }
        _ => shape.to_string(),
    }
}

/// The start of a value, for a message.
struct Found<'a>(&'a Value);

impl fmt::Display for Found<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.0.to_string();
        let shown = text.floor_char_boundary(60);
        write!(f, "{}{}", &text[..shown], if shown < text.len() { "…" } else { "" })
    }
}

fn json_name<'a>(name: &'a str, renamed: &'a Option<String>) -> &'a str {
    renamed.as_deref().unwrap_or(name)
}

/// The JSON name and the payload of the variant at that position in a sum type or a `Result`.
fn case(shape: &Shape, position: usize) -> Option<(&str, &[Shape])> {
    match (shape, position) {
        (Shape::Sum { variants, .. }, _) => {
            variants.get(position).map(|v| (json_name(&v.name, &v.json_name), &*v.payload))
        }
        (Shape::Result(ok, _), 0) => Some(("Ok", std::slice::from_ref(ok))),
        (Shape::Result(_, error), 1) => Some(("Err", std::slice::from_ref(error))),
        _ => None,
    }
}

fn convert<T>(
    reader: &mut Reader,
    shape: &Shape,
    node_size: usize,
    finish: impl FnOnce(&Next) -> serde_json::Result<T>,
) -> Result<T, WireError> {
    // Once the value is known to be well formed, only its size can go wrong.
    reader.clone().skip(shape)?;
    let source = Source { reader: RefCell::new(reader.clone()), node_size };
    let converted = finish(&Next(&source, std::slice::from_ref(shape), false)).map_err(|_| WireError::TooLarge);
    *reader = source.reader.into_inner();
    converted
}

struct Source<'a> {
    reader: RefCell<Reader<'a>>,
    node_size: usize,
}

impl<'a> Source<'a> {
    fn read<T, E: Error>(&self, read: impl FnOnce(&mut Reader<'a>) -> Result<T, WireError>) -> Result<T, E> {
        read(&mut self.reader.borrow_mut()).map_err(E::custom)
    }

    fn charged<'t, E: Error>(&self, text: &'t str) -> Result<&'t str, E> {
        self.read(|reader| reader.charge(text.len() + self.node_size)).map(|()| text)
    }

    fn next<'s>(&'s self, shape: &'s Shape) -> Next<'s, 'a> {
        Next(self, std::slice::from_ref(shape), false)
    }
}

/// The next values of a source, read as they are serialised. The flag makes an array of even one.
struct Next<'s, 'a>(&'s Source<'a>, &'s [Shape], bool);

impl Serialize for Next<'_, '_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Next(source, shapes, as_array) = *self;
        source.charged::<S::Error>("")?;
        let ([shape], false) = (shapes, as_array) else {
            return out.collect_seq(shapes.iter().map(|shape| source.next(shape)));
        };
        match shape {
            Shape::Unit => source.read(Reader::unit).and_then(|()| out.serialize_unit()),
            Shape::Bool => out.serialize_bool(source.read(Reader::bool)?),
            Shape::Integer(integer) => {
                let (mut wide, spare) = ([0; 8], 64 - integer.bits());
                let size = integer.bits() as usize / 8;
                wide[8 - size..].copy_from_slice(source.read(|reader| reader.take(size))?);
                if integer.is_signed() {
                    out.serialize_i64(i64::from_le_bytes(wide) >> spare)
                } else {
                    out.serialize_u64(u64::from_le_bytes(wide) >> spare)
                }
            }
            Shape::F32 => out.serialize_f32(f32::from_le_bytes(source.read(Reader::array)?)),
            Shape::F64 => out.serialize_f64(f64::from_le_bytes(source.read(Reader::array)?)),
            Shape::String => out.serialize_str(source.charged(source.read(Reader::string)?)?),
            Shape::Bytes => out.serialize_str(source.charged(&BASE64_STANDARD.encode(source.read(Reader::bytes)?))?),
            Shape::List(element) | Shape::Set(element) => {
                let mut list = out.serialize_seq(None)?;
                (0..source.read(Reader::count)?).try_for_each(|_| list.serialize_element(&source.next(element)))?;
                list.end()
            }
            Shape::Map(key, value) if **key == Shape::String => {
                let mut map = out.serialize_map(None)?;
                (0..source.read(Reader::count)?)
                    .try_for_each(|_| map.serialize_entry(&source.next(key), &source.next(value)))?;
                map.end()
            }
            Shape::Map(key, value) => {
                let (mut list, pair) = (out.serialize_seq(None)?, (source.next(key), source.next(value)));
                (0..source.read(Reader::count)?).try_for_each(|_| list.serialize_element(&pair))?;
                list.end()
            }
            Shape::Option(inner) if source.read(|reader| reader.tag(2))? == 1 => source.next(inner).serialize(out),
            Shape::Option(_) => out.serialize_none(),
            Shape::Tuple(parts) => Next(source, parts, true).serialize(out),
            Shape::Struct { fields, .. } => {
                if fields.is_empty() {
                    source.read::<_, S::Error>(Reader::unit)?;
                }
                let mut map = out.serialize_map(Some(fields.len()))?;
                for Field { name, json_name: renamed, shape, .. } in fields {
                    map.serialize_entry(source.charged(json_name(name, renamed))?, &source.next(shape))?;
                }
                map.end()
            }
            Shape::Sum { .. } | Shape::Result(..) => {
                let position = source.read(|reader| reader.tag(usize::MAX))?;
                match case(shape, position).ok_or_else(|| S::Error::custom("no such variant"))? {
                    (name, []) => out.serialize_str(source.charged(name)?),
                    (name, payload) => out.collect_map([(source.charged(name)?, Next(source, payload, false))]),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Integer;
    use crate::examples::{INT, record, sum};

    fn through(shape: &Shape, text: &str) -> Result<String, String> {
        let mut wire = Vec::new();
        let mut seven = |_, _: &Shape, out: &mut Vec<u8>| {
            out.extend(7i64.to_le_bytes());
            true
        };
        to_wire(&text.parse().unwrap(), shape, &mut seven, &mut wire).map_err(|error| error.to_string())?;
        Ok(Reader::new(&wire, usize::MAX).whole(|reader| to_text(reader, shape)).unwrap())
    }

    #[test]
    fn every_form_comes_back_as_it_went() {
        let choice = sum("C", [("A", vec![]), ("B", vec![INT]), ("C", vec![INT, Shape::Bytes])]);
        let map = |key| Shape::Map(Box::new(key), Box::new(Shape::Option(Box::new(Shape::Bool))));
        for (shape, text) in [
            (Shape::List(Box::new(choice)), r#"["A",{"B":-9007199254740993},{"C":[1,"aGk="]}]"#),
            (map(Shape::String), r#"{"é":true,"a":null}"#),
            (map(Shape::Integer(Integer::I8)), "[[-128,false]]"),
            (Shape::Tuple(vec![Shape::Unit, record("E", []), Shape::F32, Shape::F64]), "[null,{},0.1,2.0]"),
            (Shape::Result(Box::new(Shape::Integer(Integer::U64)), Box::new(INT)), r#"{"Ok":18446744073709551615}"#),
        ] {
            assert_eq!(through(&shape, text).as_deref(), Ok(text));
        }
    }

    #[test]
    fn missing_fields_are_filled_and_unknown_ones_skipped() {
        let mut shape = record("R", [("a", INT), ("b", Shape::Option(Box::new(INT))), ("order_id", Shape::F64)]);
        let Shape::Struct { fields, .. } = &mut shape else { unreachable!() };
        (fields[0].default_entry, fields[2].json_name) = (Some(0), Some("orderId".into()));
        assert_eq!(through(&shape, r#"{"orderId":1,"z":[]}"#).unwrap(), r#"{"a":7,"b":null,"orderId":1.0}"#);
        assert_eq!(through(&shape, "{}").unwrap_err(), "at $.orderId: this field is missing; expected float");
    }

    #[test]
    fn errors_have_a_path() {
        let shape = record("R", [("items", Shape::List(Box::new(record("I", [("n", Shape::Integer(Integer::U8))]))))]);
        for found in ["256", "-1", "1.5", "\"1\""] {
            let error = through(&shape, &format!(r#"{{"items":[{{"n":1}},{{"n":{found}}}]}}"#)).unwrap_err();
            assert_eq!(error, format!("at $.items[1].n: expected u8 (a whole number from 0 to 255), found {found}"));
        }
    }

    #[test]
    fn long_names_cannot_blow_a_small_message_up() {
        let shape = Shape::List(Box::new(record("R", [(&"n".repeat(1000), Shape::Bool)])));
        let wire = [&[100, 0, 0, 0][..], &[0; 100]].concat();
        assert_eq!(to_text(&mut Reader::new(&wire, 50_000), &shape), Err(WireError::TooLarge));
    }
}
