//! The quick runs. `just differential` has the long ones.

use hanki_compiler::{Code, MAX_SOURCE_BYTES};
use hanki_generator::extremes::{self, Extreme};
use hanki_generator::mutate::{self, Answer};
use hanki_generator::{Campaign, Engine};

#[test]
fn generated_programs_do_what_the_evaluator_says() {
    let mut campaign = Campaign::new(Engine::careful());
    (1..=10).for_each(|seed| campaign.run(seed, 25, |report| panic!("{report}")));
    assert_eq!(campaign.agreed, 250);
    assert!(campaign.finished > 220, "too many programs only fault: {campaign}");
}

#[test]
fn a_seed_always_gives_the_same_programs() {
    assert_eq!(hanki_generator::source(7, 20), hanki_generator::source(7, 20));
    assert_ne!(hanki_generator::source(7, 20), hanki_generator::source(8, 20));
}

#[test]
fn damaged_source_gets_diagnostics_or_a_valid_component() {
    let answers: Vec<Answer> = (1..=30)
        .flat_map(|seed| mutate::mutants(seed).take(30))
        .map(|source| mutate::answer(&source).unwrap_or_else(|why| panic!("{why}\n{}", mutate::shrink(&source))))
        .collect();
    for reached in [Answer::Refused(Code::Syntax), Answer::Refused(Code::Mismatch), Answer::Compiled] {
        assert!(answers.contains(&reached), "no damaged source ended as {reached:?}");
    }
}

#[test]
fn source_past_the_size_limit_is_refused() {
    let comment = |bytes| "#".repeat(bytes);
    assert_eq!(mutate::answer(&comment(MAX_SOURCE_BYTES)), Ok(Answer::Compiled));
    assert_eq!(mutate::answer(&comment(MAX_SOURCE_BYTES + 1)), Ok(Answer::Refused(Code::TooLarge)));
}

#[test]
fn exports_past_the_limit_are_refused() {
    let source = String::from_iter((0..=10_000).map(|n| format!("pub def f{n}()\nend\n")));
    assert_eq!(mutate::answer(&source), Ok(Answer::Refused(Code::TooLarge)));
}

fn all_answer(extremes: &[Extreme], size: usize, is_right: impl Fn(Answer) -> bool) {
    let answers = extremes.iter().map(|extreme| (extreme.name, mutate::answer(&(extreme.source)(size))));
    let wrong: Vec<_> = answers.filter(|(_, answer)| !answer.clone().is_ok_and(&is_right)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

fn is_compiled_or_too_large(answer: Answer) -> bool {
    matches!(answer, Answer::Compiled | Answer::Refused(Code::TooLarge))
}

#[test]
fn nesting_past_the_limit_is_refused() {
    all_answer(extremes::TOO_DEEP, 300, |answer| answer != Answer::Compiled);
    all_answer(extremes::TOO_DEEP, 50_000, |answer| answer != Answer::Compiled);
}

#[test]
fn endless_and_mistaken_source_is_refused() {
    all_answer(extremes::WRONG, 2_000, |answer| answer != Answer::Compiled);
}

#[test]
fn thousands_of_anything_compile() {
    all_answer(extremes::WIDE, 2_000, |answer| answer == Answer::Compiled);
}

#[test]
fn long_chains_are_compiled_or_refused() {
    all_answer(extremes::CHAINS, 2_000, is_compiled_or_too_large);
}

#[test]
fn explosive_source_is_compiled_or_refused() {
    all_answer(extremes::EXPLOSIVE, 10_000, |answer| {
        is_compiled_or_too_large(answer)
            || matches!(answer, Answer::Refused(Code::Endless | Code::Mismatch | Code::MissingCase))
    });
}
