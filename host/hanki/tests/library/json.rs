//! `json` against `serde_json`.

use std::collections::BTreeMap;

use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::Index;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Subject, check};

fn subject() -> Subject {
    Subject::new(include_str!("json.hk"))
}

/// Decodes as that kind and encodes again, or gives the error's path and message.
fn read(subject: &Subject, kind: &str, text: &str) -> Result<String, (String, String)> {
    serde_json::from_value(subject.call("read", json!([kind, text]))).unwrap()
}

const TEXT: &str = r#"([\x00-\x1f"\\/é😀]|[ -~]{1,12}){0,5}"#;

fn document() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (any::<i64>(), 0..64).prop_map(|(n, shift)| Value::from(n >> shift)),
        (any::<i32>(), 1..999).prop_map(|(n, parts)| Value::from(f64::from(n | 1) / f64::from(parts))),
        TEXT.prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 40, 5, |inner| {
        prop_oneof![vec(inner.clone(), 0..5).prop_map(Value::from), vec((TEXT, inner), 0..5).prop_map(Value::from_iter)]
    })
}

#[test]
fn documents_come_back_as_serde_writes_them() {
    let subject = subject();
    check(document(), |document| {
        let (compact, pretty) = (document.to_string(), format!("{document:#}"));
        let as_windows_saves = format!("\u{feff}{}\r\n", pretty.replace('\n', "\r\n\t"));
        assert_eq!(read(&subject, "any", &as_windows_saves), Ok(compact.clone()));
        let escaped = compact.replace('é', r"\u00E9").replace('😀', r"\ud83d\ude00").replace('/', r"\/");
        assert_eq!(subject.call("pretty", json!([escaped])), pretty);
    });
}

/// Up to two small edits, most of which leave no JSON.
fn edits() -> impl Strategy<Value = Vec<(Index, usize, String)>> {
    vec((any::<Index>(), 0..3_usize, r#"[-+.eE0-9,:"\\u\[\]{} tn\n]?|null|\\ud83d|1e999"#), 0..3)
}

fn edited(mut text: String, edits: Vec<(Index, usize, String)>) -> String {
    for (at, removed, added) in edits {
        let at = text.floor_char_boundary(at.index(text.len() + 1));
        text.replace_range(at..text.ceil_char_boundary(at + removed), &added);
    }
    text
}

/// Equal, but that a round integer past `i64` may have become a float.
fn alike(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| alike(a, b)),
        (Value::Object(a), Value::Object(b)) => a.keys().eq(b.keys()) && a.iter().all(|(key, a)| alike(a, &b[key])),
        _ => a == b || a.is_f64() && !b.is_i64() && a.as_f64() == b.as_f64(),
    }
}

