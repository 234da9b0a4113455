#!/usr/bin/env bash
# Runs each fuzz target in turn, for the time given.
set -euo pipefail
cd "$(dirname "$0")/.."

git grep --only-matching '^func Fuzz[A-Za-z]*' -- '*_test.go' | while IFS=' ' read -r file target; do
  go test "./$(dirname "$file")" -run '^$' -fuzz "^$target\$" -fuzztime "$1" -fuzzminimizetime 10x </dev/null | tail -n 12
done
