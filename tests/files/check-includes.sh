#!/usr/bin/env bash
# Usage: check-includes.sh SCRIPT
# Shows that the include check accepts what the order of folders allows, and nothing else.
set -euo pipefail
script=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# expect accepted|refused FILE LINE
expect() {
    local tree got=accepted
    tree=$(mktemp -d -p "$work")
    mkdir -p "$tree/${2%/*}"
    echo "$3" >"$tree/$2"
    "$script" "$tree" >"$work/log" 2>&1 || got=refused
    if [[ $got != "$1" ]] || { [[ $got == refused ]] && ! grep -q "^$2:1: " "$work/log"; }; then
        echo "$2 with $3 should be $1" >&2
        cat "$work/log" >&2
        exit 1
    fi
}

expect accepted io/tensors/a.c '#include "base/base.h"'
expect accepted io/tensors/a.c '#include "runtime/context/context.h"'
expect accepted base/a.c '#include <sys/stat.h>'
expect accepted examples/a.c '#include <tsr_runtime.h>'
expect accepted examples/a.c '#include "options.h"'
expect accepted tools/a.c '#include "transport/job/job.h"'
expect refused base/a.c '#include "runtime/context/context.h"'
expect refused device/cuda/a.cu '#  include <regions/regions.h>'
expect refused include/a.h '#include "base/base.h"'
expect refused base/a.c '#include "../runtime/context/context.h"'
expect refused examples/a.c '#include "base/base.h"'
expect refused plugins/a.c '#include "mapper/mapper.h"'
expect refused bench/a.c '#include "examples/options.h"'
expect refused tools/a.c '#include "tests/support/run.h"'
expect refused stray/a.c '#include <stdio.h>'
