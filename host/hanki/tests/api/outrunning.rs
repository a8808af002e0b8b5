//! Code that would get past its deadline or its memory limit where Wasmtime by itself does not look.

use std::time::Duration;

use hanki::{Fault, JsonCallError, Module, ModuleLoadError, Origin, Value, json};

use crate::{build, host, source};

/// Exports the core function `f` of the instance `$main`.
fn load(definitions: &str) -> Result<Module, ModuleLoadError> {
    let export = r#"(func (export "f") (result u32) (canon lift (core func $main "f")))"#;
    let component = wat::parse_str(format!("(component {definitions} {export})")).unwrap();
    host().plugin().memory(16 << 20).timeout(Duration::from_millis(50)).load_bytes("odd.wasm", component)
}

fn call(module: &Module) -> Result<Value, Fault> {
    module.call_json("f", &[]).map_err(|error| match error {
        JsonCallError::Fault(report) => report.fault,
        other => panic!("{other}"),
    })
}

/// A module whose `f` runs `body`, with 8 MiB of letters at address 0 and ways to make HTTP requests.
fn with_requests(body: &str) -> Module {
    let methods = "get head post put delete connect options trace patch".split(' ');
    let methods: String = methods.map(|method| format!(r#"(case "{method}")"#)).collect();
    let setter = "(param i32 i32 i32 i32) (result i32)";
    let definitions = format!(
        r#"(import "wasi:http/types@0.2.0" (instance $http
          (export "fields" (type $fields (sub resource)))
          (export "outgoing-request" (type $request (sub resource)))
          (type $cases (variant {methods} (case "other" string)))
          (export "method" (type $method (eq $cases)))
          (export "[constructor]fields" (func (result (own $fields))))
          (export "[constructor]outgoing-request" (func (param "headers" (own $fields)) (result (own $request))))
          (export "[method]outgoing-request.set-method"
            (func (param "self" (borrow $request)) (param "method" $method) (result (result))))
          (export "[method]outgoing-request.set-authority"
            (func (param "self" (borrow $request)) (param "authority" (option string)) (result (result))))))
        (core module $letters (memory (export "memory") 128))
        (core instance $letters (instantiate $letters))
        (alias core export $letters "memory" (core memory $memory))
        (core func $fields (canon lower (func $http "[constructor]fields")))
        (core func $request (canon lower (func $http "[constructor]outgoing-request")))
        (core func $method (canon lower (func $http "[method]outgoing-request.set-method") (memory $memory)))
        (core func $authority (canon lower (func $http "[method]outgoing-request.set-authority") (memory $memory)))
        (core module $main
          (import "" "memory" (memory 1))
          (import "" "fields" (func $fields (result i32)))
          (import "" "request" (func $request (param i32) (result i32)))
          (import "" "method" (func $method {setter}))
          (import "" "authority" (func $authority {setter}))
          (func (export "f") (result i32) (local $made i32)
            (memory.fill (i32.const 0) (i32.const 65) (i32.const 8388608))
            (local.set $made (call $request (call $fields)))
            {body}))
        (core instance $main (instantiate $main (with "" (instance
          (export "memory" (memory $memory)) (export "fields" (func $fields)) (export "request" (func $request))
          (export "method" (func $method)) (export "authority" (func $authority))))))"#
    );
    load(&definitions).unwrap()
}

/// It gives 0 if that many letters were taken, and 1 if not.
fn set(part: &str, length: usize) -> String {
    let case = if part == "method" { 9 } else { 1 };
    format!("(call ${part} (local.get $made) (i32.const {case}) (i32.const 0) (i32.const {length}))")
}

#[test]
fn a_request_holds_no_long_text() {
    for (part, length, refused) in
        [("method", 64, 0), ("method", 65, 1), ("authority", 1024, 0), ("authority", 1025, 1)]
    {
        let module = with_requests(&set(part, length));
        // A busy machine may use up so short a limit.
        let answer = std::iter::repeat_with(|| call(&module)).take(100).find(|it| *it != Err(Fault::Timeout));
        assert_eq!(answer, Some(Ok(json!(refused))), "{part} of {length} bytes");
    }
}

