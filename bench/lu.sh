#!/usr/bin/env bash
# Usage: bench/lu.sh [OPTION...]
# What the single tasks of a tiled LU cost all ranks together, and a rank that has no part in them.
# The ranks share one core, so that none spins as it waits. The options are those of bench/lu.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need bench/lu

core=$(taskset -cp $$ | sed 's/.* //; s/[-,].*//')
for ranks in 1 2 5; do
    TSR_GPU=off taskset -c "$core" tools/tsr-launch -n "$ranks" bench/lu "$@" | awk -v n="$ranks" '
        { all[$2] += $5; apart[$2] += $10 / n }
        END { for (r = 1; r <= 2; r++)
            printf "  %d-rank job, round %d: %.0f ns a task over all ranks, %.0f ns with no part\n",
                n, r, all[r ","], apart[r ","] }'
done
