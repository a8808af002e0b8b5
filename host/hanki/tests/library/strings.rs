//! Strings and bytes, against Rust's `str`.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::json;

use super::{Subject, check};

fn subject() -> Subject {
    Subject::new(include_str!("strings.hk"))
}

/// Few letters, so that needles are found and nearly found, at lengths on both sides of each fast path.
fn haystack_and_needle() -> impl Strategy<Value = (String, String)> {
    prop_oneof![("[abé,]{0,80}", "[abé,]{0,3}"), ("(a{15,40}b?){0,5}", "a{28,38}b?"), ("[aA]{0,20}", "[aA]{0,20}")]
}

#[test]
fn searching_and_cutting() {
    let subject = subject();
    check(haystack_and_needle(), |(s, t)| {
        let (found, rest) = ((s.find(&t), s.rfind(&t)), (s.strip_prefix(&t), s.strip_suffix(&t)));
        let expected = json!([s.contains(&t), s.starts_with(&t), s.ends_with(&t), found.0, found.1, rest.0, rest.1]);
        assert_eq!(subject.call("search", json!([s, t])), expected);
        let pieces: Vec<_> = s.split(&t).collect();
        let expected = json!([pieces, s.split_once(&t), s.rsplit_once(&t), s.replace(&t, "<é>")]);
        assert_eq!(subject.call("cut", json!([s, t])), expected);
        assert_eq!(subject.call("compare", json!([s, t])), json!([s == t, s < t, s <= t, s.eq_ignore_ascii_case(&t)]));
    });
}

fn check_text(subject: &Subject, s: &str, n: usize) {
    let (words, lines): (Vec<_>, Vec<_>) = (s.split_whitespace().collect(), s.lines().collect());
    let (chars, codes): (Vec<_>, Vec<_>) = s.chars().map(|character| (character, u32::from(character))).unzip();
    assert_eq!(subject.call("pieces", json!([s])), json!([words, lines, chars, codes, codes.len()]));
    let (lower, upper, padded) = (s.to_lowercase(), s.to_uppercase(), (format!("{s:é>n$}"), format!("{s:-<n$}")));
    let expected = json!([s.trim(), s.trim_start(), s.trim_end(), lower, upper, s.repeat(n), padded.0, padded.1]);
    assert_eq!(subject.call("reshape", json!([s, n])), expected);
}

#[test]
fn words_lines_case_and_padding() {
    let subject = subject();
    let texts = prop_oneof![r"(\s|[\r\n\x00\x1f!]|[a-zA-Z]{1,20}|[Σİßŉﬃ.'\u{301}ȺK]|\PC){0,24}", "[ΣaA.ʰ ]{0,6}"];
    check((texts, 0..12_usize), |(s, n)| check_text(&subject, &s, n));
}

#[test]
fn every_character_has_rusts_case_and_spacing() {
    let subject = subject();
    let assigned: Vec<_> = ('\0'..'\u{20000}').chain('\u{e0000}'..'\u{e0200}').chain([char::MAX]).collect();
    for characters in assigned.chunks(4096) {
        let text: String =
            characters.iter().flat_map(|&character| [character, 'Σ', '-', 'A', character, 'Σ', '-']).collect();
        check_text(&subject, &text, 1);
    }
}

#[test]
fn slicing_faults_where_rust_panics() {
    let subject = subject();
    check(("[aé😀]{0,5}", -1..9_i64, -1..14_i64), |(s, from, to)| {
        match (s.get(from as usize..to as usize), subject.try_call("slice", json!([s, from, to]))) {
            (Some(expected), found) => assert_eq!(found, Ok(json!(expected))),
            (None, found) => assert!(found.unwrap_err().starts_with("index")),
        }
    });
}

#[test]
fn quoting_escapes_as_rust_does() {
    let subject = subject();
    check(r"[\x00-\x9fÂé😀]{0,20}", |s| assert_eq!(subject.call("quoted", json!([s])), format!("{:?}", [&s])));
}

#[test]
fn bytes_to_text() {
    let subject = subject();
    let piece = prop_oneof![4 => r"\PC{0,90}".prop_map(String::into_bytes), 1 => vec(any::<u8>(), 0..3)];
    check(vec(piece, 0..9).prop_map(|pieces| pieces.concat()), |data| {
        let hex: String = data.iter().map(|byte| format!("{byte:02x}")).collect();
        let expected = json!([str::from_utf8(&data).ok(), String::from_utf8_lossy(&data), hex, format!("{data:?}")]);
        assert_eq!(subject.call("from_bytes", json!([data])), expected);
    });
}

#[test]
fn percent_encoding() {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    let subject = subject();
    check("(%[0-9a-fA-G]{0,2}|%C3%A9|[ -~é]){0,12}", |s| {
        let expected =
            json!([utf8_percent_encode(&s, RESERVED).to_string(), percent_decode_str(&s).decode_utf8_lossy()]);
        assert_eq!(subject.call("escapes", json!([s])), expected);
    });
}
