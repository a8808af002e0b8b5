//! What `hanki build --wasi` makes, on a host that has `wasmtime-wasi` and nothing of Hanki's.

use std::path::Path;
use std::sync::LazyLock;

use hanki::compiler::{BuildOptions, Target};
use wasmtime::component::{Component, Linker, ResourceTable};
use wasmtime::{Engine, Store};
use wasmtime_wasi::p2::bindings::sync::Command;
use wasmtime_wasi::p2::pipe::{MemoryInputPipe, MemoryOutputPipe};
use wasmtime_wasi::{FsPerms, I32Exit, WasiCtx, WasiCtxBuilder, WasiCtxView, WasiView};

use crate::{host, source};

static PROGRAM: LazyLock<Component> = LazyLock::new(|| {
    let checked = hanki::check(&host(), source(include_str!("wasi.hk")), &[], Default::default());
    let built = checked.unwrap().build(&BuildOptions { target: Target::Wasi, ..Default::default() });
    Component::new(&Engine::default(), built.unwrap_or_else(|error| panic!("{error}")).component).unwrap()
});

struct Plain(WasiCtx, ResourceTable);

impl WasiView for Plain {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.0, table: &mut self.1 }
    }
}

/// The exit status (`None` for a trap), and what went to each stream.
fn run(arguments: &[&str], prepare: impl FnOnce(&mut WasiCtxBuilder)) -> (Option<i32>, String, String) {
    let (out, error) = (MemoryOutputPipe::new(16 << 20), MemoryOutputPipe::new(1 << 20));
    let mut context = WasiCtx::builder();
    prepare(context.arg("program").args(arguments).stdout(out.clone()).stderr(error.clone()));
    let mut linker = Linker::new(PROGRAM.engine());
    wasmtime_wasi::p2::add_to_linker_sync(&mut linker).unwrap();
    // A handle that is not dropped soon fills so small a table.
    let mut table = ResourceTable::new();
    table.set_max_capacity(16);
    let mut store = Store::new(PROGRAM.engine(), Plain(context.build(), table));
    let command = Command::instantiate(&mut store, &PROGRAM, &linker).unwrap();
    let status = match command.wasi_cli_run().call_run(&mut store) {
        Ok(result) => Some(result.is_err().into()),
        Err(error) => error.downcast_ref::<I32Exit>().map(|exit| exit.0),
    };
    let [out, error] = [out, error].map(|pipe| String::from_utf8(pipe.contents().into()).unwrap());
    (status, out, error)
}

fn printed(arguments: &[&str], prepare: impl FnOnce(&mut WasiCtxBuilder)) -> String {
    let (status, out, error) = run(arguments, prepare);
    assert_eq!((status, &*error), (Some(0), ""), "{out}");
    out
}

#[test]
fn the_console_arguments_and_variables_work() {
    let shown = printed(&["process", "é x", ""], |context| _ = context.env("HOME", "/here"));
    assert_eq!(shown, "[\"process\", \"é x\", \"\"] Some(\"/here\") None {\"a\": 1}\n");
    let long = "é".repeat(100_000);
    let input = format!("\u{feff}one\r\n\n{long}\nthe\nrest");
    let shown = printed(&["input"], |context| _ = context.stdin(MemoryInputPipe::new(input)));
    assert_eq!(shown, format!("[one][][{long}]the\nrest None\n"));
}

#[test]
fn the_clock_and_randomness_work() {
    let shown = printed(&["chance"], |_| ());
    let (now, rest) = shown.split_once(' ').unwrap();
    let real = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis();
    assert!(real.abs_diff(now.parse().unwrap()) < 600_000, "{now}");
    assert_eq!(rest, "true 200000 256 true\n");
}

#[test]
fn it_ends_with_a_status_and_a_cause() {
    let ending = |arguments: &[&str]| {
        let (status, _, error) = run(arguments, |_| ());
        (status, error)
    };
    for (given, status) in [("0", 0), ("1", 1), ("42", 42), ("256", 255)] {
        assert_eq!(ending(&["exit", given]), (Some(status), String::new()));
    }
    assert_eq!(ending(&["throw"]), (Some(1), "error: uncaught throw: FsError.NotFound(\"it\")\n".into()));
    assert_eq!(ending(&["panic", "why"]), (None, "fault: panic: why\n".into()));
    assert_eq!(ending(&["overflow"]), (None, "fault: overflow\n".into()));
}

#[test]
fn files_work_inside_the_directories_that_the_host_opens() {
    let open = |context: &mut WasiCtxBuilder, path: &Path, name: &str, permissions| {
        context.preopened_dir(path, name, permissions).unwrap();
    };
    for (name, base) in [(".", "."), ("/", "."), ("/", ""), ("out", "./out"), ("/srv/out/", "/srv//out")] {
        let directory = tempfile::tempdir().unwrap();
        let shown = printed(&["files", base], |context| open(context, directory.path(), name, FsPerms::ReadWrite));
        let expected = "one two\n[\"a.txt\", \"deep\", \"large\"]\n300000 true false false\n\
            NotFound Failed Failed Failed Denied\n[\"b.txt\"]\n";
        assert_eq!(shown, expected, "{name}");
        assert_eq!(std::fs::read_to_string(directory.path().join("b.txt")).unwrap(), "short");
    }
    let directory = tempfile::tempdir().unwrap();
    for path in ["data/new.txt", "database", "/data/new.txt", "other/new.txt"] {
        let shown = printed(&["write", path], |context| open(context, directory.path(), "data", FsPerms::ReadOnly));
        assert_eq!(shown, "Denied\n", "{path}");
    }
}

#[test]
fn a_guard_ends_the_call_of_a_plugin_that_would_catch_an_error() {
    let text = "def main!() [fs]\n try\n _ = fs.exists!('a')\n fs.write!('a', '')\n catch _: FsError\n ()\n end\n end";
    for target in [Target::Wasi, BuildOptions::default().target] {
        let checked = hanki::check(&host(), source(text), &[], Default::default()).unwrap();
        let built = checked.build(&BuildOptions { target, ..Default::default() }).unwrap().component;
        let home = tempfile::tempdir().unwrap();
        for may_write in [false, true] {
            let builder =
                host().plugin::<hanki::Module>().home(home.path()).guard_files(move |is_write| may_write || !is_write);
            let ending = builder.run(hanki::Origin::bytes("main.wasm", built.clone()), Vec::new()).unwrap();
            let is_stopped = matches!(&ending, hanki::Ending::Faulted(it) if it.fault == hanki::Fault::Overloaded);
            assert_eq!((is_stopped, home.path().join("a").exists()), (!may_write, may_write), "{ending:?}");
        }
    }
}
