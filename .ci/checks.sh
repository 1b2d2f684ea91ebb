# shellcheck shell=bash
# Running and counting checks, for .ci/run and scripts/check-release.

passed=0 skipped=0 failures=()
work=$(mktemp -d) || exit
trap 'rm -rf "$work"' EXIT

# check NAME COMMAND...
check() {
    echo "--- $1 (at $SECONDS s)"
    if "${@:2}"; then
        passed=$((passed + 1))
    else
        failures+=("$1")
        return 1
    fi
}

skip() {
    echo "--- skipped: $1"
    skipped=$((skipped + 1))
}

# run_steps STEP... calls step_STEP for each.
run_steps() {
    local step
    for step; do
        if declare -F "step_$step" >/dev/null; then
            "step_$step"
        else
            failures+=("there is no step $step")
        fi
    done
}

run_idle() {
    passed=0 skipped=0 failures=()
    renice -n 19 "$BASHPID" >/dev/null
    run_steps "$@"
    printf '%s\n' "$passed" "$skipped" "${failures[@]}" >"$work/results"
}

# start_steps STEP... runs the steps in the background, at the lowest priority.
start_steps() {
    run_idle "$@" &>"$work/output" &
    started=$!
}

# Waits for those steps, prints their output and counts their results.
finish_steps() {
    local results=(0 0 "the steps in the background did not finish")
    wait "$started" && mapfile -t results <"$work/results"
    cat "$work/output"
    passed=$((passed + results[0]))
    skipped=$((skipped + results[1]))
    failures+=("${results[@]:2}")
}

conclude() {
    local failure
    for failure in "${failures[@]}"; do echo "FAILED: $failure"; done
    echo "$passed passed, ${#failures[@]} failed, $skipped skipped"
    ((${#failures[@]} == 0))
}
