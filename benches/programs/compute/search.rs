use std::collections::HashMap;

struct Posting {
    document: usize,
    count: i64,
}

#[derive(Default)]
struct Index {
    postings: HashMap<String, Vec<Posting>>,
    lengths: Vec<i64>,
}

impl Index {
    fn add(&mut self, text: &str) {
        let lower = text.to_lowercase();
        let words: Vec<&str> = lower.split_whitespace().collect();
        let mut groups: HashMap<&str, Vec<&str>> = HashMap::new();
        words.iter().for_each(|word| groups.entry(word).or_default().push(word));
        for (word, uses) in groups {
            let posting = Posting { document: self.lengths.len(), count: uses.len() as i64 };
            self.postings.entry(word.to_owned()).or_default().push(posting);
        }
        self.lengths.push(words.len() as i64);
    }

    fn search(&self, query: &[&str]) -> Vec<usize> {
        let mut scores: HashMap<usize, i64> = HashMap::new();
        for word in query {
            let Some(postings) = self.postings.get(&word.to_lowercase()) else { continue };
            let weight = 1000 * self.lengths.len() as i64 / postings.len() as i64;
            for posting in postings {
                *scores.entry(posting.document).or_insert(0) += weight * posting.count / self.lengths[posting.document];
            }
        }
        let mut ranked: Vec<_> = scores.into_iter().collect();
        ranked.sort_by_key(|&(document, score)| (-score, document));
        ranked.iter().take(3).map(|entry| entry.0).collect()
    }
}

pub fn run(text: &str) -> String {
    let lines: Vec<&str> = text.lines().collect();
    let mut index = Index::default();
    lines.iter().for_each(|line| index.add(line));
    let answer = |chunk: &[&str]| index.search(&chunk[0].split_whitespace().take(3).collect::<Vec<_>>());
    format!("{} {:?}", index.postings.len(), lines.chunks(100).map(answer).collect::<Vec<_>>())
}
