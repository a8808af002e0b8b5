//! Damages valid source, to see that the compiler always answers with diagnostics or a valid component.

use fastrand::Rng;
use hanki_compiler::Code;

use crate::engine::{self, Refusal};
use crate::{generate, print};

/// Tokens that generated programs lack, or that seldom end up somewhere else.
const STRAYS: &str = "pub def struct type trait impl const use test extern actor default var end do then elsif self \
    Self throws io fs spawn send await @ @json @intrinsic ! ? ; :: => && .. ' \" #{ # ## \\ \r \0 é _ 1e999 0x 0b2 b'a' \
    99999999999999999999 t.0.1 Never Module List Option json.decode json.encode Regex.new main! io.println! () [] {}";

/// How the compiler took a source, when it took it properly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Compiled,
    Refused(Code),
}

/// Fails on a panic, an internal error or an invalid component.
pub fn answer(source: &str) -> Result<Answer, String> {
    let built = engine::check(source).and_then(|checked| {
        engine::guarded(|| checked.verify())?;
        engine::build(&checked, hanki_compiler::Passes::ALL)
    });
    match built {
        Ok(component) => match wasmparser::Validator::new().validate_all(&component) {
            Ok(_) => Ok(Answer::Compiled),
            Err(error) => Err(format!("invalid component: {error}")),
        },
        Err(Refusal::Panic(message)) => Err(format!("panic: {message}")),
        Err(Refusal::Diagnostics(all)) => {
            let drawn = engine::guarded(|| Ok(all.to_string())).map_err(|panic| format!("drawing: {panic:?}"))?;
            match all.list.first() {
                Some(first) if all.list.iter().all(|one| one.code != Code::Internal) => Ok(Answer::Refused(first.code)),
                _ => Err(drawn),
            }
        }
    }
}

/// Damaged copies of the generated program of that seed.
pub fn mutants(seed: u64) -> impl Iterator<Item = String> {
    let original = print::source(&generate::module(seed, 1));
    let mut rng = Rng::with_seed(seed);
    std::iter::repeat_with(move || mutant(&original, &mut rng))
}

pub fn mutant(source: &str, rng: &mut Rng) -> String {
    let mut pieces: Vec<&str> = if rng.u32(..4) == 0 { source.split_inclusive('\n').collect() } else { tokens(source) };
    for _ in 0..rng.u32(1..=3).min(rng.u32(1..=3)) {
        let mut span = || {
            let from = rng.usize(..pieces.len());
            from..pieces.len().min(from + rng.usize(1..=8).min(rng.usize(1..=8)))
        };
        let (here, there) = (span(), span());
        match rng.u32(..12) {
            0 if here.start > 0 => pieces.truncate(here.start),
            1 if here.len() < pieces.len() => drop(pieces.drain(here)),
            2 => drop(pieces.splice(here, pieces[there].to_vec())),
            3 => drop(pieces.splice(here.start..here.start, pieces[there].to_vec())),
            4 => rng.shuffle(&mut pieces[here]),
            5 => pieces.swap(here.start, there.start),
            6 | 7 => {
                let stray = rng.choice(STRAYS.split(' ').collect::<Vec<_>>()).unwrap_or_default();
                drop(pieces.splice(here.start..here.start + rng.usize(..2), [stray, " "]));
            }
            // A name for a name of its kind still parses, and so reaches the later stages.
            _ => {
                let kind = |piece: &str| piece.chars().next().map(|c| if c.is_ascii_digit() { '0' } else { c });
                let is_name = |piece: &&str| piece.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase());
                let Some(at) = pieces[here.start..].iter().position(is_name).map(|at| at + here.start) else {
                    continue;
                };
                let near = &pieces[at.saturating_sub(150)..pieces.len().min(at + 50)];
                let alike: Vec<&str> =
                    near.iter().copied().filter(|p| is_name(p) && kind(p) == kind(pieces[at])).collect();
                pieces[at] = alike[rng.usize(..alike.len())];
            }
        }
    }
    pieces.concat()
}

/// Words and single signs, each with the spaces after it.
fn tokens(source: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut rest = source;
    std::iter::from_fn(|| {
        let word = rest.find(|c| !is_word(c)).unwrap_or(rest.len()).max(rest.chars().next()?.len_utf8());
        let (token, after) = rest.split_at(rest.len() - rest[word..].trim_start_matches(' ').len());
        rest = after;
        Some(token)
    })
    .collect()
}

/// Drops lines, then tokens, for as long as the compiler still fails on what is left.
pub fn shrink(source: &str) -> String {
    let mut source = source.to_owned();
    for by_lines in [true, false, true, false] {
        let mut pieces: Vec<&str> = if by_lines { source.split_inclusive('\n').collect() } else { tokens(&source) };
        for count in [64, 32, 16, 8, 6, 5, 4, 3, 2, 1] {
            let mut at = 0;
            while at + count <= pieces.len() {
                let fewer = [&pieces[..at], &pieces[at + count..]].concat();
                if answer(&fewer.concat()).is_err() { pieces = fewer } else { at += count.div_ceil(8) }
            }
        }
        source = pieces.concat();
    }
    source
}
