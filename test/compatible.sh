#!/usr/bin/env bash
# Fails if the exported Go API has changed so as to break a program written against the git revision $1.
set -euo pipefail
apidiff=$2 module=$(go list -m) work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git archive "$1" | tar -x -C "$work"
(cd "$work" && "$apidiff" -m -w old.api "$module")
"$apidiff" -m -w "$work/new.api" "$module"
# The packages of tests are no part of it, and a new RPC adds a method to its generated client.
broken=$("$apidiff" -m -incompatible "$work/old.api" "$work/new.api" 2>"$work/notes" | { grep -v -e '^- \./test/' -e "^- package $module/test/" -e '^- \./api/proto/.*Client\.[A-Za-z]*: added$' || true; })
if [ -n "$broken" ]; then
  echo "$broken"
  exit 1
fi
