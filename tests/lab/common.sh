# shellcheck shell=bash
# Sourced by the scripts beside it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit

export LAB=${LAB:-${TMPDIR:-/tmp}/numa-lab}

lab() { tests/lab/lab "$@"; }

# Runs a Cargo command on this crate.
cargo_tests() { "${CARGO:-cargo}" "$1" -p numapod-tests "${@:2}"; }

# Starts a fresh lab that is brought down however the script ends. Compile first: the guest needs every core.
up_until_exit() {
  trap 'lab down' EXIT
  trap 'exit 130' INT TERM
  lab up
}
