#!/usr/bin/env bash
# Usage: bench/tensors.sh [--size large|tiny] [--sides SIDE,...] [PROGRAM...]
# Array programs on CPUs, eagerly and under jit, beside NumPy, JAX and torch.compile. --help lists
# the programs. PYTHON names an interpreter that has the peers; those that it lacks are skipped.
driver=$(realpath "$(dirname "$0")/tensors/main.py")
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need tools/tsr-launch

PYTHONPATH=$PWD/python "${PYTHON:-python3}" "$driver" --launcher "$PWD/tools/tsr-launch" "$@"
