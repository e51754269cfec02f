#!/usr/bin/env bash
# Correctness, then timings, on a real GPU. `cargo xtask gpu` puts this beside the programs it runs.
set -euo pipefail
cd "$(dirname "$0")"

timeout 240 ./ringsmith-suite --hardware --jobs "$(nproc)" --skip processes/
# Processes take turns on a GPU, so each step between two would wait for all the other cases.
timeout 100 ./ringsmith-suite --hardware --jobs 3 processes/
timeout 30 ./quickstart
timeout 30 ./ringsmith run allreduce_ring --ranks 8 --count 1000003 --backend cuda

sanitize() {
  local tool=$1
  shift
  echo "compute-sanitizer --tool $tool"
  timeout 90 compute-sanitizer --tool "$tool" --error-exitcode 1 ./ringsmith-suite --hardware --small "$@" |
    grep -v ': ok ('
}

if command -v compute-sanitizer >/dev/null; then
  # Without the large cases, and the failures, whose waits depend on speed.
  sanitize memcheck builtin/ ordering/ random/ api/ arithmetic/ transfers/
  for tool in initcheck synccheck racecheck; do
    sanitize "$tool" builtin/ ordering/through-peer transfers/lengths
  done
else
  echo "compute-sanitizer: skipped, not installed"
fi

timeout 60 ./ringsmith-suite --timings
