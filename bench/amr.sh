#!/usr/bin/env bash
# Usage: bench/amr.sh [OPTION...]
# examples/amr on one core, against the same with no runtime. The options are amr's.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need examples/amr bench/amr_serial

compare() {
    local core stats live peak
    core=$(taskset -cp $$ | grep -oE '[0-9]+$')
    local ours="env TSR_GPU=off taskset -c $core examples/amr $*"
    local theirs="taskset -c $core bench/amr_serial $*"
    echo "amr on one core, with $*"
    same_result "$ours" "$theirs"
    race Tessera "$ours" Serial "$theirs"

    stats=$(mktemp)
    live=$(TSR_GPU=off TSR_STATS=$stats taskset -c "$core" examples/amr "$@" | grep -oP '\d+(?= bytes)')
    peak=$(grep -oP '"peak_memory": *\K\d+' "$stats" | sed -n 1p)
    rm "$stats"
    awk "BEGIN { printf \"  Tessera holds %.2f times its live data\n\", $peak / $live }"
}

if (($#)); then
    compare "$@"
else
    compare --steps 1024 --every 16
    compare --steps 1024 --every 4
fi
