//! Extism with Rust guests, a timeout and a memory cap. Numbers and strings travel raw, and records in `postcard`.

use std::path::Path;

use anyhow::{Result, bail};
use extism::{Manifest, PTR, Plugin, PluginBuilder, UserData, Wasm};
use harness::{Call, FirstAnswer, Interface, Job, Load, Work, inputs, repeated, timed};

const PAGE: usize = 64 << 10;

fn main() -> Result<()> {
    harness::serve(|job, scratch| match job {
        Job::Call(call, Interface::Typed) => calls(call),
        Job::Load(Load::Uncached) => Ok(repeated(|| first_answer(builder("extism_markdown")))),
        Job::Load(Load::Cached) => load_cached(scratch),
        Job::Instantiate => {
            let compiled = builder("extism_calls").compile()?;
            Ok(repeated(move || add(&mut Plugin::new_from_compiled(&compiled)?)))
        }
        Job::Idle { count, hibernates: false } => {
            let (compiled, mut kept) = (builder("extism_calls").compile()?, Vec::new());
            Ok(repeated(move || {
                for _ in 0..count {
                    let mut plugin = Plugin::new_from_compiled(&compiled)?;
                    add(&mut plugin)?;
                    kept.push(plugin);
                }
                Ok(count)
            }))
        }
        Job::HostCall => host_call(),
        Job::ReadFile(bytes) => read_file(scratch, bytes),
        _ => bail!("Extism does not enter {job:?}"),
    })
}

fn manifest(guest: &str) -> Manifest {
    let pages = (inputs::MEMORY / PAGE) as u32;
    Manifest::new([Wasm::file(harness::guest(guest))]).with_timeout(inputs::TIMEOUT).with_memory_max(pages)
}

fn builder(guest: &str) -> PluginBuilder<'static> {
    PluginBuilder::new(manifest(guest)).with_cache_disabled()
}

fn add(plugin: &mut Plugin) -> Result<i64> {
    let (a, b) = inputs::ADDENDS;
    plugin.call("add", [a.to_le_bytes(), b.to_le_bytes()].as_flattened())
}

fn calls(call: Call) -> Result<Work> {
    let mut plugin = builder("extism_calls").build()?;
    Ok(match call {
        Call::Add => repeated(move || add(&mut plugin)),
        Call::Echo(bytes) => {
            let text = inputs::text(bytes);
            repeated(move || plugin.call::<_, String>("echo", text.as_str()))
        }
        Call::Policy => {
            let request = inputs::request();
            repeated(move || {
                let reply = plugin.call("decide", postcard::to_vec(&request)?.as_slice())?;
                Ok(postcard::from_bytes::<(i64, String)>(reply)?)
            })
        }
        Call::Batch(count) => {
            let requests = inputs::requests(count);
            repeated(move || plugin.call::<_, i64>("count_allowed", postcard::to_vec(&requests)?.as_slice()))
        }
    })
}

fn first_answer(builder: PluginBuilder) -> Result<FirstAnswer<Plugin>> {
    let mut plugin = builder.build()?;
    Ok(FirstAnswer(plugin.call("render", inputs::DOCUMENT)?, plugin))
}

fn load_cached(scratch: &Path) -> Result<Work> {
    let settings = scratch.join("cache.toml");
    std::fs::write(&settings, format!("[cache]\ndirectory = {:?}\n", scratch.join("cache")))?;
    Ok(repeated(move || first_answer(builder("extism_markdown").with_cache_config(&settings))))
}

fn host_call() -> Result<Work> {
    let table = inputs::Table::default();
    let mut plugin = builder("extism_lookups")
        .with_function("get", [PTR], [PTR], UserData::new(()), move |plugin, arguments, results, _| {
            let value = table.get(plugin.memory_get_val(&arguments[0])?);
            plugin.memory_set_val(&mut results[0], value)
        })
        .build()?;
    Ok(timed(move |times| harness::look_up(times, |count| plugin.call("look_up", count))))
}

fn read_file(scratch: &Path, bytes: usize) -> Result<Work> {
    let name = inputs::file(scratch, bytes)?.strip_prefix(scratch)?.display().to_string();
    let manifest = manifest("extism_files").with_allowed_path(format!("ro:{}", scratch.display()), "/data");
    let mut plugin = PluginBuilder::new(manifest).with_cache_disabled().with_wasi(true).build()?;
    Ok(repeated(move || plugin.call::<_, i64>("size_of", name.as_str())))
}
