//! The inputs, which are the same for every contestant and in every run.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;

/// Hanki's default limits, which the peers are given too.
pub const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);
pub const MEMORY: usize = 64 << 20;

/// Of each row in an actor's state: a number and a string.
pub const ROW_BYTES: usize = 128;
pub const ADDENDS: (i64, i64) = (20_000, 22);
pub const DOCUMENT: &str = include_str!("../../programs/plugins/document.md");

pub enum Input {
    Number(i64),
    Text(String),
}

pub struct Program {
    pub name: &'static str,
    pub about: &'static str,
    input: fn() -> Input,
}

pub const SUITE: [Program; 13] = [
    Program { name: "recursion", about: "`fib(32)`", input: || Input::Number(32) },
    Program { name: "sieve", about: "primes to 5 million", input: || Input::Number(5_000_000) },
    Program { name: "nbody", about: "200,000 steps", input: || Input::Number(200_000) },
    Program { name: "spectral", about: "spectral norm of 500", input: || Input::Number(500) },
    Program { name: "fannkuch", about: "permutations of 9", input: || Input::Number(9) },
    Program { name: "trees", about: "binary trees of depth 14", input: || Input::Number(14) },
    Program { name: "sorting", about: "100,000 structs, twice", input: || Input::Number(100_000) },
    Program { name: "words", about: "frequency of 400,000 words", input: || Input::Text(prose(400_000)) },
    Program { name: "strings", about: "50,000 rows of HTML", input: || Input::Number(50_000) },
    Program { name: "orders", about: "JSON round trip of 5,000 orders", input: || Input::Text(orders(5000)) },
    Program { name: "logs", about: "regex over 20,000 log lines", input: || Input::Text(access_log(20_000)) },
    Program { name: "lru", about: "500,000 cache lookups", input: || Input::Number(500_000) },
    Program { name: "interpreter", about: "tree-walking Collatz to 4,000", input: || Input::Number(4000) },
];

/// Plugins of other kinds, which have a twin in Rust alone and no part in the suite's mean.
pub const OTHERS: [Program; 5] = [
    Program { name: "template", about: "a template, filled in 10,000 times", input: || Input::Number(10_000) },
    Program { name: "sales", about: "a report on 50,000 rows of CSV", input: || Input::Text(sales(50_000)) },
    Program { name: "routes", about: "shortest paths among 40,000 places", input: || Input::Number(200) },
    Program { name: "diff", about: "the changes between texts of 1,200 lines", input: || Input::Text(prose(14_400)) },
    Program { name: "search", about: "an index of 12,000 lines, and queries", input: || Input::Text(prose(144_000)) },
];

pub fn for_program(name: &str) -> Result<Input> {
    let program = SUITE.iter().chain(&OTHERS).find(|program| program.name == name);
    Ok((program.with_context(|| format!("no program {name}"))?.input)())
}

#[derive(Serialize)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body_size: i64,
}

/// A request that passes the policy, and so meets all of its rules.
pub fn request() -> Request {
    let headers = [
        ("host", "api.example.com"),
        ("accept", "application/json"),
        ("accept-encoding", "gzip, deflate, br"),
        ("accept-language", "en-GB,en;q=0.9"),
        ("user-agent", "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"),
        ("x-request-id", "6f1c2a9e-3b7d-4e55-9a10-c2d8e4f7b301"),
        ("x-forwarded-for", "203.0.113.7"),
        ("content-type", "application/json; charset=utf-8"),
        ("content-length", "2048"),
        ("authorization", "Bearer t42.users:read,orders:read,orders:write.c2lnbmF0dXJl"),
    ];
    Request {
        method: "POST".into(),
        path: "/v1/tenants/t42/orders/1042/items".into(),
        headers: headers.map(|(name, value)| (name.into(), value.into())).into(),
        body_size: 2048,
    }
}

/// Requests of which some break each rule.
pub fn requests(count: usize) -> Vec<Request> {
    let mut random = Random::default();
    let varied = |_| {
        let mut request = request();
        match random.below(16) {
            0 => request.method = "TRACE".into(),
            1 => request.headers[4].1 = "Example-Crawler/2.1".into(),
            2 => request.headers[9].0 = "cookie".into(),
            3 => request.headers[9].1 = "Basic dXNlcg==".into(),
            4 => request.path = "/v1/tenants/t42/orders/../keys".into(),
            5 => request.path = "/v1/tenants/t7/orders".into(),
            6 => request.path = "/v1/tenants/t42/users".into(),
            7 => request.headers[7].1 = "text/plain".into(),
            8 => request.body_size = 5 << 20,
            9..12 => request.method = "GET".into(),
            _ => {}
        }
        request
    };
    (0..count).map(varied).collect()
}

