//! Running a `main!`, a `wasi:cli` command, or a file's tests.

use hanki_abi::Test;
use hanki_abi::wire::Reader;

use crate::code::Wanted;
use crate::error::Stop;
use crate::module::Instance;
use crate::{Builder, Compiled, Data, FaultReport, Limits, Module, ModuleLoadError, Origin, text};

/// How a program or a test ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It returned, which is status 0, or it called `sys.exit!`.
    Exited(i64),
    /// The text of a throw that nothing caught.
    Threw(String),
    Faulted(FaultReport),
}

/// The `test` blocks and doctests of one file, compiled.
pub struct Tests {
    /// A file with no tests is not loaded, so its `extern`s need not be met.
    module: Option<Module>,
    tests: Vec<Test>,
}

impl Builder<Module> {
    /// Gives it the whole authority of this process, and lifts its limits. What it loads inherits none of that.
    pub fn trusted(self) -> Self {
        self.limits(Limits::NONE).allow_load_beside().with(|settings| settings.is_trusted = true)
    }

    /// Runs a program, which may read this process's standard input.
    pub fn run(self, origin: impl Into<Origin>, arguments: Vec<String>) -> Result<Ending, ModuleLoadError> {
        let compiled = self.settings.compile(origin.into(), &Wanted::Main)?;
        let main = main_of(&compiled)?;
        let module = self.settings.load(compiled, Wanted::Main, Some(arguments))?;
        let outcome = module.enter(|instance| match main {
            Some(entry) => run_entry(instance, entry),
            None => instance.run_command().map(|succeeded| Ending::Exited(i64::from(!succeeded))),
        });
        // After a throw, an exit or a fault, its actors may still be at work.
        module.unload();
        module.cancel();
        Ok(ending(outcome))
    }

    /// As [`precompile`](Self::precompile), for [`run`](Self::run). The machine code uses no more of the processor than
    /// x86-64-v3 or Armv8.1 has; on an older one it is made again at each load.
    pub fn precompile_program(&self, origin: impl Into<Origin>) -> Result<Vec<u8>, ModuleLoadError> {
        let (compiled, bytes) = self.settings.precompile(origin.into(), &Wanted::Main)?;
        main_of(&compiled).map(|_| bytes)
    }

    /// Compiles the tests of a source file. Each runs as one call, under this builder's grants and limits.
    pub fn tests(self, origin: impl Into<Origin>) -> Result<Tests, ModuleLoadError> {
        let compiled = self.settings.compile(origin.into(), &Wanted::Tests)?;
        let tests = compiled.code.tests.clone();
        let module = (!tests.is_empty()).then(|| self.settings.load(compiled, Wanted::Tests, None)).transpose()?;
        Ok(Tests { module, tests })
    }
}

impl Tests {
    pub fn list(&self) -> &[Test] {
        &self.tests
    }

    /// Runs one of [`Tests::list`] on a clean instance. It passes if it ends as `Exited(0)`.
    pub fn run(&self, test: &Test) -> Ending {
        let Some(module) = &self.module else { return ending(Err(Stop::trap("this file has no tests"))) };
        let outcome = module.enter(|instance| run_entry(instance, test.entry));
        module.drop_idle_instances();
        ending(outcome)
    }
}

/// The entry of its `main!`, or `None` for a `wasi:cli` command.
fn main_of(compiled: &Compiled) -> Result<Option<u32>, ModuleLoadError> {
    let code = &compiled.code;
    if code.main.is_none() && code.command.is_none() {
        let missing = if code.is_hanki { "`def main!()`" } else { "`wasi:cli/run` export" };
        return Err(ModuleLoadError::cannot_load(compiled.name(), format!("it is not a program: it has no {missing}")));
    }
    Ok(code.main.filter(|_| code.command.is_none()))
}

fn run_entry(instance: &mut Instance, entry: u32) -> wasmtime::Result<Ending> {
    let reply =
        Reader::new(instance.call_entry(entry, &[])?, 0).whole(Result::<(), String>::read).map_err(Stop::from)?;
    if reply.is_ok() {
        // Its actors and modules are still held, so what it sent can still be handled.
        instance.state().flush_console()?;
        instance.state().owner.budget.drain()?;
    }
    Ok(reply.map_or_else(|thrown| Ending::Threw(text::excerpt(&thrown, text::LONGEST_CAUSE)), |()| Ending::Exited(0)))
}

fn ending(outcome: Result<Ending, Stop>) -> Ending {
    match outcome {
        Ok(ending) => ending,
        Err(Stop::Exit(status)) => Ending::Exited(status),
        Err(stop) => Ending::Faulted(stop.into_report()),
    }
}
