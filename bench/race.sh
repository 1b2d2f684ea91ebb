# shellcheck shell=bash
# Functions that time programs against each other. The benchmarks source this file.
#
# A runner is a command line, split at blanks, that checks its own result and prints "in S seconds".
# If it prints several times, the last counts. BUILD names the build folder, and REPEATS the runs.
# RESULTS names the folder for logs, which is otherwise results/ in the build folder.
set -euo pipefail
export LC_ALL=C
results=$(realpath -m "${RESULTS:-${BUILD:-$(dirname "${BASH_SOURCE[0]}")/../build}/results}")
cd "${BUILD:-$(dirname "${BASH_SOURCE[0]}")/../build}"

# Ends the benchmark as skipped unless these programs were built.
need() {
    local program
    for program in "$@"; do
        [[ -x $program ]] && continue
        echo "skipped: $program is not built"
        exit 77
    done
}

# isolated COMMAND... runs it in a network namespace that has only loopback.
isolated() {
    PATH=$PATH:/usr/sbin unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' - "$@"
}

# mpi RANKS [OPTION...] COMMAND... runs Open MPI on shared memory, bound to cores if there are enough.
# Whatever its settings, mpirun listens on every interface, so it is isolated.
mpi() {
    local binding=(--bind-to core)
    (($1 <= $(nproc))) || binding=(--oversubscribe --bind-to none)
    isolated mpirun --allow-run-as-root "${binding[@]}" --mca pml ob1 --mca btl self,vader \
        --mca plm isolated --mca oob_tcp_if_include lo -n "$@"
}

need_mpi() {
    isolated true && return
    echo "skipped: Open MPI is run in a network namespace, which this user cannot make"
    exit 77
}

# open_log ROW CASE starts that case's log afresh, for bench/report.py.
open_log() {
    echo "$1: $2"
    mkdir -p "$results/logs/$1"
    log=$results/logs/$1/$2.log
    : >"$log"
}

# seconds_of RUNNER [NAME] With a name, it keeps the output in the log, if one is open.
seconds_of() {
    local words output
    read -ra words <<<"$1"
    if output=$("${words[@]}" 2>&1 </dev/null) && [[ $output =~ .*in\ ([0-9.]+|inf)\ seconds ]]; then
        echo "${BASH_REMATCH[1]}"
        [[ -z ${log-} || -z ${2-} ]] || printf '## %s: %s\n%s\n' "$2" "$1" "$output" >>"$log"
    else
        printf '%s\nThis failed: %s\n' "$output" "$1" >&2
        return 1
    fi
}

# same_result RUNNER RUNNER fails unless both print the same "error E", to six digits.
same_result() {
    local runner words errors=()
    for runner in "$@"; do
        read -ra words <<<"$runner"
        errors+=("$("${words[@]}" </dev/null | grep -oP 'the result is right: error \K\S+')")
    done
    echo "  the errors are ${errors[0]} and ${errors[1]}"
    awk "BEGIN { exit (${errors[0]} / ${errors[1]} - 1) ^ 2 > 1e-12 }"
}

# fastest TEMPLATE CHOICE... runs the template with each choice in place of its @, and prints the choice
# that ranks best over TRIALS rounds.
# Times are compared only within a round, because a machine's speed may drift.
fastest() {
    local round choice seconds trials places=
    for ((round = 0; round < ${TRIALS:-3}; round++)); do
        trials=
        for choice in "${@:2}"; do
            seconds=$(seconds_of "${1//@/$choice}") || return
            trials+=$seconds$'\t'$choice$'\n'
        done
        places+=$(printf %s "$trials" | sort -g | nl)$'\n'
    done
    printf %s "$places" | awk -F '\t' '{ sum[$3] += $1 } END { for (c in sum) print sum[c] "\t" c }' |
        sort -g | sed -n '1s/^[^\t]*\t//p'
}

# race NAME RUNNER [NAME RUNNER...] runs each runner once in every round, and rotates their order.
# The first runner is Tessera. It prints each runner's median and range. It also prints Tessera's speed
# as a share of each peer's. That share is computed within each round, so that drift in the machine's
# speed disturbs it least, and is given as a median and quartiles.
race() {
    local names=() runners=() times=() sorted turn side
    while (($#)); do
        names+=("$1") runners+=("$2") times+=("")
        shift 2
    done
    for ((turn = 0; turn < ${REPEATS:-7}; turn++)); do
        for side in "${!names[@]}"; do
            side=$(((side + turn) % ${#names[@]}))
            times[side]+=$(seconds_of "${runners[side]}" "${names[side]}")$'\n'
        done
    done
    for side in "${!names[@]}"; do
        mapfile -t sorted < <(printf %s "${times[side]}" | sort -g)
        local median=${sorted[${#sorted[@]} / 2]}
        printf '  %-32s %9.4g s (%.4g to %.4g)' "${names[side]}" "$median" "${sorted[0]}" "${sorted[-1]}"
        ((side == 0)) || paste <(printf %s "${times[side]}") <(printf %s "${times[0]}") |
            awk '{ print 100 * $1 / $2 }' | sort -g | awk '{ v[NR] = $1 } END {
                printf "   Tessera has %.1f%% of its speed (quartiles %.0f to %.0f)",
                    v[int(NR / 2) + 1], v[int(NR / 4) + 1], v[NR - int(NR / 4)] }'
        echo
    done
}
