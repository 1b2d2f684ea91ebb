#!/usr/bin/env bash
# Usage: bench/profile.sh [gpu]
# What a profile costs tasks of 20 us: Tessera with one, against Tessera without.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need bench/profile
trap 'rm -f profile-bench.json' EXIT

# compare CASE RUNNER
compare() {
    echo "$1"
    race "with a profile" "env TSR_PROFILE=profile-bench.json $2" without "env $2"
}

if [[ ${1-} == gpu ]]; then
    compare "a chain of kernels, as graphs" "TSR_GPU=on bench/profile 1 graphs"
    compare "launched one by one" "TSR_GPU=on bench/profile 1 kernels"
    compare "and timed one by one" "TSR_GPU=on TSR_REUSE=off bench/profile 1 kernels"
else
    compare "one rank, 16 points" "TSR_GPU=off bench/profile 16"
    compare "two ranks, 16 points" "TSR_GPU=off tools/tsr-launch -n 2 bench/profile 16"
    compare "two ranks, 2 points" "TSR_GPU=off tools/tsr-launch -n 2 bench/profile 2"
fi
