#!/usr/bin/env bash
# Usage: bench/cholesky_gpu.sh [SIZE]
# examples/cholesky on one GPU, against one call of cuSOLVER on the same matrix. The matrix is on the
# GPU before the clock starts, and each side has factorised it once before.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need examples/cholesky bench/cholesky_cusolver

size=${1:-32768}
echo "cholesky on one GPU, n = $size"
REPEATS=${REPEATS:-5} race Tessera "env TSR_GPU=on examples/cholesky --size $size --repeat 2" \
    cuSOLVER "bench/cholesky_cusolver --size $size --repeat 2"
