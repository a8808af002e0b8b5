//! Tabulates what Rust's `to_lowercase` and `to_uppercase` do, for `src/case.rs`.

use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let tables = case_table("LOWER", char::to_lowercase) + &case_table("UPPER", char::to_uppercase) + &context_table();
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("case.rs"), tables)?)
}

struct Run {
    first: u32,
    last: u32,
    alternate: bool,
    change: i32,
    rest: [u16; 2],
}

fn case_table<I: Iterator<Item = char>>(name: &str, convert: fn(char) -> I) -> String {
    let mut runs: Vec<Run> = Vec::new();
    for character in char::MIN..=char::MAX {
        let (code, converted): (u32, Vec<u32>) = (character.into(), convert(character).map(u32::from).collect());
        let change = converted[0] as i32 - code as i32;
        let rest = [1, 2].map(|at| converted.get(at).map_or(0, |&code| u16::try_from(code).expect("in plane 0")));
        match runs.last_mut() {
            _ if converted == [code] => {}
            Some(run) if (run.change, run.rest) == (change, rest) && run.takes(code) => {
                (run.alternate, run.last) = (code - run.last == 2, code);
            }
            _ => runs.push(Run { first: code, last: code, alternate: false, change, rest }),
        }
    }
    let rows: Vec<_> = runs.iter().map(Run::row).collect();
    format!("static {name}: [[u32; 3]; {}] = {rows:?};\n", rows.len())
}

impl Run {
    fn takes(&self, code: u32) -> bool {
        let gap = code - self.last;
        code - self.first < 1 << 10 && if self.first == self.last { gap <= 2 } else { gap == 1 + self.alternate as u32 }
    }

    fn row(&self) -> [u32; 3] {
        let span = self.first << 11 | (self.last - self.first) << 1 | u32::from(self.alternate);
        [span, self.change as u32, u32::from(self.rest[1]) << 16 | u32::from(self.rest[0])]
    }
}

/// Rust keeps `Cased` and `Case_Ignorable` to itself, but shows them in how it lowers a sigma.
fn context_table() -> String {
    let mut rows: Vec<u32> = Vec::new();
    for character in char::MIN..=char::MAX {
        let ends_word = |before: &str| format!("{before}{character}Σ").to_lowercase().ends_with('ς');
        let class = if ends_word("") { 1 } else { 2 * u32::from(ends_word("A")) };
        if rows.last().is_none_or(|row| row & 3 != class) {
            rows.push(u32::from(character) << 11 | class);
        }
    }
    format!("static CONTEXT: [u32; {}] = {rows:?};\n", rows.len())
}
