# shellcheck shell=bash
# Races programs against each other. For the benchmarks to source.
#
# A runner is a command line, split at blanks, that checks its own result and prints "in S seconds".
# If it does so several times, the last counts. BUILD names the build folder, and REPEATS the runs.
set -euo pipefail
export LC_ALL=C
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

# mpi RANKS COMMAND... runs Open MPI on shared memory. Whatever its settings, mpirun listens on every
# interface, so it is isolated.
mpi() {
    isolated mpirun --allow-run-as-root --bind-to core --mca pml ob1 --mca btl self,vader \
        --mca plm isolated --mca oob_tcp_if_include lo -n "$@"
}

need_mpi() {
    isolated true && return
    echo "skipped: Open MPI is run in a network namespace, which this user cannot make"
    exit 77
}

# seconds_of RUNNER
seconds_of() {
    local words output
    read -ra words <<<"$1"
    if output=$("${words[@]}" 2>&1 </dev/null) && [[ $output =~ .*in\ ([0-9.]+)\ seconds ]]; then
        echo "${BASH_REMATCH[1]}"
    else
        printf '%s\nThis failed: %s\n' "$output" "$1" >&2
        return 1
    fi
}

# fastest TEMPLATE CHOICE... prints the choice which, in place of the runner's @, is fastest in one
# of two runs.
fastest() {
    local choice seconds trials=
    for choice in "${@:2}" "${@:2}"; do
        seconds=$(seconds_of "${1//@/$choice}") || return
        trials+="$seconds $choice"$'\n'
    done
    printf %s "$trials" | sort -g | sed -n '1s/^[^ ]* //p'
}

# race NAME RUNNER [NAME RUNNER...] runs them in turns, which start with each in turn. Tessera is
# the first. It prints each one's median and range, and Tessera's speed as a share of each other's.
race() {
    local names=() runners=() times=() sorted turn side ours=
    while (($#)); do
        names+=("$1") runners+=("$2") times+=("")
        shift 2
    done
    for ((turn = 0; turn < ${REPEATS:-7}; turn++)); do
        for side in "${!names[@]}"; do
            side=$(((side + turn) % ${#names[@]}))
            times[side]+=$(seconds_of "${runners[side]}")$'\n'
        done
    done
    for side in "${!names[@]}"; do
        mapfile -t sorted < <(printf %s "${times[side]}" | sort -g)
        local median=${sorted[${#sorted[@]} / 2]}
        printf '  %-32s %8.4f s (%.4f to %.4f)' "${names[side]}" "$median" "${sorted[0]}" "${sorted[-1]}"
        [[ -z $ours ]] || awk "BEGIN { printf \"   Tessera has %.1f%% of its speed\", 100 * $median / $ours }"
        echo
        ours=${ours:-$median}
    done
}
