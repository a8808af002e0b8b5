use std::collections::HashMap;

pub fn run(text: &str) -> String {
    let lower = text.to_lowercase();
    let mut counts: HashMap<&str, i64> = HashMap::new();
    for word in lower.split_whitespace() {
        *counts.entry(word).or_insert(0) += 1;
    }
    let mut ranked: Vec<_> = counts.into_iter().collect();
    ranked.sort_by_key(|&(word, count)| (-count, word));
    let top: Vec<_> = ranked.iter().take(10).map(|(word, count)| format!("{word}={count}")).collect();
    format!("{} {}", ranked.len(), top.join(" "))
}
