//! The process's Wasmtime engines. All hosts share them, because one pool of instances takes most of the address space.

pub(crate) mod stack;
pub(crate) mod ticker;

use std::num::NonZeroUsize;
use std::sync::{LazyLock, OnceLock};

use rustix::process::{Resource, getrlimit};
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig, WasmBacktraceDetails};

/// The pool is one range of 4 GiB slots, and the largest free range of a 47-bit address space is about 85 TiB.
const MOST_INSTANCES: u32 = 20_800;
/// What a component may have, to be instantiated from the pool.
pub(crate) const POOLED_TABLES: u32 = 2;
pub(crate) const POOLED_TABLE_ELEMENTS: u64 = 4096;
pub(crate) const POOLED_CORE_INSTANCES: u64 = 64;
pub(crate) const POOLED_ITEMS: u64 = 10_000;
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

static POOLED: OnceLock<Option<Engine>> = OnceLock::new();
static PLAIN: OnceLock<Engine> = OnceLock::new();

/// The limit of `ulimit -v`, if it leaves no room to reserve 4 GiB for each memory.
static SHORT_ADDRESS_SPACE: LazyLock<Option<u64>> =
    LazyLock::new(|| getrlimit(Resource::As).current.filter(|&bytes| bytes < 1 << 47));

/// The pooled engine makes an instance several times as fast; the plain one runs a component of any form.
pub(crate) fn engine(fits_pool: bool) -> &'static Engine {
    let warn = |error: &_| tracing::warn!("instances will be slower to make, for want of a pool: {error:#}");
    let pooled = || POOLED.get_or_init(|| Engine::new(&config(Some(MOST_INSTANCES))).inspect_err(warn).ok()).as_ref();
    let plain = || PLAIN.get_or_init(|| Engine::new(&config(None)).expect("the engine's settings are valid"));
    (fits_pool && !is_address_space_short()).then(pooled).flatten().unwrap_or_else(plain)
}

pub(crate) fn is_address_space_short() -> bool {
    SHORT_ADDRESS_SPACE.is_some()
}

/// How many instances the process has room for.
pub(crate) fn capacity() -> u64 {
    // Half is left for stacks and the heap: a failed allocation there would abort the process.
    SHORT_ADDRESS_SPACE.map_or(u64::MAX, |bytes| bytes / 2 / SMALL_RESERVATION).min(MOST_INSTANCES.into())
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

/// Hanki's engine settings, with a pool of that many instances or none.
pub fn config(pool: Option<u32>) -> Config {
    let mut config = code_settings(pool.is_some());
    if let Some(instances) = pool {
        config.allocation_strategy(pool_of(instances));
    } else if is_address_space_short() {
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

fn pool_of(instances: u32) -> PoolingAllocationConfig {
    let mut pool = PoolingAllocationConfig::new();
    // Without the scan, clearing a memory for its next instance touches every page that stays resident.
    let resident = if PoolingAllocationConfig::is_pagemap_scan_available() { 256 << 10 } else { 16 << 10 };
    pool.total_component_instances(instances)
        .total_memories(instances)
        .total_tables(instances * POOLED_TABLES)
        .total_core_instances(instances * POOLED_CORE_INSTANCES as u32)
        .total_stacks(0)
        .max_tables_per_module(POOLED_TABLES)
        .table_elements(POOLED_TABLE_ELEMENTS as usize)
        .max_core_instance_size(64 << 20)
        .max_component_instance_size(64 << 20)
        .linear_memory_keep_resident(resident)
        .table_keep_resident(4 << 10)
        .pagemap_scan(Enabled::Auto);
    pool
}

fn increment_epochs() {
    POOLED.get().into_iter().flatten().chain(PLAIN.get()).for_each(Engine::increment_epoch);
}

#[cfg(all(test, target_os = "linux", target_arch = "x86_64"))]
mod tests {
    #[test]
    fn the_pool_fits_the_address_space() {
        assert_eq!(super::engine(true).pooling_allocator_metrics().is_some(), !super::is_address_space_short());
    }
}
