#!/bin/sh
# Runs this crate's tests for AArch64 under emulation.
#
# Needs a Rust toolchain with the target aarch64-unknown-linux-gnu, and Debian's packages qemu-user,
# gcc-aarch64-linux-gnu and libc6-dev-arm64-cross. Arguments go to `cargo test`.
set -eu
cd "$(dirname "$0")"
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -L /usr/aarch64-linux-gnu"
exec cargo test --target aarch64-unknown-linux-gnu --test kernels "$@"
