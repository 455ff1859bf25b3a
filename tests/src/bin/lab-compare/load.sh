# shellcheck shell=bash
# Runs the load for a while, and prints three totals for the primary before it and after: involuntary context
# switches, nanoseconds in a run queue, and throttled periods.
# The caller sets: seconds, host_loops, primary and pod (cgroup folders), and loaded (those of all busy containers).
# shellcheck disable=SC2154

# Each container's busy loops are its children, which stop themselves until they are needed.
loops() { # cgroup folder...
  local cgroup pid
  for cgroup; do
    while read -r pid; do
      if grep -qs '^State:.T' "/proc/$pid/status"; then echo "$pid"; fi
    done <"$cgroup/cgroup.procs"
  done
}

totals() {
  local pid switches=0 waited=0
  for pid in "${primary_loops[@]}"; do
    switches=$((switches + $(awk '/^nonvoluntary/ {print $2}' "/proc/$pid/status")))
    waited=$((waited + $(cut -d' ' -f2 "/proc/$pid/schedstat")))
  done
  echo "$switches $waited $(awk '/^nr_throttled/ {sum += $2} END {print sum}' "$primary/cpu.stat" "$pod/cpu.stat")"
}

mapfile -t primary_loops < <(loops "$primary")
mapfile -t all_loops < <(loops "${loaded[@]}")
((${#primary_loops[@]} == 2)) || { echo "the primary has ${#primary_loops[@]} loops waiting, not 2" >&2 && exit 1; }

totals
trap 'kill -STOP "${all_loops[@]}"' EXIT
for ((loop = 0; loop < host_loops; loop++)); do timeout "$seconds" sh -c 'while :; do :; done' & done
kill -CONT "${all_loops[@]}"
sleep "$seconds"
kill -STOP "${all_loops[@]}"
wait
totals
