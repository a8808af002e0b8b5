# Measures Hanki beside its peers: all rows, or those named. `just bench --help` has the options.
[positional-arguments]
bench *args:
    @cargo run --quiet --release --manifest-path benches/Cargo.toml --target-dir benches/target -p driver -- "$@"
