#!/usr/bin/env bash
# Correctness, then timings, on a real GPU. `cargo xtask gpu` puts this beside the programs it runs.
set -euo pipefail
cd "$(dirname "$0")"

./ringsmith-suite --hardware --jobs "$(nproc)"
./quickstart
./ringsmith run allreduce_ring --ranks 8 --count 1000003 --backend cuda

if command -v compute-sanitizer >/dev/null; then
  # The failure cases are left out because their time-outs depend on speed.
  for tool in memcheck initcheck synccheck racecheck; do
    compute-sanitizer --tool "$tool" --error-exitcode 1 \
      ./ringsmith-suite --hardware --small builtin/ ordering/ api/ arithmetic/f32 arithmetic/u8 | tail -n 2
  done
else
  echo "compute-sanitizer: skipped, not installed"
fi

./ringsmith-suite --timings
