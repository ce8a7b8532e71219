#!/usr/bin/env bash
# Measures the results behind docs/performance.md: all parts, or those named.
# Further options of `fastdiff bench` follow the parts, as in `measure.sh series --seconds 10`.
set -euo pipefail
cd "$(dirname "$0")/.."

parts=()
while [[ $# -gt 0 && $1 != -* ]]; do parts+=("$1") && shift; done
[[ ${#parts[@]} -gt 0 ]] || parts=(diffusion series inverse forms training epochs pyg ops widths graphs scaling)
options=("$@")

bench() {
  local table=$1 && shift
  "${PYTHON:-.venv/bin/python}" -m fastdiff bench --device cpu \
    --json "benchmarks/results/$table.json" "$@" ${options[@]+"${options[@]}"}
}

arxiv() { bench "$1" --dataset arxiv --baseline all --case "$2" --seconds 20; }

for part in "${parts[@]}"; do
  case $part in
    diffusion) arxiv main spmm-40,spmm-128,dmp,dmp-g3,first-use,prepare ;;
    series) arxiv main series,series-order-4 ;;
    inverse) arxiv main inverse-5000,inverse ;;
    forms) bench forms --scale 0.25 --baseline all --case forms --seconds 10 ;;
    training) arxiv main training-step,hidnet-training ;;
    epochs) arxiv main bace-epoch,sider-epoch,ham-epoch,twitch-epoch ;;
    pyg) bench pyg --dataset arxiv --case pyg --threads 1 --seconds 10 ;;
    second) # on another processor, so only when named
      arxiv second main
      bench second --dataset arxiv --case widths --seconds 0.5 --no-memory
      ;;
    ops)
      bench ops --dataset arxiv --case ops --seconds 1
      bench ops --dataset arxiv --case dmp-50 --baseline none
      ;;
    widths) bench widths --dataset arxiv --case widths --seconds 0.5 --no-memory ;;
    graphs)
      for graph in squirrel twitch "arxiv --directed" "grid --scale 1"; do
        # shellcheck disable=SC2086
        bench graphs --dataset $graph --case spmm-33,dmp,series --seconds 1 --no-memory
      done
      ;;
    scaling)
      for size in 0.1 1 10 "1 --threads 1"; do
        # shellcheck disable=SC2086
        bench scaling --scale $size --case spmm-128,dmp,series,inverse,prepare --baseline none \
          --seconds 1
      done
      ;;
    *) echo "unknown part: $part" >&2 && exit 2 ;;
  esac
done
