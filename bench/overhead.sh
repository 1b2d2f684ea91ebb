#!/usr/bin/env bash
# Usage: bench/overhead.sh [stencil|random]
# What an empty task costs, submitted and run, against OpenMP and StarPU with the same dependences.
# The stencil, which Tessera runs as index launches, is also compared with an OpenMP loop.
# shellcheck source=bench/task_peers.sh
source "$(dirname "$0")/task_peers.sh"
program=bench/empty_tasks/empty_tasks
need "$program"_{tessera,gcc,llvm,gcc_for,llvm_for,starpu}
windows=(4 16 64 256 1024)

# One thread is often OpenMP's best, though nothing then runs in parallel. StarPU's program thread is
# no worker, so it may do better with a core of its own.
compare() {
    local gcc llvm starpu window workers=$(($(nproc) > 1 ? $(nproc) - 1 : 1))
    local alone="env OMP_NUM_THREADS=1 ${program}_gcc $1 --window"
    open_log overhead "$1"
    window=$(fastest "$alone @" "${windows[@]}")
    gcc=$(best_openmp "${program}_gcc $1" "" "${windows[@]}")
    llvm=$(best_openmp "${program}_llvm $1" "" "${windows[@]}" 262144)
    workers=$(fastest "env STARPU_NCPU=@ ${program}_starpu $1" "$workers" "$(nproc)")
    starpu=$(best_starpu "STARPU_NCPU=$workers ${program}_starpu $1" "")
    local gcc_for llvm_for loops=()
    if [[ $1 == stencil ]]; then
        gcc_for=$(best_openmp_for "${program}_gcc_for $1" "")
        llvm_for=$(best_openmp_for "${program}_llvm_for $1" "")
        loops=("GCC omp for" "$gcc_for" "LLVM omp for" "$llvm_for")
    fi
    race Tessera "${program}_tessera $1" "GCC OpenMP, one thread" "$alone $window" \
        "GCC OpenMP" "$gcc" "LLVM OpenMP" "$llvm" StarPU "$starpu" "${loops[@]}"
}

for pattern in ${1:-stencil random}; do
    compare "$pattern"
done
