#!/usr/bin/env bash
# Usage: bench/steady.sh [index|single|reduce [RANKS [LAUNCHES]]]
# Memory and allocations over ten million launches with no wait, on one rank and on two.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need bench/steady

for kind in ${1:-index single reduce}; do
    for ranks in ${2:-1 2}; do
        open_log steady "$kind, $ranks-rank job"
        TSR_GPU=off tools/tsr-launch -n "$ranks" bench/steady "$kind" --launches "${3:-10000000}" >"$log"
        # Where each rank's steady state begins and ends.
        sort -s -k 2,2n "$log" | sed -n '5~50s/^/  /p; 50~50s/^/  /p'
    done
done
