#!/usr/bin/env bash
# Usage: bench/scaling.sh [PIECES [DEPTH]]
# What ten times the non-zeros, and ten times the pieces, cost in time and memory on two ranks. The
# target is at most twelve times. The smaller case has this many pieces, or 64 x 64 x DEPTH rows.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need bench/scaling bench/seven_point

pieces=${1:-1000} depth=${2:-12}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# sample ARGUMENT... prints the seconds and kilobytes of the rank that needs most.
sample() {
    TSR_GPU=off TSR_WORKERS=1 tools/tsr-launch -n 2 bench/scaling "$@" |
        awk '$1 > s { s = $1 } $2 > k { k = $2 } END { print s, k }'
}

# column FILE NUMBER prints its median, least and greatest.
column() {
    cut -d ' ' -f "$2" "$1" | sort -g | awk '{ v[NR] = $1 } END { printf "%s %s %s ", v[int(NR / 2) + 1], v[1], v[NR] }'
}

# compare TITLE CASE SMALL LARGE
compare() {
    local turn
    rm -f "$work"/{small,large}
    for ((turn = 0; turn < ${REPEATS:-5}; turn++)); do
        sample "$2" "$3" >>"$work/small"
        sample "$2" "$4" >>"$work/large"
    done
    { column "$work/small" 1 && column "$work/large" 1 && column "$work/small" 2 && column "$work/large" 2; } |
        awk -v title="$1" '{
            printf "  %-9s %.3f s (%.3f to %.3f), then %.3f s (%.3f to %.3f): %4.1f times;", title, $1, $2, $3, $4, $5, $6, $4 / $1
            printf " %5.1f MB, then %5.1f: %4.1f times\n", $7 / 1024, $10 / 1024, $10 / $7 }'
}

echo "All of cg with 20 iterations, on 7-point matrices of $((4096 * depth)) and then $((40960 * depth)) rows"
for order in natural permuted; do
    options=(--side 64)
    [[ $order == natural ]] || options+=(--permute 1)
    bench/seven_point "${options[@]}" --depth "$depth" >"$work/small.mtx"
    bench/seven_point "${options[@]}" --depth $((10 * depth)) >"$work/large.mtx"
    compare "$order" cg "$work/small.mtx" "$work/large.mtx"
done

echo "Making a partition and 20 launches, with $pieces and then $((10 * pieces)) pieces"
for kind in blocks cyclic halo boxes colour image preimage sets; do
    compare "$kind" "$kind" "$pieces" $((10 * pieces))
done
