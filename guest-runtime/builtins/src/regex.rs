//! Regular expressions. A Hanki `Regex` is only its pattern, so every call names one, and its compiled form is kept here.

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use regex_automata::meta::{BuildError, Cache, Config, Regex};
use regex_automata::util::captures::Captures;
use regex_automata::util::iter::Searcher;
use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::{Input as Search, PatternID};

use crate::heap::{self, Handed};
use crate::text::NONE;
use crate::{Global, Input};

/// Other patterns are dropped, to be compiled again when next used, while together they take more than this.
const BUDGET: usize = 8 << 20;
/// The `regex` crate's limits, on one compiled pattern and on the states of its lazy DFA.
const SIZE_LIMIT: usize = 10 << 20;
const STATES_LIMIT: usize = 2 << 20;

struct Compiled {
    pattern: String,
    regex: Regex,
    cache: Cache,
    groups: Captures,
}

struct Patterns {
    /// Sorted by `Compiled::key`.
    #[allow(clippy::vec_box, reason = "an entry is over a kilobyte, and inserting moves those after it")]
    kept: Vec<Box<Compiled>>,
    latest: usize,
    /// Picks what to drop. Dropping the oldest would miss every time on a round of slightly too many patterns.
    dice: usize,
}

static PATTERNS: Global<Patterns> = Global::new(Patterns { kept: Vec::new(), latest: 0, dice: 0 });

impl Patterns {
    fn get(&mut self, pattern: &str) -> Result<&mut Compiled, Box<BuildError>> {
        let same = |kept: &str| memchr::arch::all::is_equal(kept.as_bytes(), pattern.as_bytes());
        if !self.kept.get(self.latest).is_some_and(|kept| same(&kept.pattern)) {
            self.latest = self.position_of(pattern)?;
            while heap::held() > BUDGET && self.kept.len() > 1 {
                self.dice = self.dice.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                let dropped = (self.latest + 1 + (self.dice >> 8) % (self.kept.len() - 1)) % self.kept.len();
                self.kept.remove(dropped);
                self.latest -= usize::from(dropped < self.latest);
            }
        }
        Ok(&mut self.kept[self.latest])
    }

    fn position_of(&mut self, pattern: &str) -> Result<usize, Box<BuildError>> {
        self.kept.binary_search_by_key(&Compiled::key(pattern), |kept| Compiled::key(&kept.pattern)).or_else(|at| {
            let limits = Config::new().nfa_size_limit(Some(SIZE_LIMIT)).hybrid_cache_capacity(STATES_LIMIT);
            let regex = Regex::builder().configure(limits).build(pattern)?;
            let (cache, groups) = (regex.create_cache(), regex.create_captures());
            self.kept.insert(at, Box::new(Compiled { pattern: pattern.into(), regex, cache, groups }));
            Ok(at)
        })
    }
}

impl Compiled {
    fn key(pattern: &str) -> (usize, &str) {
        (pattern.len(), pattern)
    }
}

#[inline(never)]
fn compile<'call>(pattern: Input, length: usize) -> Result<&'call mut Compiled, Box<BuildError>> {
    // SAFETY: each export calls this once.
    unsafe { PATTERNS.get() }.get(pattern.text(length))
}

fn checked<'call>(pattern: Input, length: usize) -> &'call mut Compiled {
    let Ok(compiled) = compile(pattern, length) else { unreachable!("the library calls `regex_problem` first") };
    compiled
}

/// What is wrong with the pattern; empty if nothing is.
#[unsafe(no_mangle)]
extern "C" fn regex_problem(pattern: Input, length: usize) -> Handed {
    let Err(error) = compile(pattern, length) else { return String::new().into() };
    let (problem, span) = match error.syntax_error() {
        Some(regex_syntax::Error::Parse(error)) => (error.kind().to_string(), error.span()),
        Some(regex_syntax::Error::Translate(error)) => (error.kind().to_string(), error.span()),
        _ => return String::from("the pattern is too large when compiled").into(),
    };
    alloc::format!("{problem}, at offset {}", span.start.offset).into()
}

#[unsafe(no_mangle)]
extern "C" fn regex_is_match(pattern: Input, pattern_length: usize, text: Input, length: usize) -> bool {
    let Compiled { regex, cache, .. } = checked(pattern, pattern_length);
    regex.search_half_with(cache, &Search::new(text.bytes(length)).earliest(true)).is_some()
}

/// The first match at or after `from`, as its end above its start; all bits set if there is none.
#[unsafe(no_mangle)]
extern "C" fn regex_find(pattern: Input, pattern_length: usize, text: Input, length: usize, from: usize) -> u64 {
    let Compiled { regex, cache, .. } = checked(pattern, pattern_length);
    let found = regex.search_with(cache, &Search::new(text.bytes(length)).range(from..));
    found.map_or(u64::MAX, |found| (found.end() as u64) << 32 | found.start() as u64)
}

/// Like `regex_find`, but gives the number of groups in the match, or 0. `regex_group` then reads each.
#[unsafe(no_mangle)]
extern "C" fn regex_capture(pattern: Input, pattern_length: usize, text: Input, length: usize, from: usize) -> usize {
    let Compiled { regex, cache, groups, .. } = checked(pattern, pattern_length);
    regex.search_captures_with(cache, &Search::new(text.bytes(length)).range(from..), groups);
    groups.group_len()
}

/// A group of the match that `regex_capture` has just made, as its end above its start; 0 if it took no part.
#[unsafe(no_mangle)]
extern "C" fn regex_group(group: usize) -> u64 {
    // SAFETY: nothing else is using the patterns.
    let patterns = unsafe { PATTERNS.get() };
    let slots = patterns.kept[patterns.latest].groups.slots();
    let offset = |slot: Option<NonMaxUsize>| slot.map(|offset| offset.get() as u64);
    offset(slots[2 * group]).zip(offset(slots[2 * group + 1])).map_or(0, |(start, end)| end << 32 | start)
}

#[unsafe(no_mangle)]
extern "C" fn regex_group_named(pattern: Input, pattern_length: usize, name: Input, length: usize) -> usize {
    checked(pattern, pattern_length).regex.group_info().to_index(PatternID::ZERO, name.text(length)).unwrap_or(NONE)
}

/// Replaces the first `most` matches, expanding `$1` and `${name}` in `with`.
#[unsafe(no_mangle)]
extern "C" fn regex_replace(
    pattern: Input,
    pattern_length: usize,
    text: Input,
    length: usize,
    with: Input,
    with_length: usize,
    most: usize,
) -> Handed {
    let Compiled { regex, cache, groups, .. } = checked(pattern, pattern_length);
    let (text, with) = (text.text(length), with.text(with_length));
    let expands = with.bytes().any(|byte| byte == b'$');
    let (mut out, mut copied) = (String::with_capacity(length), 0);
    let mut searcher = Searcher::new(Search::new(text));
    for _ in 0..most {
        let Some(found) = searcher.advance(|search| {
            if !expands {
                return Ok(regex.search_with(cache, search));
            }
            regex.search_captures_with(cache, search, groups);
            Ok(groups.get_match())
        }) else {
            break;
        };
        out.push_str(&text[copied..found.start()]);
        if expands {
            groups.interpolate_string_into(text, with, &mut out);
        } else {
            out.push_str(with);
        }
        copied = found.end();
    }
    out.push_str(&text[copied..]);
    out.into()
}
