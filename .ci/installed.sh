# shellcheck shell=bash
# shellcheck disable=SC2154 # checks.sh sets $work
# What a user does with an installed Tessera, for .ci/run and scripts/check-release. COMPILER is gcc
# or clang, and also selects the matching C++ compiler, which is nvcc's host compiler too.

declare -A cxx_of=([gcc]=g++ [clang]=clang++)
version=$(sed -n "s/^  version: '\(.*\)',$/\1/p" meson.build)

# as_user [NAME=VALUE...] COMMAND... runs it outside the tree, with no LD_LIBRARY_PATH or the like.
as_user() {
    mkdir -p "$work/home" &&
        env -i -C "$work/home" PATH=/usr/bin:/bin HOME="$work/home" timeout 300 env "$@"
}

# tool_answers PREFIX TOOL
tool_answers() {
    [[ $(as_user "$1/bin/$2" --version) == "$2 $version" &&
    $(as_user "$1/bin/$2" --help) == "Usage: $2 "* ]] && compgen -G "$1/share/man/man1/$2.1*"
}

# check_tools PREFIX
check_tools() {
    local tool
    for tool in "$1"/bin/tsr-*; do
        tool=${tool##*/}
        check "--version, --help and man page of $tool" tool_answers "$1" "$tool"
    done
    check "tsr-info finds nvl72.so" grep -x '  nvl72.so' <(as_user "$1/bin/tsr-info")
    check "the manual is installed" test -f "$1/share/doc/tessera/docs/installing.md"
}

# multiply_files DP TP COMMAND... where the command starts tp_gemm on DP x TP ranks.
multiply_files() {
    as_user python3 -c 'import numpy as np
random = np.random.default_rng(1)
np.save("A.npy", random.standard_normal((97, 131)))
np.save("B.npy", random.standard_normal((131, 83)))
np.save("C.npy", 0)' &&
        as_user TSR_MAPPER=nvl72.so "${@:3}" --a A.npy --b B.npy --out C.npy --mesh "dp=$1,tp=$2" &&
        as_user python3 -c 'import numpy as np
np.testing.assert_allclose(np.load("C.npy"), np.load("A.npy") @ np.load("B.npy"), 0, 1e-10)'
}

# run_main_job PREFIX DP TP
run_main_job() {
    multiply_files "$2" "$3" "$1/bin/tsr-launch" -n $(($2 * $3)) "$1/libexec/tessera/tp_gemm"
}

# new_project makes a user's project in $project: one program in each language, and a mapper.
new_project() {
    local ending
    project=$(mktemp -d -p "$work") && cp .ci/user/* "$project" || return
    for ending in c cpp cu; do cp .ci/installed.c "$project/user.$ending"; done
    cp plugins/nvl72.c "$project/mine.c"
}

# build_by_pkg_config PREFIX ENDING COMMAND...
build_by_pkg_config() {
    local -x PKG_CONFIG_PATH
    local flags libdir
    PKG_CONFIG_PATH=$(dirname "$(find "$1"/lib* -name tessera.pc -print -quit)")
    # shellcheck disable=SC2162 # pkg-config escapes spaces
    read -a flags < <(pkg-config --cflags --libs tessera) &&
        read libdir < <(pkg-config --variable=libdir tessera) && new_project &&
        LD_RUN_PATH=$libdir "${@:3}" "$project/user.$2" -o "$project/user" "${flags[@]}" &&
        as_user "$project/user" &&
        as_user TSR_MAPPER=nvl72.so "$1/bin/tsr-launch" -n 4 "$project/user"
}

# check_pkg_config PREFIX COMPILER
check_pkg_config() {
    local strict=(-Wall -Wextra -Werror) cxx=${cxx_of[$2]} standard
    check "C11 by pkg-config, with $2" \
        build_by_pkg_config "$1" c "$2" -std=c11 -pedantic "${strict[@]}"
    for standard in 17 20; do
        check "C++$standard by pkg-config, with $2" \
            build_by_pkg_config "$1" cpp "$cxx" "-std=c++$standard" "${strict[@]}"
    done
    check_cuda "CUDA by pkg-config, with $2" build_by_pkg_config "$1" cu nvcc -ccbin "$cxx" \
        -std=c++17 -Werror all-warnings -Xcompiler -Wall,-Wextra,-Werror
}

# check_cuda NAME COMMAND...
check_cuda() {
    if command -v nvcc >/dev/null; then check "$@"; else skip "$1, as there is no nvcc"; fi
}

# quietly COMMAND... shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        tail -n 60 <<<"$output"
        return 1
    }
}

# build_by_cmake PREFIX COMPILER [CMAKE_OPTION...]
build_by_cmake() {
    new_project &&
        CC=$2 CXX=${cxx_of[$2]} CUDAHOSTCXX=${cxx_of[$2]} quietly \
            cmake -G Ninja -S "$project" -B "$project/build" -DCMAKE_PREFIX_PATH="$1" "${@:3}" &&
        quietly cmake --build "$project/build" &&
        quietly as_user "$(command -v ctest)" --test-dir "$project/build" --no-tests=error \
            --output-on-failure
}
