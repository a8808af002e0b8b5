//! Regular expressions. A Hanki `Regex` is only its pattern, and its compiled form is kept here.
//! `regex_select` picks the pattern that the other exports then use.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use regex_automata::util::iter::Searcher;
use regex_automata::{Input as Search, PatternID, Span};

use crate::heap::{self, Handed};
use crate::matcher::Matcher;
use crate::{Global, Input};

/// Other patterns are dropped, to be compiled again when next used, while together they take more than this.
const BUDGET: usize = 8 << 20;

struct Patterns {
    /// Sorted by length, then by text.
    kept: Vec<(String, Box<Matcher>)>,
    selected: usize,
    /// Picks what to drop. Dropping the oldest would miss every time on a round of slightly too many patterns.
    dice: usize,
}

static PATTERNS: Global<Patterns> = Global::new(Patterns { kept: Vec::new(), selected: 0, dice: 0 });

impl Patterns {
    fn select(&mut self, pattern: &str) -> Result<(), String> {
        let same = |kept: &str| memchr::arch::all::is_equal(kept.as_bytes(), pattern.as_bytes());
        if self.kept.get(self.selected).is_some_and(|(kept, _)| same(kept)) {
            return Ok(());
        }
        self.selected = match self.kept.binary_search_by_key(&(pattern.len(), pattern), |(kept, _)| (kept.len(), kept))
        {
            Ok(at) => at,
            Err(at) => {
                self.kept.insert(at, (pattern.into(), Matcher::new(pattern)?));
                at
            }
        };
        while heap::held() > BUDGET && self.kept.len() > 1 {
            self.dice = self.dice.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let dropped = (self.selected + 1 + (self.dice >> 8) % (self.kept.len() - 1)) % self.kept.len();
            self.kept.remove(dropped);
            self.selected -= usize::from(dropped < self.selected);
        }
        Ok(())
    }
}

fn selected<'call>() -> &'call mut Matcher {
    // SAFETY: each export calls this once.
    let patterns = unsafe { PATTERNS.get() };
    &mut patterns.kept[patterns.selected].1
}

/// A match as the library takes it: its end above its start.
fn packed(span: Span) -> u64 {
    (span.end as u64) << 32 | span.start as u64
}

/// Gives what is wrong with the pattern; nothing if it is now selected.
#[unsafe(no_mangle)]
extern "C" fn regex_select(pattern: Input, length: usize) -> Handed {
    // SAFETY: nothing else is using the patterns.
    unsafe { PATTERNS.get() }.select(pattern.text(length)).err().unwrap_or_default().into()
}

#[unsafe(no_mangle)]
extern "C" fn regex_is_match(text: Input, length: usize) -> bool {
    selected().is_match(Search::new(text.bytes(length)))
}

/// The first match at or after `from`; all bits set if there is none.
#[unsafe(no_mangle)]
extern "C" fn regex_find(text: Input, length: usize, from: usize, with_groups: bool) -> u64 {
    let search = Search::new(text.bytes(length)).span(from..length);
    selected().find(search, with_groups).map_or(u64::MAX, |found| packed(found.span()))
}

#[unsafe(no_mangle)]
extern "C" fn regex_group_count() -> usize {
    selected().groups.group_len()
}

/// A group of the last match that was made with groups; 0 if it took no part.
#[unsafe(no_mangle)]
extern "C" fn regex_group(group: usize) -> u64 {
    selected().groups.get_group(group).map_or(0, packed)
}

#[unsafe(no_mangle)]
extern "C" fn regex_group_name(group: usize) -> Handed {
    String::from(selected().groups.group_info().to_name(PatternID::ZERO, group).unwrap_or_default()).into()
}

/// Replaces the first `most` matches, expanding `$1` and `${name}` in `with`.
#[unsafe(no_mangle)]
extern "C" fn regex_replace(text: Input, length: usize, with: Input, with_length: usize, most: usize) -> Handed {
    let (matcher, text, with) = (selected(), text.text(length), with.text(with_length));
    let expands = with.bytes().any(|byte| byte == b'$');
    let (mut out, mut copied) = (String::with_capacity(length), 0);
    let mut searcher = Searcher::new(Search::new(text));
    for _ in 0..most {
        let Some(found) = searcher.advance(|search| Ok(matcher.find(search.clone(), expands))) else { break };
        out.push_str(&text[copied..found.start()]);
        if expands {
            matcher.groups.interpolate_string_into(text, with, &mut out);
        } else {
            out.push_str(with);
        }
        copied = found.end();
    }
    out.push_str(&text[copied..]);
    out.into()
}