pub fn text(bytes: usize) -> String {
    "The quick brown fox jumps over the lazy dog. ".chars().cycle().take(bytes).collect()
}

pub fn file(directory: &Path, bytes: usize) -> Result<PathBuf> {
    let path = directory.join("data.txt");
    std::fs::write(&path, text(bytes))?;
    Ok(path)
}

/// What the host function looks keys up in.
pub struct Table(HashMap<String, String>);

impl Default for Table {
    fn default() -> Self {
        Table((1000..1100).map(|id| (format!("user:{id}"), format!("plan=team;id={id}"))).collect())
    }
}

impl Table {
    pub fn get(&self, key: &str) -> String {
        self.0.get(key).cloned().unwrap_or_default()
    }
}

/// Words from a vocabulary of 20,000, of which a few are very common.
fn prose(words: usize) -> String {
    let mut random = Random::default();
    let vocabulary: Vec<String> = (0..20_000).map(|_| random.word()).collect();
    let mut text = String::new();
    for position in 0..words {
        let among = 1 + random.below(vocabulary.len()) / (1 << random.below(10));
        let word = &vocabulary[random.below(among)];
        text += &if random.below(12) == 0 { word[..1].to_uppercase() + &word[1..] } else { word.clone() };
        text += if position % 12 == 11 { "\n" } else { " " };
    }
    text
}

fn orders(count: usize) -> String {
    let mut random = Random::default();
    let order = |id| {
        // No price is whole: Luau would write it without its `.0`.
        let item = |random: &mut Random| {
            let cents = random.below(200) * 100 + 1 + random.below(99);
            json!({"count": 1 + random.below(5), "price": cents as f64 / 100.0, "sku": random.word()})
        };
        let items: Vec<_> = (0..=random.below(5)).map(|_| item(&mut random)).collect();
        let tags: Vec<_> = (0..random.below(3)).map(|_| random.word()).collect();
        let customer = format!("{} {}", random.word(), random.pick(&["Ltd", "& Co", "Café", "\"Direct\"", "GmbH"]));
        json!({"customer": customer, "id": id, "items": items, "paid": random.below(3) > 0, "tags": tags})
    };
    (0..count).map(order).collect::<serde_json::Value>().to_string()
}

fn sales(rows: usize) -> String {
    let mut random = Random::default();
    let products: Vec<String> = (0..500).map(|_| random.word()).collect();
    let row = |_| {
        let customer = random.pick(&["Acme Ltd", "\"Smith, Jones & Co\"", "Café Nord", "\"The \"\"Corner\"\" Shop\""]);
        let (region, product) = (random.pick(&["north", "south", "east", "west"]), &products[random.below(500)]);
        let (month, count, cents) = (1 + random.below(12), 1 + random.below(20), 50 + random.below(20_000));
        format!("2025-{month:02}-15,{region},{customer},{product},{count},{cents}\n")
    };
    std::iter::once("date,region,customer,product,count,cents\n".into()).chain((0..rows).map(row)).collect()
}

fn access_log(lines: usize) -> String {
    let mut random = Random::default();
    let line = |second: usize| {
        format!(
            "198.51.100.{} - - [04/Mar/2025:{:02}:{:02}:{:02} +0000] \"{} /{}/{}?page={} HTTP/1.1\" {} {} \"curl/8.5\"\n",
            random.below(256),
            second / 3600,
            second / 60 % 60,
            second % 60,
            random.pick(&["GET", "GET", "GET", "POST", "DELETE"]),
            random.pick(&["api/users", "api/orders", "static", "blog"]),
            random.word(),
            random.below(50),
            random.pick(&["200", "200", "200", "200", "200", "200", "304", "404", "500", "503"]),
            random.below(20_000),
        )
    };
    (0..lines).map(line).collect()
}

/// Park and Miller's generator: the inputs must not change with a library's version.
struct Random(u64);

impl Default for Random {
    fn default() -> Self {
        Random(1)
    }
}

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0 * 48271 % 2147483647;
        self.0 as usize % limit
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.below(choices.len())]
    }

    fn word(&mut self) -> String {
        (0..2 + self.below(8)).map(|_| char::from(b'a' + self.below(26) as u8)).collect()
    }
}