#[test]
fn imports_in_a_row_have_a_deadline() {
    let body = format!("(drop {})", set("method", 8 << 20)).repeat(2000) + "(i32.const 0)";
    assert_eq!(call(&with_requests(&body)), Err(Fault::Timeout));
}

#[test]
fn the_way_back_from_a_recursion_has_a_deadline() {
    let work = "(f64.sqrt (f64.add (f64.const 3)))".repeat(3000);
    let again = "(i32.sub (local.get 0) (i32.const 1))";
    let ways = [
        format!("(call $down {again})"),
        format!("(call_indirect (param i32) {again} (i32.const 0))"),
        format!("(call $by_name {again})"),
        format!("(call $by_table {again})"),
    ];
    for way in ways {
        let definitions = format!(
            r#"(core module $main (memory 1) (table funcref (elem $down))
              (func $by_name (param i32) (return_call $down (local.get 0)))
              (func $by_table (param i32) (return_call_indirect (param i32) (local.get 0) (i32.const 0)))
              (func $down (param i32)
                (if (local.get 0) (then {way}))
                (i32.const 0) (f64.load (i32.const 0)) {work} (f64.store))
              (func (export "f") (result i32) (call $down (i32.const 100000)) (i32.const 7)))
            (core instance $main (instantiate $main))"#
        );
        assert_eq!(call(&load(&definitions).unwrap()), Err(Fault::Timeout), "{way}");
    }
}

#[test]
fn so_has_that_of_source_and_its_faults_keep_their_lines() {
    let work = "x = (x + 3.0).sqrt()\n".repeat(3000);
    let text = format!(
        "pub def down(n: int, by: int) -> float\nif n == 0 then return 1.0 end\nvar x = down(n - 1, by)
         {work}x + down(0, by) + (n / by).to_float()\nend"
    );
    for origin in [source(&text), Origin::bytes("plugin.wasm", build(source(&text)))] {
        let fault = |limit: u64, arguments: [Value; 2]| {
            let module: Module = host().plugin().timeout(Duration::from_millis(limit)).load(origin.clone()).unwrap();
            module.call_json("down", &arguments).unwrap_err().to_string()
        };
        assert!(fault(50, [json!(100_000), json!(1)]).starts_with("fault: timeout"));
        let divided = fault(60_000, [json!(1), json!(0)]);
        assert!(divided.starts_with("fault: division by zero\n  at down (plugin.hk:3004)"), "{divided}");
    }
}

#[test]
fn globals_and_elements_count_as_memory() {
    let globals = "(global (mut i64) (i64.const 1))".repeat(10_000);
    let elements = format!("(func $g) (elem func {})", "$g ".repeat(10_000));
    for parts in [globals, elements] {
        let module = format!(r#"(core module $main {parts} (func (export "f") (result i32) (i32.const 7)))"#);
        let main = "(core instance $main (instantiate $main))";
        let nested = |count| {
            let instances = "(instance (instantiate $inner (with \"m\" (core module $main))))".repeat(count);
            format!("(component $inner (import \"m\" (core module $m)) (core instance (instantiate $m))) {instances}")
        };
        for others in [|count| "(core instance (instantiate $main))".repeat(count), nested] {
            let loaded = |count: usize| load(&format!("{module} {main} {}", others(count)));
            assert!(loaded(2).is_ok());
            assert!(loaded(200).is_err_and(|error| error.to_string().contains("out of memory")));
        }
    }
}

#[test]
fn tables_that_would_be_filled_in_while_compiling_are_refused_unread() {
    let tables = "(table 1000000 funcref)".repeat(17);
    let module = format!(r#"(core module $main {tables} (func (export "f") (result i32) (i32.const 7)))"#);
    let refusal = load(&format!("{module} (core instance $main (instantiate $main))")).unwrap_err().to_string();
    assert!(refusal.contains("more than 16000000 slots in tables"), "{refusal}");
}
