# shellcheck shell=bash
# Finds the best settings of the task systems that Tessera is raced against, one kind of setting after
# another. For the benchmarks to source.
# shellcheck source=bench/race.sh
source "$(dirname "${BASH_SOURCE[0]}")/race.sh"

STARPU_HOME=$(mktemp -d) # for what it calibrates
trap 'rm -rf "$STARPU_HOME"' EXIT
export STARPU_HOME STARPU_SILENT=1 TSR_GPU=off

openmp_settings=("OMP_PROC_BIND=true OMP_WAIT_POLICY="{active,passive} OMP_PROC_BIND=false)

# best_openmp COMMAND TRIAL_OPTIONS WINDOW... prints a runner, on all cores.
best_openmp() {
    local window settings choices=("${openmp_settings[@]}")
    [[ $1 != *_llvm\ * ]] || choices+=("${choices[0]} KMP_ENABLE_TASK_THROTTLING=0")
    window=$(fastest "env ${choices[0]} $1 $2 --window @" "${@:3}") || return
    settings=$(fastest "env @ $1 $2 --window $window" "${choices[@]}") || return
    echo "env $settings $1 --window $window"
}

# best_openmp_for COMMAND TRIAL_OPTIONS prints a runner for an OpenMP loop, on all cores.
best_openmp_for() {
    local settings
    settings=$(fastest "env @ $1 $2" "${openmp_settings[@]}") || return
    echo "env $settings $1"
}

# best_starpu COMMAND TRIAL_OPTIONS prints a runner.
best_starpu() {
    local scheduler limit limits=()
    for limit in 32 256 2048 1048576; do
        limits+=("STARPU_LIMIT_MIN_SUBMITTED_TASKS=$((limit / 2)) STARPU_LIMIT_MAX_SUBMITTED_TASKS=$limit")
    done
    scheduler=$(fastest "env STARPU_SCHED=@ $1 $2" eager prio ws lws) || return
    limit=$(fastest "env STARPU_SCHED=$scheduler @ $1 $2" "${limits[@]}") || return
    echo "env STARPU_SCHED=$scheduler $limit $1"
}
