//! The library's doc comments: they all run, and `docs/library.md` is made from them.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use hanki::compiler::{ReferenceItem, ReferenceModule, library_reference};
use hanki::{Ending, Origin};

#[test]
fn every_public_item_has_a_doctest_or_says_why_not() {
    for module in library_reference() {
        for item in module.items {
            let is_excused = item.docs.lines().any(|line| line.strip_prefix("@no-doctest: ").is_some());
            assert!(item.doctests.is_empty() == is_excused, "{}:{}: {}", module.path, item.line, item.name);
        }
    }
}

/// As a user's code, so that none leans on what only the library can see.
#[test]
fn doctests_pass() {
    let doctests: Vec<_> =
        library_reference().into_iter().flat_map(|module| module.items).flat_map(|item| item.doctests).collect();
    let comment = |code: &String| format!("## ```\n## {}\n## ```\n", code.replace('\n', "\n## "));
    let source = doctests.iter().map(comment).collect::<String>() + "pub def documented()\nend\n";
    let tests = super::builder().tests(Origin::source("doctests.hk", source)).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(tests.list().len(), doctests.len());
    let endings = tests.list().iter().map(|test| tests.run(test)).zip(&doctests);
    let failures: Vec<_> = endings.filter(|(ending, _)| *ending != Ending::Exited(0)).collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn the_reference_is_fresh() {
    let (path, made) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/library.md"), reference());
    if env::var_os("HANKI_WRITE_DOCS").is_some() {
        fs::write(&path, &made).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == made, "docs/library.md is stale: run `just docs`");
}

/// The sections, in order, and the files that each is made from.
const SECTIONS: &[(&str, &[&str])] = &[
    ("Anywhere", &["prelude"]),
    ("Numbers", &["bounds", "conversions"]),
    ("Integers", &["integers"]),
    ("Floats", &["floats"]),
    ("math", &["math"]),
    ("Strings and bytes", &["bytes_storage", "string", "splitting", "bytes"]),
    ("List", &["list_storage", "list", "transforms", "sorting"]),
    ("Map", &["map"]),
    ("Set", &["set"]),
    ("Option", &["option"]),
    ("Result", &["result"]),
    ("Regex", &["regex"]),
];

const INTRODUCTION: &str = "\
# The standard library

<!-- Made from the comments in guest-runtime/stdlib by `just docs`. -->

Every module here is in scope without `use`. In an example, `a => b` asserts that the two are equal.

An index, an offset or a range outside its value is a fault, and so is a negative count. A `for` over `words`, `lines`,
`chars`, `split`, `enumerate`, `zip`, `reversed`, `keys`, `values` or `entries` takes one element at a time, and makes no list.
";

fn reference() -> String {
    let modules = library_reference();
    let stem = |module: &ReferenceModule| Path::new(&module.path).file_stem().unwrap().display().to_string();
    let named = |name: &str| modules.iter().find(|module| stem(module) == name).unwrap();
    let mut sections: Vec<(String, Vec<_>)> = SECTIONS
        .iter()
        .map(|(title, files)| (title.to_string(), files.iter().map(|file| named(file)).collect()))
        .collect();
    let is_listed = |module: &&ReferenceModule| SECTIONS.iter().any(|(_, files)| files.contains(&&*stem(module)));
    sections.extend(modules.iter().filter(|module| !is_listed(module)).map(|module| (stem(module), vec![module])));

    let link = |(title, _): &(String, _)| format!("[{title}](#{})", title.to_lowercase().replace(' ', "-"));
    let mut page = format!("{INTRODUCTION}\n{}\n", sections.iter().map(link).collect::<Vec<_>>().join(" · "));
    for (title, modules) in sections {
        writeln!(page, "\n## {title}").unwrap();
        for module in modules {
            if !module.docs.is_empty() {
                writeln!(page, "\n{}", module.docs).unwrap();
            }
            module.items.iter().for_each(|item| describe(item, &stem(module), &mut page));
        }
    }
    page
}

fn describe(item: &ReferenceItem, module: &str, page: &mut String) {
    let (owner, bounds) = item.owner.as_deref().map(|owner| owner.split_once(" where ").unwrap_or((owner, ""))).unzip();
    let is_member = item.signature.starts_with("const") || item.signature.starts_with("def") && module != "prelude";
    let prefix = match owner {
        Some("T") => bounds.and_then(|bounds| bounds.strip_prefix("T: ")),
        Some(owner) => owner.split('<').next(),
        None => is_member.then_some(module),
    };
    writeln!(page, "\n### `{}{}`\n", prefix.map_or(String::new(), |prefix| format!("{prefix}.")), item.name).unwrap();
    let note = bounds.filter(|bounds| !bounds.is_empty()).map_or(String::new(), |bounds| format!("    # {bounds}"));
    writeln!(page, "```text\n{}{note}\n```\n", item.signature).unwrap();
    for line in item.docs.lines().filter(|line| !line.starts_with("@no-doctest:")) {
        writeln!(page, "{line}").unwrap();
    }
}
