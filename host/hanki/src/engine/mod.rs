//! The process's Wasmtime engines, which all hosts share.

mod functions;
pub(crate) mod memory;
pub(crate) mod stack;
pub(crate) mod ticker;

use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock, OnceLock};

use rustix::process::{Resource, getrlimit};
use wasmtime::{Config, Engine, OptLevel, Strategy, WasmBacktraceDetails};

/// Each takes 4 GiB of a 47-bit address space, and two of the 65,530 mappings that Linux allows a process.
const MOST_INSTANCES: u64 = 20_800;
/// The address space of a memory where that is short. It costs a bounds check on each access.
const SMALL_RESERVATION: u64 = 64 << 20;

/// What Cranelift would use of a processor beyond x86-64-v3 or Armv8.1.
const PAST_BASELINE: &[&str] = if cfg!(target_arch = "x86_64") {
    &[
        "has_avx_vnni",
        "has_avx512bitalg",
        "has_avx512dq",
        "has_avx512f",
        "has_avx512vbmi",
        "has_avx512vl",
        "has_avx512vnni",
    ]
} else if cfg!(target_arch = "aarch64") {
    &["has_dotprod", "has_fp16", "has_i8mm", "has_pauth"]
} else {
    &[]
};

static POOLED: OnceLock<Engine> = OnceLock::new();
static FIRST_TIER: OnceLock<Option<Engine>> = OnceLock::new();
static PLAIN: OnceLock<Engine> = OnceLock::new();

/// The limit of `ulimit -v`, if it leaves no room to reserve 4 GiB for each memory.
static SHORT_ADDRESS_SPACE: LazyLock<Option<u64>> =
    LazyLock::new(|| getrlimit(Resource::As).current.filter(|&bytes| bytes < 1 << 47));

/// The pooled engine makes an instance several times as fast; the plain one runs a component of any form.
pub(crate) fn engine(fits_pool: bool) -> &'static Engine {
    let new = || {
        let mut config = config(fits_pool);
        // What other compilers make is large, and is not edited a function at a time.
        if fits_pool {
            config.enable_incremental_compilation(Arc::new(functions::Functions::default()))?;
        }
        Engine::new(&config)
    };
    let new = || new().expect("the engine's settings are valid");
    if fits_pool { &POOLED } else { &PLAIN }.get_or_init(new)
}

/// Winch, which only ever sees what the Hanki compiler wrote. It is used where Hanki's tests have tried it.
pub(crate) fn first_tier() -> Option<&'static Engine> {
    let new = || {
        let mut config = config(true);
        // With less stack, what runs here is sure to run on optimised code too.
        config.strategy(Strategy::Winch).max_wasm_stack(stack::FOR_GUEST / 8);
        // Cranelift still makes a trampoline for each signature, which is a third of the work.
        config.cranelift_opt_level(OptLevel::None);
        cfg!(target_arch = "x86_64").then(|| Engine::new(&config).ok()).flatten()
    };
    FIRST_TIER.get_or_init(new).as_ref()
}

pub(crate) fn is_address_space_short() -> bool {
    SHORT_ADDRESS_SPACE.is_some()
}

/// How many instances the process has room for.
pub(crate) fn capacity() -> u64 {
    // Half is left for stacks and the heap: a failed allocation there would abort the process.
    SHORT_ADDRESS_SPACE.map_or(u64::MAX, |bytes| bytes / 2 / SMALL_RESERVATION).min(MOST_INSTANCES)
}

/// An engine that only compiles, for another process with all its address space.
pub(crate) fn for_export(fits_pool: bool, is_for_any_processor: bool) -> wasmtime::Result<Engine> {
    let mut config = code_settings(fits_pool);
    for feature in PAST_BASELINE.iter().filter(|_| is_for_any_processor) {
        // SAFETY: code that does without a feature runs wherever code with it does.
        unsafe { config.cranelift_flag_set(feature, "false") };
    }
    Engine::new(&config)
}

/// Hanki's engine settings, with its pool of memories or without.
pub fn config(is_pooled: bool) -> Config {
    let mut config = code_settings(is_pooled);
    if is_pooled {
        config.with_host_memory(Arc::new(memory::Memories));
    }
    if is_address_space_short() {
        config
            .memory_reservation(SMALL_RESERVATION)
            .memory_reservation_for_growth(SMALL_RESERVATION)
            .memory_guard_size(64 << 10);
    }
    config
}

fn code_settings(is_for_pool: bool) -> Config {
    let mut config = Config::new();
    config
        .concurrency_support(false)
        .epoch_interruption(true)
        .wasm_branch_hinting(true)
        .native_unwind_info(false)
        .wasm_backtrace_details(WasmBacktraceDetails::Disable)
        .wasm_backtrace_max_frames(NonZeroUsize::new(64))
        .max_wasm_stack(stack::FOR_GUEST)
        .async_stack_size(stack::FOR_GUEST + stack::FOR_HOST)
        // An image would cost a descriptor for each plugin and a mapping for each instance, to save copying a few KiB.
        .memory_init_cow(!is_for_pool);
    config
}

fn increment_epochs() {
    let first_tier = FIRST_TIER.get().and_then(Option::as_ref);
    [POOLED.get(), first_tier, PLAIN.get()].into_iter().flatten().for_each(Engine::increment_epoch);
}
