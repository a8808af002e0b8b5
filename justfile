# Measures Hanki beside its peers: all rows, or those named. `just bench --help` has the options.
[positional-arguments]
bench *args:
    @cargo run --quiet --release --manifest-path benches/Cargo.toml --target-dir benches/target -p driver -- "$@"

# Times the library's functions and common loops at three sizes: all, or those whose name holds the text.
bench-library text="":
    @cargo run --quiet --bin hanki -- run benches/library/main.hk -- {{quote(text)}}

# Rebuilds guest-runtime/builtins/builtins.wasm.
builtins:
    guest-runtime/builtins/build.sh

# Rewrites docs/library.md from the standard library's comments.
docs:
    HANKI_WRITE_DOCS=1 cargo test --workspace --test library the_reference_is_fresh

# Holds the standard library against other implementations, on that many cases for each property.
library-properties cases="20000":
    PROPTEST_CASES={{cases}} cargo test --workspace --test library

# Compares generated programs with a reference evaluator: `just differential [COUNT] [SEED]`. `--help` has the rest.
[positional-arguments]
differential *args:
    @cargo run --quiet --bin differential -- "$@"

# Fuzzes source, manifests, snapshots, journals and components, or the targets named, for that many seconds each.
fuzz seconds="600" *targets:
    conformance/fuzz/run {{seconds}} {{targets}}

# The long runs of the actor tests: 1,000,000 steps against the model, 3,000 reloads, and 20 minutes of everything.
soak:
    HANKI_SOAK=1 cargo test --workspace --test upgrades -- --nocapture --test-threads 1

# The server at full size: 200 kills, with upgrades too; a full disk; a noisy tenant; 1,000 tenants and 1,000,000 actors.
server-soak *tests:
    scripts/server-soak {{tests}}

# Three NATS nodes and three servers on loopback, the first at that port, until Ctrl-C.
cluster port="7878":
    @scripts/cluster {{port}}

# Such a cluster under load, through that many rounds of every fault. Each counter's history has to be linearizable.
cluster-faults rounds="5" seed="":
    ROUNDS={{rounds}} SEED={{seed}} scripts/cluster-tests --ignored --nocapture long_run

# Failover time, and throughput and latency beside a single server's.
cluster-bench:
    scripts/cluster-tests --ignored --nocapture --test-threads 1 measure::
