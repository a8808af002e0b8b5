//! `Regex` against the `regex` crate.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use regex::Regex;
use serde_json::json;

use super::{Subject, check};

fn subject() -> Subject {
    Subject::new(include_str!("regex.hk"))
}

fn pattern() -> impl Strategy<Value = String> {
    let atoms = ["a", "b", "ab", "é", "aba", " ", ".", "", "[^a]", r"\w", r"\d", r"\s", r"\pL", "^", "$", r"\b", r"\B"];
    let forms = ["(_)", "(?:_)*", "(_)+", "(?:_)?", "(?:_)*?", "(?:_){2}", "(?i:_)", "(?m:_)", "(?<name>_)"];
    select(atoms.to_vec()).prop_map(String::from).prop_recursive(3, 10, 3, move |inner| {
        prop_oneof![
            2 => vec(inner.clone(), 2..4).prop_map(|parts| parts.concat()),
            1 => vec(inner.clone(), 2..3).prop_map(|parts| parts.join("|")),
            2 => (select(forms.to_vec()), inner).prop_map(|(form, part)| form.replace('_', &part)),
        ]
    })
}

fn compare(subject: &Subject, pattern: &str, text: &str, with: &str) {
    let regex = Regex::new(pattern);
    assert_eq!(subject.call("is_valid", json!([pattern])), regex.is_ok());
    let Ok(regex) = regex else { return };
    let first = regex.find(text).map(|found| (found.start(), found.end()));
    let all: Vec<_> = regex.find_iter(text).map(|found| found.as_str()).collect();
    let texts =
        |groups: regex::Captures| groups.iter().map(|group| group.map_or("", |g| g.as_str()).to_owned()).collect();
    let groups: Vec<Vec<_>> = regex.captures_iter(text).map(texts).collect();
    assert_eq!(subject.call("search", json!([pattern, text])), json!([first.is_some(), first, all, groups]));
    let pieces: Vec<_> = regex.split(text).collect();
    let expected = json!([pieces, regex.replace(text, with), regex.replace_all(text, with), regex::escape(pattern)]);
    assert_eq!(subject.call("rewrite", json!([pattern, text, with])), expected);
}

#[test]
fn matches_groups_and_replacements() {
    let subject = subject();
    let texts = prop_oneof!["[abA1 \n]{0,40}", "[abéÉ٣ ]{0,12}"];
    check((pattern(), texts, r"(x|\$[012$]|\$\{name\}){0,3}"), |(pattern, text, with)| {
        compare(&subject, &pattern, &text, &with)
    });
    check(r"[a(){}\[\]*+?|\\^\-1,]{0,6}", |pattern| compare(&subject, &pattern, "a-1,aa", "$0$0"));
}

#[test]
fn what_is_too_much_for_the_quicker_engines() {
    let subject = subject();
    compare(&subject, r"(\w+)-(\w+)", &format!("{0}-{0}", "é".repeat(3000)), "$2");
    compare(&subject, "^(a+)+$", &format!("{}b", "a".repeat(20_000)), "");
    let bits: String = (0..6000_u32).map(|n| format!("{:b}", n.wrapping_mul(2_654_435_761) >> 16)).collect();
    compare(&subject, "[01]*1[01]{20}$", &bits, "");
}

#[test]
fn the_deepest_and_largest_patterns() {
    let subject = subject();
    for (open, close, depths) in [("(", ")", [250, 251]), ("(?:a|", ")*", [83, 84]), ("[a&&[", "]]", [83, 200])] {
        for depth in depths {
            compare(&subject, &format!("{}a{}", open.repeat(depth), close.repeat(depth)), "aa", "");
        }
    }
    assert_eq!(subject.call("is_valid", json!([r"(\w{1000}){1000}"])), false);
}

#[test]
fn compiled_patterns_do_not_fill_the_memory() {
    assert_eq!(subject().call("many", json!([400])), 400);
}

#[test]
fn a_decoded_pattern_is_checked_when_used() {
    assert!(subject().try_call("use_unchecked", json!([r#"{"pattern": "("}"#])).unwrap_err().contains("not valid"));
}
