#!/usr/bin/env bash
# Usage: bench/tensors.sh
# Array programs on CPUs, eagerly and under jit, beside NumPy.
driver=$(realpath "$(dirname "$0")/tensors.py")
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need tools/tsr-launch

PYTHONPATH=$PWD/python TSR_GPU=off python3 "$driver"
