#!/usr/bin/env bash
# Usage: bench/taskbench.sh [PATTERN|ranks]...
# METG(50%) of each pattern in one process on all cores, against OpenMP tasks, an OpenMP loop and StarPU.
# "ranks" runs the stencil on two ranks of one core each, against Open MPI. Each case is run with 1 and
# with 8 points a core.
# shellcheck source=bench/task_peers.sh
source "$(dirname "$0")/task_peers.sh"
program=bench/taskbench/taskbench
need "$program"_{tessera,gcc,llvm,gcc_for,llvm_for,starpu,mpi}
: "${TRIALS:=5}" "${REPEATS:=5}"
peak=$("${program}_tessera" peak)

# trial_options COMMAND prints those for a short run near its METG, where its settings matter.
trial_options() {
    seconds_of "env OMP_PROC_BIND=true $1 --milliseconds 2" | awk -v peak="$peak" '{
        printf "--milliseconds 2 --iterations %d", $1 == "inf" ? 65536 : $1 / 2 * peak }'
}

# compare_process PATTERN WIDTH
compare_process() {
    local options="$1 --width $2 --peak $peak"
    local gcc="${program}_gcc $options" llvm="${program}_llvm $options" starpu="${program}_starpu $options"
    local gcc_for="${program}_gcc_for $options" llvm_for="${program}_llvm_for $options"
    open_log metg "$1, $2 wide"
    gcc=$(best_openmp "$gcc" "$(trial_options "$gcc")" 1 2 4 16 64)
    llvm=$(best_openmp "$llvm" "$(trial_options "$llvm")" 1 4 16 64 1024)
    starpu=$(best_starpu "$starpu" "$(trial_options "$starpu")")
    gcc_for=$(best_openmp_for "$gcc_for" "$(trial_options "$gcc_for")")
    llvm_for=$(best_openmp_for "$llvm_for" "$(trial_options "$llvm_for")")
    race Tessera "${program}_tessera $options" "GCC OpenMP" "$gcc" "LLVM OpenMP" "$llvm" StarPU "$starpu" \
        "GCC omp for" "$gcc_for" "LLVM omp for" "$llvm_for"
}

# compare_ranks WIDTH
compare_ranks() {
    local options="stencil --width $1 --peak $peak"
    open_log metg_ranks "stencil, $1 wide"
    race Tessera "env TSR_WORKERS=1 tools/tsr-launch -n 2 ${program}_tessera $options" \
        "Open MPI" "mpi 2 ${program}_mpi $options"
}

(($#)) || set -- trivial stencil periodic sweep tree fft all random ranks
for pattern in "$@"; do
    for points in 1 8; do
        if [[ $pattern == ranks ]]; then
            need_mpi
            compare_ranks $((2 * points))
        else
            compare_process "$pattern" $(($(nproc) * points))
        fi
    done
done
