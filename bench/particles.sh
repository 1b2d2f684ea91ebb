#!/usr/bin/env bash
# Usage: bench/particles.sh [COUNT STEPS]
# examples/particles on two ranks of one core each, against the same by hand in Open MPI. Both have
# one slab for each rank, so the same particles migrate.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need examples/particles bench/particles_mpi
need_mpi

stats=$(mktemp)
trap 'rm -f "$stats"' EXIT
on_two_ranks=(TSR_GPU=off TSR_WORKERS=1 tools/tsr-launch -n 2 examples/particles --slabs 2)

compare() {
    local options=(--count "$1" --steps "$2") ours theirs
    echo "particles on 2 ranks, $1 particles, $2 steps"
    ours=$(env TSR_STATS="$stats" "${on_two_ranks[@]}" "${options[@]}")
    theirs=$(mpi 2 bench/particles_mpi "${options[@]}")
    if [[ $(grep checksum <<<"$ours") != "$(grep checksum <<<"$theirs")" ]]; then
        printf 'The results differ:\n%s\n%s\n' "$ours" "$theirs" >&2
        return 1
    fi
    race Tessera "env ${on_two_ranks[*]} ${options[*]}" \
        "Open MPI" "mpi 2 bench/particles_mpi ${options[*]}"
    awk -v ours="$(python3 -c 'import json, sys; print(json.load(sys.stdin)["bytes_sent"])' <"$stats")" '
        /bytes sent/ { printf "  Tessera sends %.0f bytes, which is %.4f times Open MPI\n", ours, ours / $1 }' \
        <<<"$theirs"
}

if (($#)); then
    compare "$1" "${2:-100}"
else
    compare 4000000 50
    compare 100000 2000 # fits in the cache, so that a step's fixed costs show
fi
