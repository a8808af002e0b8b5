//! Writes a first corpus for each target: `seeds REPOSITORY CORPUS`.

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

use hanki::abi::{Hackable, Sections};
use hanki::compiler::{BuildOptions, NoSources, Purpose, Source, check};
use hanki::{Changes, Module, json};
use hanki_fuzz::{CHECKSUM, KEEPER, KEEPERS, SNAPSHOT_HEAD, plugin};
// Hanki is built with calls to its coverage hooks.
use libfuzzer_sys as _;

/// Larger ones slow each run down, and reach little more.
const LARGEST: usize = 4000;

fn main() -> Result<(), Box<dyn Error>> {
    let [repository, corpus]: [PathBuf; 2] =
        Vec::from_iter(std::env::args().skip(1).map(PathBuf::from)).try_into().or(Err("seeds REPOSITORY CORPUS"))?;
    let mut count = 0;
    let mut write = |target: &str, bytes: &[u8]| {
        count += 1;
        fs::create_dir_all(corpus.join(target))?;
        fs::write(corpus.join(target).join(format!("seed-{count}")), bytes)
    };
    let mut sources = Vec::new();
    find_sources(&repository.join("conformance/cases"), &mut sources)?;
    for (number, text) in sources.iter().filter(|text| text.len() <= LARGEST).enumerate() {
        write("source", text.as_bytes())?;
        let Ok(checked) = check(Source::new("seed.hk", text), &NoSources, Purpose::Module) else { continue };
        let hackable = (number % 4 == 0).then_some(Hackable::Full);
        let Ok(built) = checked.build(&BuildOptions { hackable, ..Default::default() }) else { continue };
        write("manifest", Sections::of(&built.component)?.manifest.unwrap_or_default())?;
        if built.component.len() <= LARGEST {
            write("component", &built.component)?;
        }
    }

    let (keeper, mut keyed): (Module, _) = (plugin().load(&*KEEPER)?, KEEPERS.start()?);
    let (mut turn, mut journal) = (keyed.turn()?, Vec::new());
    for (n, name) in ["ada", "", "åsa", "ada"].into_iter().enumerate() {
        keeper.call_json("add", &[json!(name), json!(n)])?;
        let snapshot = keeper.snapshot()?;
        let length = u64::from_le_bytes(snapshot[SNAPSHOT_HEAD - 8..SNAPSHOT_HEAD].try_into()?) as usize;
        let (index, contents) = snapshot[SNAPSHOT_HEAD..snapshot.len() - CHECKSUM].split_at(length);
        write("snapshot", &[index, b"\0", contents].concat())?;
        turn.call("add", &[json!(name), json!(n)])?;
        if let Changes::Whole { journal: more, .. } | Changes::Journal(more) = turn.changes() {
            journal.extend(more);
        }
        write("journal", &journal)?;
    }
    Ok(())
}

/// Each `.hk` file in each case.
fn find_sources(directory: &Path, sources: &mut Vec<String>) -> std::io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() {
            find_sources(&path, sources)?;
        } else if let Ok(case) = fs::read_to_string(&path) {
            sources.extend(case.split("\n-- ").filter_map(|file| Some(file.split_once(".hk --\n")?.1.to_owned())));
        }
    }
    Ok(())
}
