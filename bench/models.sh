#!/usr/bin/env bash
# Usage: bench/models.sh [--sides PART,...] [CASE...]
# Language models and their parts beside PyTorch and JAX, on the GPU if there is one, and otherwise
# at sizes for CPUs. --help lists the cases. PYTHON names an interpreter that has torch, jax and
# safetensors; the peers that it lacks are skipped.
root=$(realpath "$(dirname "$0")/..")
# shellcheck source=bench/race.sh
source "$root/bench/race.sh"
need tools/tsr-launch

PYTHONPATH=$PWD/python:$root/examples/python "${PYTHON:-python3}" "$root/bench/models/compare.py" "$@"
