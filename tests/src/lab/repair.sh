# shellcheck shell=bash
# Overwrites a cgroup file, and prints the microseconds until it reads as before, or `never` after the limit.
# It starts no process while the clock runs: it sleeps by reading from a pipe that nothing writes to.
exec {idle}<> <(:)

time_repair() { # file, foreign value, limit in seconds
  local before now start
  read -r before <"$1"
  start=${EPOCHREALTIME/./}
  echo "$2" >"$1"
  while read -r now <"$1" && [[ $now != "$before" ]]; do
    ((${EPOCHREALTIME/./} - start < $3 * 1000000)) || { echo "$before" >"$1" && echo never && return; }
    read -rt 0.002 -u "$idle" || true
  done
  echo $((${EPOCHREALTIME/./} - start))
}
