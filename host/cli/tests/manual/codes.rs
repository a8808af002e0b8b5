//! Every diagnostic code has a conformance case and an entry in `docs/errors.md`, and neither knows any other code.

use std::collections::BTreeSet;
use std::fs;

use hanki_compiler::Code;
use libtest_mimic::{Failed, Trial};

use crate::repository;

pub fn trials() -> Vec<Trial> {
    vec![
        Trial::test("codes::each_has_a_case", each_has_a_case),
        Trial::test("codes::each_is_explained", each_is_explained),
    ]
}

fn each_has_a_case() -> Result<(), Failed> {
    let mut found = BTreeSet::new();
    for entry in fs::read_dir(repository().join("conformance/cases/diagnostics"))? {
        let entry = entry?;
        let name = entry.file_name().display().to_string();
        if let Some((code, _)) = name.split_once('-').filter(|_| name.starts_with(['E', 'W'])) {
            assert!(fs::read_to_string(entry.path())?.contains(code), "{name} never expects {code}");
            found.insert(code.to_owned());
        }
    }
    // No source is known to bring on the code for a bug in the compiler.
    assert_eq!(found, codes().filter(|code| code != Code::Internal.as_str()).collect());
    Ok(())
}

fn each_is_explained() -> Result<(), Failed> {
    let page = fs::read_to_string(repository().join("docs/errors.md"))?;
    let rows = page.lines().filter_map(|line| Some(line.strip_prefix("| `")?.split_once('`')?.0));
    assert_eq!(rows.filter(|code| code.starts_with(['E', 'W'])).collect::<Vec<_>>(), codes().collect::<Vec<_>>());
    Ok(())
}

fn codes() -> impl Iterator<Item = String> {
    Code::ALL.iter().map(|code| code.as_str().to_owned())
}
