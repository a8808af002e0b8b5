#!/usr/bin/env bash
# Rebuilds builtins.wasm, and records in builtins.sha256 what it was made from.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

flags=(
  -Ctarget-feature=+simd128
  '--cfg=sha2_backend_soft="compact"'
  -Clink-arg=--emit-relocs
  "--remap-path-prefix=$PWD=builtins"
)
for registry in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*; do
  flags+=("--remap-path-prefix=$registry=crates")
done
CARGO_ENCODED_RUSTFLAGS="$(IFS=$'\x1f'; echo "${flags[*]}")" \
  ../../scripts/guest-cargo build --release --target wasm32-unknown-unknown --target-dir ../../target/builtins

install -m 644 ../../target/builtins/wasm32-unknown-unknown/release/hanki_builtins.wasm builtins.wasm
shasum -a 256 Cargo.lock Cargo.toml build.rs build.sh builtins.wasm src/*.rs > builtins.sha256
