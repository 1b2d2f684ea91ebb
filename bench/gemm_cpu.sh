#!/usr/bin/env bash
# Usage: bench/gemm_cpu.sh [SECONDS [ROUNDS]]
# The built-in GEMM on CPUs, beside NumPy's product in f32.
driver=$(realpath "$(dirname "$0")/gemm_cpu.py")
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need bench/gemm_cpu

python3 "$driver" bench/gemm_cpu "$@"
