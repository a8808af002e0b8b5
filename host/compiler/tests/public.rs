//! The compiler through its public API, with no engine. What programs do is tested in `conformance/`.

use hanki_compiler::{BuildOptions, Code, NoSources, Purpose, Source, Target, check};

const PLUGIN: &str = r##"
pub struct Row
  word: string
  count: int = 1
end

pub def rows(text: string) -> List<Row>
  var counts: Map<string, int> = {}
  for word in text.words()
    counts.entry(word, 0) += 1
  end
  counts.entries().map(|e| Row(word: e.0, count: e.1))
end

pub def total(rows: List<Row>) -> string
  "#{rows.map(|row| row.count.to_float()).sum()}"
end

pub def same<T>(x: T) -> T
  x
end
"##;

fn build(text: &str, target: Target) -> hanki_compiler::Built {
    let checked = check(Source::new("plugin.hk", text), &NoSources, Purpose::Module).unwrap();
    checked.build(&BuildOptions { target, ..BuildOptions::default() }).unwrap()
}

fn errors(text: &str) -> Vec<(Code, u32, u32)> {
    let found = check(Source::new("plugin.hk", text), &NoSources, Purpose::Module).err().unwrap();
    found.list.iter().map(|error| (error.code, error.location.line, error.location.column)).collect()
}

#[test]
fn the_same_source_gives_the_same_valid_bytes() {
    let first = build(PLUGIN, Target::Portable).component;
    wasmparser::validate(&first).unwrap();
    assert!((0..5).all(|_| build(PLUGIN, Target::Portable).component == first));
}

#[test]
fn a_file_as_windows_saves_it_gives_the_same_bytes() {
    let saved = format!("\u{feff}{}", PLUGIN.replace("  ", "\t").replace('\n', "\r\n"));
    assert!(build(saved.trim_end(), Target::Portable).component == build(PLUGIN, Target::Portable).component);
}

#[test]
fn a_host_gets_only_the_ways_in_that_it_asks_for() {
    let built = build(PLUGIN, Target::Hosted { typed: vec!["rows".into()], wire: vec![], main: false });
    let ways: Vec<_> = built.manifest.exports.iter().map(|export| (export.typed.as_deref(), export.entry)).collect();
    assert_eq!(ways, [(Some("rows"), None), (None, None)]);
    assert_eq!(built.manifest.unexported[0].reason, "it is generic");
    assert!(built.component.len() < build(PLUGIN, Target::Portable).component.len());
}

#[test]
fn a_syntax_error_hides_no_error_in_another_function() {
    let text = "def a() -> int\n  (1 +\nend\n\ndef b() -> int\n  \"one\"\nend\n\ndef c() -> int\n  nothing\nend\n";
    let found = errors(text);
    assert_eq!(found[0].0, Code::Syntax);
    assert_eq!(found[1..], [(Code::Mismatch, 6, 3), (Code::UnknownName, 10, 3)]);
}

#[test]
fn any_mistake_may_be_the_one_too_many() {
    let mistakes = [
        "def f(): int\n  1\nend",
        "def f() -> List<List<int>>= 1\nend",
        "def f()\n  x = !y; z = a && b\nend",
        "struct S\n  def f()\n  end\nend",
        "actor A\n  migrate(old: B):1\n  end\nend",
    ];
    for (mistake, before) in mistakes.into_iter().flat_map(|mistake| (195..205).map(move |count| (mistake, count))) {
        let earlier = (0..before).map(|n| format!("def f{n}()\n  1;\nend\n"));
        assert_eq!(errors(&(String::from_iter(earlier) + mistake)).len(), 100);
    }
}

#[test]
fn a_column_counts_characters_however_long_the_line() {
    let text = format!("def a() -> string\n  \"{}\" + nothing\nend\n", "é".repeat(1000));
    assert_eq!(errors(&text), [(Code::UnknownName, 2, 1008)]);
    let shown = check(Source::new("plugin.hk", text), &NoSources, Purpose::Module).err().unwrap().to_string();
    assert!(shown.contains("plugin.hk:2:1008\n") && shown.len() < 1500, "{shown}");
}

#[test]
fn the_tallest_expression_compiles_on_a_small_stack() {
    let text = format!("pub def sum(x: int) -> int\n  x{}\nend\n", " + x".repeat(4000));
    let thread =
        std::thread::Builder::new().stack_size(64 << 10).spawn(move || build(&text, Target::Portable).component);
    wasmparser::validate(&thread.unwrap().join().unwrap()).unwrap();
}
