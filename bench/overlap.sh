#!/usr/bin/env bash
# Usage: bench/overlap.sh [RATE]
# Overlap of work and transfer, between two network namespaces on a link of RATE (as tc spells it;
# 1gbit by default). The namespaces are its own, and reach nothing but each other.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need bench/overlap
export PATH=$PATH:/usr/sbin

# This function runs in namespaces of its own. ip keeps its names in /run.
run_on_link() {
    mount -t tmpfs none /run
    ip netns add rank0
    ip netns add rank1
    ip link add wire netns rank0 type veth peer wire netns rank1
    for rank in 0 1; do
        ip -n "rank$rank" address add "192.0.2.$((rank + 1))/24" dev wire
        ip -n "rank$rank" link set lo up
        ip -n "rank$rank" link set wire up
        tc -n "rank$rank" qdisc add dev wire root tbf rate "$1" burst 128kb latency 50ms
    done
    sleep 1.5 # UCX ignores a link until the kernel, once a second, has noticed its carrier
    # shellcheck disable=SC2016
    TSR_GPU=off TSR_WORKERS=1 UCX_TLS=tcp,self UCX_NET_DEVICES=wire tools/tsr-launch -n 2 \
        sh -c 'exec ip netns exec "rank$TESSERA_RANK" bench/overlap'
}

if ! command -v tc >/dev/null || ! isolated true; then
    echo "skipped: it needs tc, and network namespaces that this user can make"
    exit 77
fi
open_log overlap "${1:-1gbit}"
export -f run_on_link
unshare --map-root-user --net --mount bash -ec 'run_on_link "$@"' - "${1:-1gbit}" |
    tee "$log" | sed 's/^/  /'
