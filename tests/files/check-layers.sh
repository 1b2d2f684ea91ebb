#!/usr/bin/env bash
# Usage: check-layers.sh SCRIPT COMPILER...
# Shows that the check of layers accepts what their order allows, and nothing else.
set -euo pipefail
script=$1
compiler=("${@:2}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/tree
objects=libtessera-internals.a.p
commands=()

# add FILE TEXT writes a file of the tree.
add() {
    mkdir -p "$tree/${1%/*}"
    echo "$2" >"$tree/$1"
}

# build FILE TEXT also compiles it, as a part of the library.
build() {
    local output=$objects/${1//\//_}.o
    add "$1" "$2"
    "${compiler[@]}" -c "$tree/$1" -o "$tree/build/$output"
    commands+=("{\"file\": \"../$1\", \"output\": \"$output\"}")
}

# Starts a tree that is in order.
start() {
    rm -rf "$tree"
    mkdir -p "$tree/build/$objects"
    commands=()
    add include/tsr.h 'void tsr_wait(void);'
    add base/a.h '#include <stdio.h>'
    build base/low.c 'void low(void) {}'
    build runtime/api/high.c 'int shared; _Thread_local int own; void low(void);
        void high(void) { low(); } void tsr_wait(void) {}'
}

# expect REASON checks that the tree is refused for that reason, or accepted if it is empty.
expect() {
    local status=0
    (IFS=, && echo "[${commands[*]}]") >"$tree/build/compile_commands.json"
    "$script" --root "$tree" >"$work/log" 2>&1 || status=$?
    if [[ -z $1 && $status == 0 ]] || { [[ $1 && $status == 1 ]] && grep -qF "$1" "$work/log"; }; then
        return
    fi
    echo "the case at line ${BASH_LINENO[-2]} should give: ${1:-no fault}" >&2
    cat "$work/log" >&2
    exit 1
}

# including FILE HEADER REASON, and using FILE TEXT REASON, try one more file in a new tree.
including() {
    start
    add "$1" "#  include $2"
    expect "$3"
}

using() {
    start
    build "$1" "$2"
    expect "$3"
}

including io/tensors/a.c '"runtime/api/client.h"' ''
including runtime/replay/a.c '"runtime/launch/launch.h"' ''
including base/a.c '<sys/stat.h>' ''
including examples/a.c '<tsr_runtime.h>' ''
including examples/a.c '"options.h"' ''
including kernels/device/a.cu '"base/base.h"' ''
including tools/launch/a.c '"transport/job/job.h"' ''
including base/a.c '"runtime/api/api.h"' 'base/a.c:1: includes runtime/api/api.h: runtime/api/ is above'
including runtime/handles/a.h '"runtime/tuning/tuning.h"' 'runtime/tuning/ is above runtime/handles/'
including data/instances/a.c '"data/coherence/field.h"' 'data/coherence/ is above data/instances/'
including data/coherence/a.c '"runtime/context/context.h"' 'is above data/coherence/'
including io/tensors/a.c '"io/checkpoints/flight.h"' 'io/checkpoints/ is above io/tensors/'
including device/host/a.c '"device/cuda/driver.h"' 'is above device/host/'
including device/cuda/a.cu '<regions/regions.h>' 'regions/ is above'
including include/a.h '"base/base.h"' 'base/ is above include/'
including base/a.c '"../runtime/api/api.h"' 'name it from the root'
including kernels/a.c '"device/device.h"' 'only the public headers and base/'
including compiler/a.c '"runtime/api/api.h"' 'only the public headers and base/'
including examples/a.c '"base/base.h"' 'examples/ may use only the public headers'
including bench/a.c '"examples/options.h"' 'no other layer may use examples/'
including tools/a.c '"tests/support/run.h"' 'only the tests may use tests/'
including stray/a.c '<stdio.h>' 'stray/ has no place'
including runtime/stray/a.c '<stdio.h>' 'runtime/stray/ has no place'
including runtime/a.c '<stdio.h>' 'runtime/ has no place'

# None of these includes a header, so only its object shows what it uses.
using io/api/a.c 'void high(void); void f(void) { high(); }' ''
using kernels/a.c 'void low(void), tsr_wait(void); void f(void) { low(); tsr_wait(); }' ''
using base/a.c 'void high(void); void f(void) { high(); }' 'base/a.c: uses high of runtime/api/high.c'
using runtime/launch/a.c 'void tsr_wait(void); void f(void) { tsr_wait(); }' 'is above runtime/launch/'
using runtime/launch/a.c 'void high(void); void (*f)(void) = high;' 'uses high'
using runtime/launch/a.c 'extern int shared; int f(void) { return shared; }' 'uses shared'
using runtime/launch/a.c 'extern _Thread_local int own; int f(void) { return own; }' 'uses own'
using kernels/a.c 'void high(void); void f(void) { high(); }' 'only the public headers and base/'

# A check that has found nothing to look at must not pass.
start
commands=()
expect '0 uses of symbols checked'
