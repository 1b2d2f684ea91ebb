#!/usr/bin/env bash
# Usage: bench/scale.sh [KIND [RANKS]]
# What a rank spends in a dry run of 72 ranks, and of 16,384 with points and data grown in proportion.
# Then what each rank of a real job adds to the heap of the others, which a dry run does not have.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need bench/scale
export TSR_GPU=off TSR_WORKERS=1
few=72 many=${2:-16384}

# Prints four maxima over the ranks: the times of the first iterations and of a repeated launch, the heap,
# and the peak resident memory.
busiest() {
    tools/tsr-launch "$@" | awk '/^rank [0-9]+: first/ {
        for (i = 0; i < 4; i++) if ($(4 + 3 * i) > most[i]) most[i] = $(4 + 3 * i); seen = 1 }
        END { if (!seen) exit 1; print most[0], most[1] + 0, most[2], most[3] }'
}

# median COLUMN, of the lines of the input. With `range`, also the least and the most.
median() {
    awk -v c="$1" '{ print $c }' | sort -g | awk -v range="${2-}" '{ v[NR] = $1 } END {
        printf range ? "%.3g (%.3g to %.3g)" : "%.0f", v[int(NR / 2) + 1], v[1], v[NR] }'
}

echo "| Loop | A repeated launch at $few ranks, µs | At $many | Ratio | First iterations at $few, µs" \
    "| At $many | Heap for each added rank, B | Peak resident, B |"
echo '|---|---|---|---|---|---|---|---|'
for kind in ${1:-stencil gemm summed periodic square}; do
    turns=
    for ((turn = 0; turn < ${REPEATS:-7}; turn++)); do
        turns+="$(busiest --dry-run -n "$few" bench/scale "$kind")"
        turns+=" $(busiest --dry-run -n "$many" bench/scale "$kind")"$'\n'
    done
    turns=$(printf %s "$turns" |
        awk -v added=$((many - few)) '{ print $0, $6 / $2, ($7 - $3) / added, ($8 - $4) / added }')
    printf '| %s' "$kind"
    for column in '2 range' '6 range' '9 range' 1 5 10 11; do
        read -ra words <<<"$column"
        printf ' | %s' "$(median "${words[@]}" <<<"$turns")"
    done
    echo ' |'
done

# Prints the smallest heap of any rank, because some ranks have already connected to others for their last barrier.
real_heap() {
    tools/tsr-launch -n "$1" bench/scale none | awk '{ print $10 }' | sort -g | sed -n 1p
}

# UCX's transports between hosts have longer addresses than those within one.
for transports in self,sm self,sm,tcp; do
    small=$(UCX_TLS=$transports real_heap 8)
    large=$(UCX_TLS=$transports real_heap "$few")
    echo "A real job on $transports: $(((large - small) / (few - 8))) B of heap for each added rank"
done
