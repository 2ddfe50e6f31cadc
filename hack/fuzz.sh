#!/bin/bash
# usage: fuzz.sh [TIME]
# Runs every fuzz target in turn, since go test takes only one at a time.
set -euo pipefail
cd "$(dirname "$0")/.."

targets=$(grep -roE --include='*_test.go' '^func Fuzz\w+' . | sed -E 's|/[^/]*:func | |' | sort)
while read -r package target; do
	echo "=== $package $target"
	go test "$package" -run '^$' -fuzz "^$target\$" -fuzztime "${1:-20s}"
done <<<"$targets"
