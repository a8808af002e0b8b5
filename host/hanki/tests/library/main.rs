//! The standard library: its doctests, its reference, and properties held against other implementations.
//!
//! Each property tries 256 cases, or `PROPTEST_CASES`.

mod allocator;
mod collections;
mod json;
mod numbers;
mod reference;
mod regex;
mod strings;

use std::time::Duration;

use hanki::{Builder, Host, JsonCallError, Module, Value};
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, TestRunner};

/// With the leak check on, and time enough for a busy machine.
fn builder() -> Builder<Module> {
    Host::builder().check_leaks(true).build().unwrap().plugin::<Module>().timeout(Duration::from_secs(120))
}

/// Hanki code under test.
struct Subject(Module);

impl Subject {
    fn new(source: &str) -> Subject {
        Subject(builder().load_source("subject.hk", source).unwrap_or_else(|error| panic!("{error}")))
    }

    #[track_caller]
    fn call(&self, name: &str, arguments: Value) -> Value {
        self.try_call(name, arguments).unwrap_or_else(|fault| panic!("{fault}"))
    }

    /// The error is a fault's text.
    fn try_call(&self, name: &str, arguments: Value) -> Result<Value, String> {
        self.0.call_json(name, arguments.as_array().unwrap()).map_err(|error| match error {
            JsonCallError::Fault(report) => report.to_string(),
            other => panic!("{other}"),
        })
    }
}

#[track_caller]
fn check<S: Strategy>(inputs: S, property: impl Fn(S::Value)) {
    let mut runner = TestRunner::new(Config { failure_persistence: None, ..Config::default() });
    let outcome = runner.run(&inputs, |input| {
        property(input);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}
