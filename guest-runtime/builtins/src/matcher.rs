//! One compiled pattern, and the choice of engine for each search: the lazy DFA where it can answer, the backtracker
//! where the text is short, and the PikeVM for the rest. `regex_automata::meta` makes the same choices and
//! more, but it takes half as long again to load, and without `std` it does not look for literals.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Display;

use regex_automata::hybrid::{self, dfa::DFA};
use regex_automata::nfa::thompson::backtrack::{self, BoundedBacktracker};
use regex_automata::nfa::thompson::pikevm::{self, PikeVM};
use regex_automata::nfa::thompson::{self, NFA, WhichCaptures};
use regex_automata::util::captures::Captures;
use regex_automata::{Anchored, Input as Search, Match, MatchKind};
use regex_syntax::hir::{Hir, HirKind};

use crate::Input;
use crate::text::{NONE, find_short};

/// The `regex` crate's limits, on one compiled pattern and on the states of a lazy DFA.
const SIZE_LIMIT: usize = 10 << 20;
const STATES_LIMIT: usize = 2 << 20;
const LONGEST_CLUE: usize = 32;

pub(crate) struct Matcher {
    /// Those of the last match that was made with groups.
    pub groups: Captures,
    /// Bytes that are in every match, and whether every match starts with them.
    clue: (Vec<u8>, bool),
    /// Missing if the pattern is too large for it.
    lazy: Option<(hybrid::regex::Regex, hybrid::regex::Cache)>,
    backtracker: (BoundedBacktracker, backtrack::Cache),
    /// Its cache is large, and most patterns never need it.
    pike: (PikeVM, Option<pikevm::Cache>),
}

impl Matcher {
    pub fn new(pattern: &str) -> Result<Box<Self>, String> {
        let tree = regex_syntax::parse(pattern).map_err(|error| describe(&error))?;
        Self::build(&tree).ok_or_else(|| "the pattern is too large when compiled".into())
    }

    fn build(tree: &Hir) -> Option<Box<Self>> {
        let forward = automaton(tree, false)?;
        let lazy = lazy_dfa(forward.clone(), MatchKind::LeftmostFirst).and_then(|forward| {
            let reverse = lazy_dfa(automaton(tree, true)?, MatchKind::All)?;
            let both = hybrid::regex::Builder::new().build_from_dfas(forward, reverse);
            let cache = both.create_cache();
            Some((both, cache))
        });
        let backtracker = BoundedBacktracker::new_from_nfa(forward.clone()).ok()?;
        let cache = backtracker.create_cache();
        // An anchored pattern fails at once, where looking for its clue would go through the whole text.
        let (clue, leads) = if forward.is_always_start_anchored() { (&[][..], false) } else { clue(tree) };
        Some(Box::new(Self {
            groups: backtracker.create_captures(),
            clue: (clue[..clue.len().min(LONGEST_CLUE)].into(), leads),
            lazy,
            backtracker: (backtracker, cache),
            pike: (PikeVM::new_from_nfa(forward).ok()?, None),
        }))
    }

    pub fn is_match(&mut self, search: Search) -> bool {
        let Some(search) = self.narrowed(search.earliest(true)) else { return false };
        let quick = self.lazy.as_mut().map(|(both, cache)| both.forward().try_search_fwd(cache.forward_mut(), &search));
        match quick {
            Some(Ok(end)) => end.is_some(),
            _ => self.find_groups(&search).is_some(),
        }
    }

    pub fn find(&mut self, search: Search, with_groups: bool) -> Option<Match> {
        let search = self.narrowed(search)?;
        match self.lazy.as_mut().map(|(both, cache)| both.try_search(cache, &search)) {
            Some(Ok(Some(found))) if with_groups => {
                self.find_groups(&search.span(found.span()).anchored(Anchored::Yes))
            }
            Some(Ok(found)) => found,
            _ => self.find_groups(&search),
        }
    }

    fn find_groups(&mut self, search: &Search) -> Option<Match> {
        let (backtracker, cache) = &mut self.backtracker;
        if backtracker.try_search(cache, search, &mut self.groups).is_err() {
            let (pike, cache) = &mut self.pike;
            pike.search(cache.get_or_insert_with(|| pike.create_cache()), search, &mut self.groups);
        }
        self.groups.get_match()
    }

    /// The search, less any start in which there can be no match; none if there can be none at all.
    #[inline(never)]
    fn narrowed<'text>(&self, mut search: Search<'text>) -> Option<Search<'text>> {
        let (rest, clue) = (search.haystack().get(search.start()..)?, &self.clue.0);
        // SAFETY: the text is the plugin's, and the clue is on the heap or is never read.
        let distance = unsafe { find_short(Input::of(rest), rest.len(), Input::of(clue), clue.len()) };
        if distance == NONE {
            return None;
        }
        if self.clue.1 {
            search.set_start(search.start() + distance);
        }
        Some(search)
    }
}

#[inline(never)]
fn automaton(tree: &Hir, reverse: bool) -> Option<NFA> {
    let groups = if reverse { WhichCaptures::None } else { WhichCaptures::All };
    let config = thompson::Config::new().nfa_size_limit(Some(SIZE_LIMIT)).reverse(reverse).which_captures(groups);
    thompson::Compiler::new().configure(config).build_from_hir(tree).ok()
}

/// It gives up on text that makes new states nearly all the time, and on a word boundary in text that is not ASCII.
#[inline(never)]
fn lazy_dfa(automaton: NFA, kind: MatchKind) -> Option<DFA> {
    let config = DFA::config().match_kind(kind).cache_capacity(STATES_LIMIT).unicode_word_boundary(true);
    let config = config.minimum_cache_clear_count(Some(3)).minimum_bytes_per_state(Some(10));
    DFA::builder().configure(config).build_from_nfa(automaton).ok()
}

/// The longest literal that every match has, and whether every match starts with it.
fn clue(tree: &Hir) -> (&[u8], bool) {
    match tree.kind() {
        HirKind::Literal(literal) => (&literal.0, true),
        HirKind::Capture(group) => clue(&group.sub),
        HirKind::Repetition(repeated) if repeated.min > 0 => clue(&repeated.sub),
        HirKind::Concat(parts) => {
            let (mut best, mut at_start) = ((&[][..], false), true);
            for part in parts {
                let (bytes, leads) = clue(part);
                if bytes.len() > best.0.len() {
                    best = (bytes, leads && at_start);
                }
                at_start &= matches!(part.kind(), HirKind::Look(_));
            }
            best
        }
        _ => (&[], false),
    }
}

fn describe(error: &regex_syntax::Error) -> String {
    let (problem, span): (&dyn Display, _) = match error {
        regex_syntax::Error::Parse(error) => (error.kind(), error.span()),
        regex_syntax::Error::Translate(error) => (error.kind(), error.span()),
        _ => return "the pattern is not valid".into(),
    };
    format!("{problem}, at offset {}", span.start.offset)
}
