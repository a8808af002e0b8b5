//! Turns Wasmtime's error into a fault with a cause and a `file:line` trace.

use hanki_abi::trace::{self, Table};
use wasmtime::{FrameInfo, Trap, WasmBacktrace};
use wasmtime_wasi::I32Exit;

use super::State;
use crate::error::Stop;
use crate::text::{LONGEST_CAUSE, excerpt};
use crate::{Fault, FaultReport};

const MOST_LINES: usize = 32;
const LONGEST_NAME: usize = 200;

pub(super) fn explain(mut error: wasmtime::Error, state: &mut State) -> Stop {
    let code = state.version.compiled.code.clone();
    let frames = error.downcast_ref::<WasmBacktrace>().map_or(&[][..], WasmBacktrace::frames);
    let lines =
        if code.is_hanki { source_lines(frames, code.trace()) } else { frames.iter().map(function_line).collect() };
    let cause = frames.iter().find_map(place).and_then(|(function, offset)| code.trace().cause(function, offset));
    let stop = match error.downcast_mut::<Stop>() {
        Some(stop) => std::mem::replace(stop, Stop::Released),
        None => match error.downcast_ref::<I32Exit>() {
            Some(I32Exit(status)) => Stop::Exit((*status).into()),
            None => of_guest(&error, cause, state),
        },
    };
    let mut report = match stop {
        Stop::Fault(report) => *report,
        Stop::Exit(status) if state.owner.terms.arguments.is_none() || state.record.is_some() => FaultReport {
            fault: Fault::Trap(format!("exit: only a program can exit (status {status})")),
            trace: Vec::new(),
        },
        other => return other,
    };
    report.trace.extend(collapse(lines));
    if report.trace.len() > MOST_LINES {
        report.trace.truncate(MOST_LINES);
        report.trace.push("…".into());
    }
    Stop::Fault(Box::new(report))
}

/// The fault behind an error that no import of ours raised.
fn of_guest(error: &wasmtime::Error, cause: Option<&str>, state: &mut State) -> Stop {
    let (refusal, is_hanki) = (state.limiter.refusal, state.version.compiled.code.is_hanki);
    let out_of_memory = || refusal.map_or_else(|| Fault::OutOfMemory.into(), Stop::from);
    let note = state.scratch.as_mut().and_then(|scratch| scratch.note.take());
    let cause = match (error.downcast_ref::<Trap>(), cause) {
        (Some(Trap::StackOverflow), _) => return Fault::StackOverflow.into(),
        (Some(Trap::HostcallFuelExhausted), _) | (Some(_), Some(trace::OUT_OF_MEMORY)) => return out_of_memory(),
        // Code from another language has its own ways to give up when memory will not grow.
        (trap, _) if refusal.is_some() && (trap.is_none() || !is_hanki) => return out_of_memory(),
        (Some(Trap::IntegerDivisionByZero), _) => "division by zero".into(),
        (Some(_), Some(cause)) => cause.into(),
        (Some(Trap::IntegerOverflow), None) => "overflow".into(),
        (Some(trap), None) => trap.to_string(),
        (None, _) => match error.root_cause().to_string() {
            // Wasmtime has no public type for this.
            text if text.starts_with("Cannot allocate memory") => {
                let trace =
                    vec!["the process is out of address space (ulimit -v) or of mappings (vm.max_map_count)".into()];
                return Stop::Fault(Box::new(FaultReport { fault: Fault::Overloaded, trace }));
            }
            text => text,
        },
    };
    Stop::trap(excerpt(&note.into_iter().fold(cause, |cause, note| format!("{cause}: {note}")), LONGEST_CAUSE))
}

/// Where a frame stands in the compiler's own core module.
fn place(frame: &FrameInfo) -> Option<(u32, u32)> {
    let is_ours = frame.module().name() == Some(trace::MODULE_NAME);
    Some((frame.func_index(), frame.func_offset().filter(|_| is_ours)?.try_into().ok()?))
}

fn source_lines(frames: &[FrameInfo], table: &Table) -> Vec<String> {
    let sites =
        frames.iter().filter_map(place).flat_map(|(function, offset)| table.frames(function, offset).take(MOST_LINES));
    sites
        .map(|at| format!("at {} ({}:{})", excerpt(at.function, LONGEST_NAME), excerpt(at.file, LONGEST_NAME), at.line))
        .collect()
}

fn function_line(frame: &FrameInfo) -> String {
    frame.func_name().map_or_else(
        || format!("at function {}", frame.func_index()),
        |name| format!("at {}", excerpt(name, LONGEST_NAME)),
    )
}

/// Folds runs of a few lines that repeat, as recursion leaves them.
fn collapse(lines: Vec<String>) -> Vec<String> {
    let (mut kept, mut rest) = (Vec::new(), &lines[..]);
    while !rest.is_empty() {
        let repeats = |period: usize| rest.chunks_exact(period).take_while(|chunk| *chunk == &rest[..period]).count();
        let (period, times) =
            (1..=4).map(|period| (period, repeats(period))).find(|&(_, times)| times > 2).unwrap_or((1, 1));
        kept.extend_from_slice(&rest[..period]);
        match (period, times) {
            (_, 1) => {}
            (1, _) => kept.push("… that line repeats".into()),
            _ => kept.push(format!("… those {period} lines repeat")),
        }
        rest = &rest[period * times..];
    }
    kept
}
