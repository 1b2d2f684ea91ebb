#!/usr/bin/env bash
# Usage: bench/temporaries.sh
# A loop that makes and destroys a region on each step, beside one that reuses two, on one rank and
# on two.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need bench/temporaries

for ranks in 1 2; do
    open_log temporaries "$ranks-rank job"
    for elements in 64 4096 262144 16777216; do
        TSR_GPU=off tools/tsr-launch -n "$ranks" bench/temporaries --elements "$elements" \
            --steps $((400000000 / (elements + 4000)))
    done | tee "$log" | sed 's/^/  /'
done