#[test]
fn spoiled_documents_are_refused_as_serde_refuses_them() {
    let subject = subject();
    check((document(), edits()), |(document, edits)| {
        let text = edited(document.to_string(), edits);
        let expected = serde_json::from_str::<Value>(&text);
        match (read(&subject, "any", &text), &expected) {
            (Ok(found), Ok(expected)) => assert!(alike(&found.parse().unwrap(), expected), "{found}"),
            // Where serde rounds an integer, Hanki refuses it.
            (Err((_, message)), Ok(_)) => assert!(message.starts_with("the integer is out of range"), "{message}"),
            (found, Err(_)) => assert!(found.unwrap_err().0.starts_with('$')),
        }
        // Skipping a number does not ask whether it is in range.
        let wrapped = format!(r#"{{"unknown":{text}}}"#);
        let expected = serde_json::from_str::<Value>(&wrapped);
        if !expected.as_ref().is_err_and(|error| error.to_string().starts_with("number out of range")) {
            assert_eq!(read(&subject, "nothing", &wrapped).is_ok(), expected.is_ok());
        }
    });
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Shape {
    Dot,
    #[serde(rename = "round")]
    Circle(u8),
    Group(Vec<Shape>, Option<bool>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Record {
    id: u64,
    #[serde(rename = "small \"one\"", default = "seven")]
    small: i8,
    name: Option<String>,
    shapes: Vec<Shape>,
    pair: (i64, ()),
    #[serde(default)]
    totals: BTreeMap<String, i32>,
    next: Option<Box<Record>>,
}

fn seven() -> i8 {
    7
}

fn record() -> impl Strategy<Value = Record> {
    let shape = prop_oneof![Just(Shape::Dot), any::<u8>().prop_map(Shape::Circle)].prop_recursive(3, 9, 3, |inner| {
        (vec(inner, 0..3), any::<Option<bool>>()).prop_map(|(shapes, flag)| Shape::Group(shapes, flag))
    });
    let one = (any::<(u64, i8, i64)>(), option::of(TEXT), vec(shape, 0..3), btree_map(TEXT, any::<i32>(), 0..3));
    vec(one, 1..3).prop_map(|chain| {
        let records = chain.into_iter().fold(None, |next, ((id, small, first), name, shapes, totals)| {
            Some(Box::new(Record { id, small, name, shapes, pair: (first, ()), totals, next }))
        });
        *records.unwrap()
    })
}

#[test]
fn typed_values_agree_with_serde() {
    let subject = subject();
    check((record(), edits()), |(record, edits)| {
        let text = serde_json::to_string(&record).unwrap();
        assert_eq!(read(&subject, "record", &text).as_ref(), Ok(&text));
        // serde takes `-0` for a float, lets more through in what it skips, and reads a struct from an array.
        let text = edited(text, edits);
        let found = read(&subject, "record", &text).ok().map(|found| serde_json::from_str(&found).unwrap());
        let is_json = serde_json::from_str::<Value>(&text).is_ok();
        if !text.contains("-0") && (is_json || found.is_none()) {
            assert_eq!(found, serde_json::from_str::<Record>(&text).ok().filter(|_| is_json), "{text}");
        }
    });
}

#[test]
fn forms_that_serde_lacks() {
    let subject = subject();
    for text in [
        r#"{"data":"aGk=","pairs":[[2,["b","a"]],[1,[]]],"outcome":{"Ok":0.1}}"#,
        r#"{"data":"","pairs":[],"outcome":{"Err":{}}}"#,
    ] {
        assert_eq!(read(&subject, "others", text).as_deref(), Ok(text));
    }
    assert_eq!(read(&subject, "any", "[-0, 12300000000000000000000]").as_deref(), Ok("[-0.0,1.23e22]"));
}

#[test]
fn errors_say_where_and_why() {
    let subject = subject();
    for (kind, text, path, message) in [
        ("any", "", "$", "expected a value, but the text ends"),
        ("any", "[1,\n \"é\" 2]", "$[1]", "expected `,` or `]` (line 2, column 6)"),
        ("any", r#"{"a,[": {"b": [{}, ?]}}"#, r#"$["a,["].b[1]"#, "expected a value"),
        ("any", r#"{"id": 18446744073709551615}"#, "$.id", "the integer is out of range"),
        ("any", "1 1", "$", "expected the end of the text"),
        ("record", r#"{"id": 1.0}"#, "$.id", "expected an integer"),
        ("record", r#"{"id": -1}"#, "$.id", "the integer is out of range"),
        ("record", r#"{"id": 18446744073709551616}"#, "$.id", "the integer is out of range"),
        ("record", r#"{"next": {"id": 1}}"#, "$.next.shapes", "this field is missing"),
        (
            "record",
            r#"{"shapes": ["Dot", {"Group": [["Circle"], null]}]}"#,
            "$.shapes[1].Group[0][0]",
            "there is no such",
        ),
        ("record", r#"{"shapes": ["round"]}"#, "$.shapes[0]", "expected this variant as an object"),
        ("record", r#"{"pair": [1]}"#, "$.pair[0]", "expected another element"),
        ("others", r#"{"data": "!"}"#, "$.data", "expected a string of base64"),
        ("others", r#"{"outcome": {"Ok": 1e39}}"#, "$.outcome.Ok", "the number is out of range"),
    ] {
        let error = read(&subject, kind, text).unwrap_err();
        assert!(error.0 == path && error.1.starts_with(message), "{text}: {error:?}");
    }
}

#[test]
fn any_depth_needs_no_deep_stack() {
    assert_eq!(subject().call("deep", json!([100_000])), json!([true, true, 1 + "[0].a".len() * 100_000]));
}
