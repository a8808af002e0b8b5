//! The plugin of `plugins/word_count`, in Rust.

use std::collections::BTreeMap;

hanki_sdk::implement!("examples/ranker.wit");

struct Ranker;

impl Guest for Ranker {
    fn top(text: String, limit: i64) -> Vec<Row> {
        hanki_sdk::report_panics();
        let limit = usize::try_from(limit).expect("the limit is negative");
        let words =
            text.split_whitespace().map(|chunk| chunk.trim_matches(|c: char| c.is_ascii() && !c.is_alphanumeric()));
        let mut counts = BTreeMap::new();
        for word in words.filter(|word| !word.is_empty()) {
            *counts.entry(word.to_lowercase()).or_insert(0) += 1;
        }
        if counts.is_empty() {
            hanki_sdk::println!("no words in {} bytes", text.len());
        }
        let mut rows: Vec<Row> = counts.into_iter().map(|(word, count)| Row { word, count }).collect();
        rows.sort_by_key(|row| -row.count);
        rows.truncate(limit);
        rows
    }
}

export!(Ranker);
