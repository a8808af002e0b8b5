//! Hanki, through the public API and under its default limits.

mod actors;
mod calls;
mod hackable;
mod large;
mod server;

use std::cell::RefCell;
use std::ops::Deref;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use hanki::compiler::{self, BuildOptions, NoSources, Purpose, Source};
use hanki::{Host, HostBuilder, HostResult, Module, Origin};
use harness::inputs::{self, Input};
use harness::{Job, Load, Work, program, repeated, timed};

fn main() -> Result<()> {
    harness::serve(|job, scratch| match job {
        Job::Compute(name) => compute(&name),
        Job::Call(call, interface) => calls::through(interface, call),
        Job::Load(Load::Uncached) => Ok(load(Host::builder())),
        Job::Load(Load::Cached) => Ok(load(Host::builder().disk_cache(scratch.join("cache")))),
        Job::Load(Load::Edited) => load_edited(false),
        Job::Load(Load::Optimised) => Ok(first_answers(|| {
            let host = Host::new()?;
            Ok(host.load(&host.compile::<Markdown>(program("plugins/markdown.hk"))?)?)
        })),
        Job::Load(Load::EditedOptimised) => load_edited(true),
        Job::Instantiate => calls::instantiate(),
        Job::Threads(threads) => calls::from_threads(threads),
        Job::HostCall => host_call(),
        Job::ReadFile(bytes) => read_file(scratch, bytes),
        Job::Compile(lines) => Ok(compile(lines)),
        Job::ActorCall(bytes) => actors::call(bytes),
        Job::Reload(bytes) => actors::reload(bytes),
        Job::Idle { count, hibernates } => actors::idle(count, hibernates),
        Job::Hack(hack) => hackable::work(hack),
        Job::Server(served) => server::work(served, scratch),
        Job::Beside { spinning, is_sent } => actors::beside(spinning, is_sent),
    })
}

#[hanki::interface]
trait OnNumber {
    fn run(input: i64) -> String;
}

#[hanki::interface]
trait OnText {
    fn run(input: &str) -> String;
}

fn compute(name: &str) -> Result<Work> {
    let (host, path) = (Host::new()?, program(&format!("compute/{name}.hk")));
    Ok(match inputs::for_program(name)? {
        Input::Number(number) => {
            let plugin: OnNumber = optimised(host.load(path)?);
            repeated(move || Ok(plugin.run(number)?))
        }
        Input::Text(text) => {
            let plugin: OnText = optimised(host.load(path)?);
            repeated(move || Ok(plugin.run(&text)?))
        }
    })
}

#[hanki::interface]
trait Markdown {
    fn render(text: &str) -> String;
}

fn load(host: HostBuilder) -> Work {
    first_answers(move || Ok(host.clone().build()?.load(program("plugins/markdown.hk"))?))
}

/// Optimising in the background is waited for off the clock, so that it takes nothing from the next contestant's turn.
fn first_answers(mut load: impl FnMut() -> Result<Markdown> + 'static) -> Work {
    let last = Rc::new(RefCell::new(None));
    let kept = last.clone();
    let mut work = repeated(move || {
        let plugin = load()?;
        let page = plugin.render(inputs::DOCUMENT)?;
        kept.replace(Some(plugin));
        Ok(page)
    });
    Box::new(move |times| work(times).inspect(|_| _ = last.take().map(optimised)))
}

/// The rows that are not about loading measure a plugin that has been running for a while.
fn optimised<P: Deref<Target = Module>>(plugin: P) -> P {
    while !plugin.is_optimised() {
        std::thread::sleep(Duration::from_millis(1));
    }
    plugin
}

/// Each edit raises a limit that the document does not reach, so the code is new and the answer is not.
fn load_edited(is_optimised: bool) -> Result<Work> {
    const LIMIT: &str = "name.len() < 40";
    let source = std::fs::read_to_string(program("plugins/markdown.hk"))?;
    ensure!(source.contains(LIMIT), "markdown.hk has no `{LIMIT}` to edit");
    let host = Host::new()?;
    let plugin: Markdown = optimised(host.load(Origin::source("markdown.hk", &source))?);
    let mut limit = 40;
    Ok(first_answers(move || {
        limit += 1;
        let edited = Origin::source("markdown.hk", source.replace(LIMIT, &format!("name.len() < {limit}")));
        plugin.reload(if is_optimised { (&host.compile::<Markdown>(edited)?).into() } else { edited })?;
        Ok(plugin.clone())
    }))
}

#[hanki::interface]
trait Store {
    #[hanki(action)]
    fn get(key: &str) -> String;
}

impl StoreProvider for inputs::Table {
    fn get(&self, key: &str) -> HostResult<String> {
        Ok(inputs::Table::get(self, key))
    }
}

#[hanki::interface]
trait Lookups {
    #[hanki(action)]
    fn look_up(times: i64) -> i64;
}

fn host_call() -> Result<Work> {
    let builder = Host::new()?.plugin::<Lookups>().provide::<Store>(inputs::Table::default());
    let plugin = builder.load(program("plugins/lookups.hk"))?;
    Ok(timed(move |times| harness::look_up(times, |count| Ok(plugin.look_up(count)?))))
}

#[hanki::interface]
trait Files {
    #[hanki(fs)]
    fn size_of(path: &str) -> i64;
}

fn read_file(scratch: &Path, bytes: usize) -> Result<Work> {
    let path = inputs::file(scratch, bytes)?.display().to_string();
    let plugin = Host::new()?.plugin::<Files>().allow_read(scratch).load(program("plugins/files.hk"))?;
    Ok(repeated(move || Ok(plugin.size_of(&path)?)))
}

/// The answer is the number of exports, which is the same at every size.
fn compile(lines: usize) -> Work {
    let text = large::program(lines);
    repeated(move || {
        let checked = compiler::check(Source::new("large.hk", &text), &NoSources, Purpose::Module);
        let built = checked.and_then(|checked| checked.build(&BuildOptions::default()));
        Ok(built.map_err(|errors| anyhow!("{errors}"))?.manifest.exports.len())
    })
}
