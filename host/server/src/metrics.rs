//! What each tenant has done, as Prometheus text.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::tenant::TenantState;
use crate::{Code, Error, Result};

/// The upper bounds of the latency histogram, in microseconds.
const BOUNDS: [u64; 9] = [100, 500, 1000, 5000, 10_000, 50_000, 250_000, 1_000_000, 5_000_000];

#[derive(Default)]
pub(crate) struct Counts {
    /// The last is for all that took longer.
    latencies: [AtomicU64; BOUNDS.len() + 1],
    nanoseconds: AtomicU64,
    throws: AtomicU64,
    faults: AtomicU64,
    refusals: AtomicU64,
}

struct Tenants(Vec<Arc<TenantState>>);

impl Counts {
    pub fn answered(&self, answer: &Result<String>, took: Duration) {
        self.latencies[BOUNDS.partition_point(|&bound| bound < took.as_micros() as u64)].fetch_add(1, Relaxed);
        self.nanoseconds.fetch_add(took.as_nanos() as u64, Relaxed);
        let count = match answer.as_ref().map_err(Error::code) {
            Err(Code::Thrown) => &self.throws,
            Err(Code::Fault) => &self.faults,
            Err(Code::OverQuota | Code::Overloaded) => &self.refusals,
            _ => return,
        };
        count.fetch_add(1, Relaxed);
    }

    pub fn refused(&self, refusal: Error) -> Error {
        self.refusals.fetch_add(1, Relaxed);
        refusal
    }

    fn calls(&self) -> u64 {
        self.latencies.iter().map(|count| count.load(Relaxed)).sum()
    }
}

pub(crate) fn text(mut tenants: Vec<Arc<TenantState>>) -> String {
    tenants.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(Tenants(tenants)));
    prometheus_client::encoding::prometheus_text::encode(&mut text, &registry).expect("a string takes all text");
    text
}

impl Collector for Tenants {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut each = |name, help, kind, value: &dyn Fn(&TenantState, &mut MetricEncoder) -> fmt::Result| {
            let mut metric = encoder.encode_descriptor(name, help, None, kind)?;
            self.0.iter().try_for_each(|tenant| value(tenant, &mut metric.encode_family(&[("tenant", &*tenant.name)])?))
        };
        type Reading<Of> = fn(&Of) -> u64;
        let counters: [(_, _, Reading<Counts>); 4] = [
            ("hanki_calls", "Calls that were answered.", Counts::calls),
            ("hanki_throws", "Calls that threw.", |counts| counts.throws.load(Relaxed)),
            ("hanki_faults", "Calls that ended in a fault.", |counts| counts.faults.load(Relaxed)),
            ("hanki_refusals", "Requests refused for a quota or for overload.", |counts| counts.refusals.load(Relaxed)),
        ];
        for (name, help, count) in counters {
            each(name, help, MetricType::Counter, &|tenant, metric| {
                metric.encode_counter::<NoLabelSet, _, u64>(&count(&tenant.meter.counts), None)
            })?;
        }
        each("hanki_cpu_seconds", "Time on the cores.", MetricType::Counter, &|tenant, metric| {
            metric.encode_counter::<NoLabelSet, _, u64>(&tenant.meter.compute(&tenant.view()).as_secs_f64(), None)
        })?;
        let gauges: [(_, _, Reading<TenantState>); 4] = [
            ("hanki_memory_bytes", "Memory of plugins and actors.", |tenant| tenant.view().sandbox.group.memory()),
            ("hanki_live_actors", "Keyed actors in memory.", |tenant| tenant.actors.len() as u64),
            ("hanki_queued_calls", "Calls that are waiting or running.", |tenant| tenant.meter.calls()),
            ("hanki_stored_bytes", "What is stored, as last measured.", |tenant| tenant.meter.stored()),
        ];
        for (name, help, value) in gauges {
            each(name, help, MetricType::Gauge, &|tenant, metric| metric.encode_gauge(&value(tenant).cast_signed()))?;
        }
        each(
            "hanki_call_latency_seconds",
            "From a call's request to its answer.",
            MetricType::Histogram,
            &|tenant, metric| {
                let Counts { latencies, nanoseconds, .. } = &tenant.meter.counts;
                let bounds = BOUNDS.iter().map(|&bound| bound as f64 / 1e6).chain([f64::MAX]);
                let buckets: Vec<(f64, u64)> = bounds.zip(latencies.iter().map(|count| count.load(Relaxed))).collect();
                let (sum, count) =
                    (nanoseconds.load(Relaxed) as f64 / 1e9, buckets.iter().map(|(_, count)| count).sum());
                metric.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
            },
        )
    }
}

impl fmt::Debug for Tenants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tenants").field(&self.0.len()).finish()
    }
}
