#!/usr/bin/env bash
# Usage: bench/pipeline.sh [OPTION...]
# A pipeline of four stages against the ideal one, with one rank and with two for each stage.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need bench/pipeline

for ranks in 4 8; do
    open_log pipeline "$ranks ranks"
    TSR_GPU=off TSR_WORKERS=1 tools/tsr-launch -n "$ranks" bench/pipeline "$@" |
        tee "$log" | sed 's/^/  /'
done
