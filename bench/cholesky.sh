#!/usr/bin/env bash
# Usage: bench/cholesky.sh [SIZE TILE]
# examples/cholesky on one rank with all the cores, against the same tiles and kernels under StarPU
# and OpenMP. Each peer's best settings are found first.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need examples/cholesky bench/cholesky_starpu bench/cholesky_openmp

STARPU_HOME=$(mktemp -d) # for the models that it calibrates
trap 'rm -rf "$STARPU_HOME"' EXIT
export STARPU_HOME OPENBLAS_NUM_THREADS=1 TSR_GPU=off

compare() {
    local options="--size $1 --tile $2 --repeat 2" scheduler setting
    local starpu="env STARPU_SCHED=@ bench/cholesky_starpu $options"
    local openmp="env OMP_PROC_BIND=true OMP_WAIT_POLICY=active OMP_MAX_TASK_PRIORITY=@"
    openmp+=" bench/cholesky_openmp $options"
    echo "cholesky on $(nproc) CPUs, n = $1, in tiles of $2"
    scheduler=$(fastest "$starpu" eager prio ws lws dmda dmdas)
    setting=$(fastest "$openmp" 0 2)
    race Tessera "examples/cholesky $options" \
        "StarPU, $scheduler" "${starpu//@/$scheduler}" \
        "OpenMP, highest priority $setting" "${openmp//@/$setting}"
}

if (($#)); then
    compare "$1" "${2:-256}"
else
    compare 3072 256
    compare 2048 64 # where a task's fixed cost shows
fi
