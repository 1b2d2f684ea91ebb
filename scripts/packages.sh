# shellcheck shell=bash
# The system packages that Tessera needs, and how to get them. For other scripts to source.

# To build and test. Only the Python package and the tests need Python and NumPy.
# shellcheck disable=SC2034
BUILD_PACKAGES=(gcc g++ libc6-dev meson ninja-build pkgconf libucx-dev libhwloc-dev libuv1-dev
    libopenblas-dev liblapacke-dev libcmocka-dev libjansson-dev libunistring-dev libxxhash-dev libzip-dev
    zlib1g-dev libfftw3-double3 libfftw3-single3
    python3-dev python3-numpy)

# What bench/ compares Tessera with. Only scripts/bench and CI install these.
# shellcheck disable=SC2034
PEER_PACKAGES=(libopenmpi-dev openmpi-bin iproute2 libstarpu-dev clang libomp-dev)

# For the tests of jobs on several hosts and under other launchers, which are skipped without them.
# Only CI installs these.
# shellcheck disable=SC2034
CLUSTER_PACKAGES=(openssh-server openssh-client iproute2 libopenmpi-dev openmpi-bin libpmix-dev
    mpich libmpich-dev slurm-wlm python3-mpi4py)

# For the tests that open the report, draw TSR_GRAPH and run a notebook. Without these they skip.
# shellcheck disable=SC2034
VIEWER_PACKAGES=(chromium graphviz python3-ipykernel)

# For the tests that verify the compiler's dumps and run its exports. Without it they skip.
# shellcheck disable=SC2034
MLIR_PACKAGES=(mlir-19-tools)

# For the tests on OpenCL, whose device is PoCL's CPU. Without these they skip.
# shellcheck disable=SC2034
OPENCL_PACKAGES=(pocl-opencl-icd ocl-icd-libopencl1 opencl-c-headers)

# For the checks of the ABI and of an installed copy.
# shellcheck disable=SC2034
INSTALL_PACKAGES=(abigail-tools clang cmake groff-base)

# For scripts/check-release.
# shellcheck disable=SC2034
RELEASE_PACKAGES=(git xz-utils build-essential debhelper lintian gcc-aarch64-linux-gnu
    libc6-dev-arm64-cross qemu-user debootstrap python3-venv)

# For the plots of scripts/bench.
# shellcheck disable=SC2034
PLOT_PACKAGES=(python3-matplotlib)

# For scripts/site.
# shellcheck disable=SC2034
SITE_PACKAGES=(python3-sphinx python3-myst-parser furo)

# For scripts/fuzz.
# shellcheck disable=SC2034
FUZZ_PACKAGES=(clang libclang-rt-dev)

is_installed() {
    [[ $(dpkg-query --show --showformat '${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]
}

# Installs those of the given packages that are missing, after naming them.
install_packages() {
    if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
        echo "Packages are installed for you only on Debian 12 and Ubuntu 24.04." >&2
        echo "This system needs its own equivalents of: $*" >&2
        command -v meson >/dev/null
        return
    fi

    local package missing=() as_root=()
    for package in "$@"; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null; then
            echo "There is no sudo. As root, run: apt-get install ${missing[*]}" >&2
            return 1
        fi
        as_root=(sudo)
    fi
    echo "Installing with apt: ${missing[*]}"
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq
        -o DPkg::Lock::Timeout=120)
    # One broken source fails the update, yet the packages may well come from the others.
    "${apt[@]}" update || echo "Going on with the package lists as they are." >&2
    "${apt[@]}" install --yes --no-install-recommends "${missing[@]}"
}
