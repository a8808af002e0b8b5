//! What is measured, against whom, and the targets.

use harness::inputs::{OTHERS, SUITE};
use harness::{Call, Hack, Interface, Job, Load, Served};

use crate::contestant::Contestant::{self, Erlang, Extism, Floor, Hanki, Luau, LuauUnlimited};

pub struct Row {
    /// `group/name`
    pub name: String,
    pub about: String,
    pub job: Job,
    pub measure: Measure,
    pub sampling: Sampling,
    pub peers: Vec<Peer>,
}

pub struct Peer {
    pub label: &'static str,
    pub contestant: Contestant,
    pub job: Job,
    pub target: Option<Target>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    /// The lesser of wall and CPU time, for work that never waits. That leaves out the time lost to other programs,
    /// and does not charge twice for a helper thread.
    Busy,
    Wall,
    PeakMemory,
    /// What a sample adds to the memory of its process, divided among this many things.
    MemoryOfEach(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sampling {
    /// Many times in a sample, in a process that has warmed up.
    Looped,
    /// Once in a sample, in a process that has warmed up.
    Once,
    /// Once in a sample, each in a new process.
    NewProcess,
    /// Once in all, for the peak memory of a long job.
    WarmUpOnly,
}

#[derive(Clone, Copy)]
pub enum Target {
    /// At most this many times the peer's figure.
    AtMost(f64),
    /// At least this many times as fast as the peer.
    Faster(f64),
}

use Target::{AtMost, Faster};

/// The targets for the geometric mean of the compute suite.
pub const MEAN_TARGETS: [(Contestant, Option<Target>); 3] =
    [(Floor, Some(AtMost(1.2))), (LuauUnlimited, Some(Faster(5.0))), (Luau, None)];

const CALLS: [(&str, &str, Call); 5] = [
    ("integers", "two integers", Call::Add),
    ("16b", "a 16 B string and back", Call::Echo(16)),
    ("64kib", "a 64 KiB string and back", Call::Echo(64 << 10)),
    ("policy", "a policy over a request with 10 headers", Call::Policy),
    ("batch", "the policy over 1,000 requests", Call::Batch(1000)),
];

pub fn all() -> Vec<Row> {
    [calls, loads, compute, instances, actors, effects, interfaces, required, hackable, server, compiler]
        .into_iter()
        .flat_map(|group| group())
        .collect()
}

fn calls() -> Vec<Row> {
    let row = |(name, about, call)| {
        let (floor, extism, luau) = match call {
            Call::Add | Call::Echo(_) => (Some(AtMost(1.3)), Some(Faster(20.0)), None),
            Call::Policy => (None, Some(Faster(10.0)), Some(Faster(3.0))),
            Call::Batch(_) => (None, None, None),
        };
        Row::new(format!("call/{name}"), about, Job::Call(call, Interface::Typed))
            .against(Floor, floor)
            .against(Extism, extism)
            .against(LuauUnlimited, luau)
            .against(Luau, luau)
    };
    CALLS.map(row).into()
}

fn loads() -> Vec<Row> {
    let row = |name: &str, about, load, sampling| Row {
        measure: Measure::Wall,
        sampling,
        ..Row::new(format!("load/{name}"), about, Job::Load(load))
    };
    let extism = Peer { label: Extism.label(), contestant: Extism, job: Job::Load(Load::Uncached), target: None };
    vec![
        row("cold", "nothing cached, in a new process", Load::Uncached, Sampling::NewProcess)
            .against(Extism, Some(Faster(5.0)))
            .against(Luau, None),
        row("again", "nothing cached, in a process that has loaded before", Load::Uncached, Sampling::Once)
            .against(Extism, Some(Faster(5.0)))
            .against(Luau, None),
        row("cached", "from the disk cache, in a new process", Load::Cached, Sampling::NewProcess)
            .against(Extism, Some(Faster(2.0))),
        row("edited", "after an edit to one function", Load::Edited, Sampling::NewProcess).against_itself(
            "`load/cold`",
            Job::Load(Load::Uncached),
            Some(AtMost(0.5)),
        ),
        Row {
            peers: vec![extism],
            ..row("optimised", "cold, with no first tier", Load::Optimised, Sampling::NewProcess)
        },
        row("reoptimised", "after an edit, with no first tier", Load::EditedOptimised, Sampling::NewProcess)
            .against_itself("`load/optimised`", Job::Load(Load::Optimised), Some(AtMost(0.5))),
    ]
}

fn compute() -> Vec<Row> {
    let rows = SUITE.iter().map(|program| {
        Row::new(format!("compute/{}", program.name), program.about, Job::Compute(program.name.into()))
            .against(Floor, Some(AtMost(2.0)))
            .against(LuauUnlimited, None)
            .against(Luau, None)
    });
    let others = OTHERS.iter().map(|program| {
        Row::new(format!("plugin/{}", program.name), program.about, Job::Compute(program.name.into()))
            .against(Floor, Some(AtMost(2.0)))
    });
    rows.chain(others).collect()
}

fn instances() -> Vec<Row> {
    let another = Row::new("instance/another", "made, called once and dropped", Job::Instantiate);
    let threads = Row::new("instance/threads", "policy calls from two threads on one handle", Job::Threads(2));
    vec![
        another.against(Floor, Some(AtMost(2.0))).against(Extism, Some(Faster(15.0))),
        Row { measure: Measure::Wall, ..threads }.against_itself("one thread", Job::Threads(1), Some(Faster(1.8))),
    ]
}

fn actors() -> Vec<Row> {
    let call = |name, about, bytes| {
        let (floor, job) = (Floor.label(), Job::Call(Call::Add, Interface::Typed));
        let peers = vec![Peer { label: floor, contestant: Floor, job, target: Some(AtMost(2.5)) }];
        Row { peers, ..Row::new(name, about, Job::ActorCall(bytes)) }.against(Erlang, Some(Faster(4.0)))
    };
    let reload = |name, about, bytes| Row { measure: Measure::Wall, ..Row::new(name, about, Job::Reload(bytes)) };
    let postcard = Peer { label: "postcard", contestant: Floor, job: Job::Reload(32 << 20), target: Some(AtMost(2.0)) };
    let crowd = |name, about, count, hibernates| Row {
        measure: Measure::PeakMemory,
        sampling: Sampling::WarmUpOnly,
        ..Row::new(name, about, Job::Idle { count, hibernates })
    };
    let each = crowd("actor/memory", "each live idle actor", 1000, false);
    let beside = |name, about, is_sent| {
        let row = Row::new(name, about, Job::Beside { spinning: 200, is_sent });
        let calm = Job::Beside { spinning: 0, is_sent };
        Row { measure: Measure::Wall, sampling: Sampling::Once, ..row }.against_itself("none spinning", calm, None)
    };
    vec![
        call("actor/call-1kib", "a call, with 1 KiB of state", 1 << 10),
        call("actor/call-32mib", "a call, with 32 MiB of state", 32 << 20),
        reload("actor/reload-1kib", "the pause, with 1 KiB of state", 1 << 10).against(Erlang, Some(AtMost(5.0))),
        Row { peers: vec![postcard], ..reload("actor/reload-32mib", "the pause, with 32 MiB of state", 32 << 20) },
        Row { measure: Measure::MemoryOfEach(1000), sampling: Sampling::NewProcess, ..each }
            .against(Extism, Some(AtMost(0.2))),
        crowd("actor/live", "20,000 live actors", 20_000, false),
        crowd("actor/million", "1,000,000 that hibernate; the target is under 1,024 MiB", 1_000_000, true),
        beside("actor/p99-call", "a call, while 200 actors of another plugin spin", false),
        beside("actor/p99-send", "a send and its answer, beside the same", true),
    ]
}

fn effects() -> Vec<Row> {
    let read = |name, about, bytes| Row { measure: Measure::Wall, ..Row::new(name, about, Job::ReadFile(bytes)) };
    vec![
        Row::new("effect/host", "a host function, from a string to a string", Job::HostCall)
            .against(Floor, None)
            .against(Extism, None),
        read("effect/read-4kib", "a call that reads a 4 KiB file", 4 << 10).against(Extism, None),
        read("effect/read-1mib", "a call that reads a 1 MiB file", 1 << 20).against(Extism, None),
    ]
}

fn interfaces() -> Vec<Row> {
    let interfaces = [("json", Interface::Json), ("async", Interface::Async), ("module", Interface::Module)];
    let rows = interfaces.into_iter().flat_map(|(group, interface)| {
        CALLS.map(|(name, about, call)| {
            let row = Row::new(format!("{group}/{name}"), about, Job::Call(call, interface));
            // An async call may wait on another thread, and a module can read no clock but the wall's.
            Row { measure: if interface == Interface::Json { Measure::Busy } else { Measure::Wall }, ..row }
                .against_itself("a typed call", Job::Call(call, Interface::Typed), None)
        })
    });
    rows.collect()
}

fn required() -> Vec<Row> {
    let row = |(name, about, call)| {
        let row = Row::new(format!("require/{name}"), about, Job::Call(call, Interface::Required));
        Row { measure: Measure::Wall, ..row }.against_itself("`load!`", Job::Call(call, Interface::Module), None)
    };
    CALLS.map(row).into()
}

fn hackable() -> Vec<Row> {
    let once = |name, about, hack| Row {
        measure: Measure::Wall,
        sampling: Sampling::Once,
        ..Row::new(name, about, Job::Hack(hack))
    };
    let render = |is_hackable| Job::Hack(Hack::Render { is_hackable });
    vec![
        once("hackable/eval", "an expression that calls a function", Hack::Eval),
        once("hackable/set", "replacing a function, and the next answer", Hack::Set),
        Row::new("hackable/render", "a call", render(true)).against_itself("not hackable", render(false), None),
        Row::new("hackable/hooks", "`fib(32)` that may replace itself", Job::Hack(Hack::Hooked)).against_itself(
            "not hackable",
            Job::Compute("recursion".into()),
            None,
        ),
    ]
}

fn server() -> Vec<Row> {
    let row = |name, about, served| Row { measure: Measure::Wall, ..Row::new(name, about, Job::Server(served)) };
    let function = |name, about, bytes, target| {
        row(name, about, Served::Function(bytes)).against_itself(
            "bare `axum` echo",
            Job::Server(Served::Echo(bytes)),
            target,
        )
    };
    let actors = |keys, is_idempotent| Served::Actors { keys, is_idempotent };
    let durable = |name, about, served| {
        let row = row(name, about, served);
        row.against_itself("a synced SQLite commit", Job::Server(Served::Commit), Some(Faster(10.0)))
    };
    vec![
        function("server/function", "a function call, over 64 connections", 16, Some(Faster(0.7))),
        function("server/function-64kib", "the same with a 64 KiB string", 64 << 10, None),
        durable("server/actors", "a durable call, to 64 actors", actors(64, false)),
        durable("server/actor", "a durable call, all to one actor", actors(1, false)),
        durable("server/idempotent", "a durable call with an idempotency key", actors(64, true)),
        durable("server/rust", "a durable call from 64 tasks of a Rust host, with no HTTP", Served::Tasks),
    ]
}

/// Ten times the lines may cost fifteen times as much, which allows for caches and still catches anything quadratic.
fn compiler() -> Vec<Row> {
    let measures = [("time", Measure::Busy), ("memory", Measure::PeakMemory)];
    let sizes = [("10k", "10,000 lines", 10_000, "1,000 lines"), ("100k", "100,000 lines", 100_000, "10,000 lines")];
    let rows = measures.into_iter().flat_map(|(what, measure)| {
        sizes.map(|(name, about, lines, smaller)| {
            let row = Row::new(format!("compiler/{what}-{name}"), about, Job::Compile(lines));
            let row = Row { measure, sampling: Sampling::NewProcess, ..row };
            row.against_itself(smaller, Job::Compile(lines / 10), Some(AtMost(15.0)))
        })
    });
    rows.collect()
}

impl Row {
    fn new(name: impl Into<String>, about: &str, job: Job) -> Row {
        let (name, about) = (name.into(), about.into());
        Row { name, about, job, measure: Measure::Busy, sampling: Sampling::Looped, peers: Vec::new() }
    }

    fn against(mut self, contestant: Contestant, target: Option<Target>) -> Row {
        self.peers.push(Peer { label: contestant.label(), contestant, job: self.job.clone(), target });
        self
    }

    fn against_itself(mut self, label: &'static str, job: Job, target: Option<Target>) -> Row {
        self.peers.push(Peer { label, contestant: Hanki, job, target });
        self
    }

    /// By its whole name, or by either half.
    pub fn is_named(&self, name: &str) -> bool {
        self.name == name || self.name.split('/').any(|half| half == name)
    }
}
