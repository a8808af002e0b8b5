//! Luau with its JIT, sandboxed and under a memory cap. With `--interrupt` last, it also has a time limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail};
use harness::inputs::{self, Input, Request};
use harness::{Call, FirstAnswer, Interface, Job, Load, Work, repeated};
use mlua::chunk::Compiler;
use mlua::{FromLua, Function, Lua, Table, VmState};

/// Luau takes 16 bytes for each of the sieve's flags, which would not fit in Hanki's default.
const MEMORY: usize = 4 * inputs::MEMORY;

fn main() -> Result<()> {
    harness::serve(|job, _| match job {
        Job::Compute(program) => compute(&program),
        Job::Call(call, Interface::Typed) => calls(call),
        Job::Load(Load::Uncached) => Ok(repeated(|| {
            let (lua, render) = load::<Function>("plugins/markdown.luau")?;
            Ok(FirstAnswer(render.call(inputs::DOCUMENT)?, lua))
        })),
        _ => bail!("Luau does not enter {job:?}"),
    })
}

fn load<T: FromLua>(path: &str) -> Result<(Lua, T)> {
    let lua = Lua::new();
    lua.sandbox(true)?;
    lua.set_memory_limit(MEMORY)?;
    lua.enable_jit(true);
    lua.set_compiler(Compiler::new().set_optimization_level(2).set_type_info_level(1));
    if std::env::args().next_back().is_some_and(|last| last == "--interrupt") {
        // The cheapest time limit: a flag that a watchdog would raise, and no look at a clock.
        let expired = std::hint::black_box(Arc::new(AtomicBool::new(false)));
        lua.set_interrupt(move |_| match expired.load(Ordering::Relaxed) {
            true => Err(mlua::Error::runtime("out of time")),
            false => Ok(VmState::Continue),
        });
    }
    let value = lua.load(std::fs::read(harness::program(path))?).set_name(path).eval()?;
    Ok((lua, value))
}

/// A function holds its VM only weakly, so the work must own that too.
fn repeated_in<T: std::fmt::Debug>(lua: Lua, step: impl Fn(&Lua) -> mlua::Result<T> + 'static) -> Work {
    repeated(move || Ok(step(&lua)?))
}

fn compute(program: &str) -> Result<Work> {
    let (lua, run) = load::<Function>(&format!("compute/{program}.luau"))?;
    Ok(match inputs::for_program(program)? {
        Input::Number(number) => repeated_in(lua, move |_| run.call::<String>(number)),
        Input::Text(text) => repeated_in(lua, move |_| run.call::<String>(text.as_str())),
    })
}

fn calls(call: Call) -> Result<Work> {
    let (lua, plugin) = load::<Table>("plugins/calls.luau")?;
    Ok(match call {
        Call::Add => {
            let add: Function = plugin.get("add")?;
            repeated_in(lua, move |_| add.call::<i64>(inputs::ADDENDS))
        }
        Call::Echo(bytes) => {
            let (echo, text) = (plugin.get::<Function>("echo")?, inputs::text(bytes));
            repeated_in(lua, move |_| echo.call::<String>(text.as_str()))
        }
        Call::Policy => {
            let (decide, request) = (plugin.get::<Function>("decide")?, inputs::request());
            repeated_in(lua, move |lua| decide.call::<(i64, String)>(table(lua, &request)?))
        }
        Call::Batch(count) => {
            let (count_allowed, requests) = (plugin.get::<Function>("count_allowed")?, inputs::requests(count));
            repeated_in(lua, move |lua| {
                let list = lua.create_table_with_capacity(count, 0)?;
                requests.iter().try_for_each(|request| list.raw_push(table(lua, request)?))?;
                count_allowed.call::<i64>(list)
            })
        }
    })
}

/// The headers become one table by name, which is far cheaper than a table for each.
fn table(lua: &Lua, request: &Request) -> mlua::Result<Table> {
    let headers = request.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let table = lua.create_table_with_capacity(0, 4)?;
    table.raw_set("method", request.method.as_str())?;
    table.raw_set("path", request.path.as_str())?;
    table.raw_set("headers", lua.create_table_from(headers)?)?;
    table.raw_set("body_size", request.body_size)?;
    Ok(table)
}
