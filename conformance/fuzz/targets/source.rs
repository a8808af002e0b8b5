//! Source is refused with errors that can be drawn, or becomes a valid component. So does text typed at a prompt.
#![no_main]

use std::sync::LazyLock;

use hanki::abi::{Hackable, Picture};
use hanki::compiler::hack::{Asked, Input, Probe};
use hanki::compiler::{BuildOptions, Checked, Code, Diagnostics, NoSources, Purpose, Source, Target, check};

static KEEPER: LazyLock<Picture> = LazyLock::new(|| {
    let checked = check(Source::new("keeper.hk", include_str!("../src/keeper.hk")), &NoSources, Purpose::Module);
    let built = checked.and_then(|it| it.build(&BuildOptions { hackable: Some(Hackable::Full), ..Default::default() }));
    built.ok().and_then(|built| built.manifest.hackable).expect("it compiles")
});

fn build(checked: Result<Checked, Diagnostics>, target: Target, hackable: Option<Hackable>) {
    // The leak check has the compiler validate its own work after each stage.
    match checked.and_then(|it| it.build(&BuildOptions { target, check_leaks: true, hackable, ..Default::default() })) {
        Ok(built) => drop(wasmparser::Validator::new().validate_all(&built.component).expect("a valid component")),
        Err(errors) => {
            let drawn = errors.to_string();
            assert!(!drawn.is_empty() && errors.list.iter().all(|error| error.code != Code::Internal), "{drawn}");
        }
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data);
    if Input::of(&text) == Input::Statements {
        let probe = Probe { module: "keeper.hk", source: &text, actor: Some(0), asked: Asked::Line(&[], 0) };
        build(probe.check(&KEEPER, &NoSources).map(|probed| probed.checked), Target::Probe, Some(Hackable::Full));
    }
    let purpose = if text.contains("test") { Purpose::Tests } else { Purpose::Module };
    let hackable = text.contains("reflect").then_some(Hackable::Full);
    build(check(Source::new("fuzzed.hk", text), &NoSources, purpose), Target::Portable, hackable);
});
