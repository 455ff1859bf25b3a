# shellcheck shell=bash
# Runs the load for a while, and prints four totals for the primary before it and after: involuntary context
# switches, nanoseconds in a run queue, throttled periods, and device interrupts on its CPUs.
# The caller sets: seconds, host_loops, primary and pod (cgroup folders), loaded (those of all busy containers), and
# cpus (the primary's, as in ' CPU2 CPU3 ').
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
  awk -v cpus="$cpus" '
    NR == 1 { for (i = 1; i <= NF; i++) if (index(cpus, " " $i " ")) columns[i + 1] }
    $1 ~ /^[0-9]+:$/ && $NF !~ /^(arch_timer|riscv-timer)$/ { for (i in columns) sum += $i }
    END { printf "%.0f\n", sum }' /proc/interrupts
}

# The host reads from its disk, and sends on the connection that runs this script, so that devices interrupt.
use_devices() {
  local end=$((SECONDS + seconds)) packet
  exec 3<> <(:)
  while ((SECONDS < end)); do
    dd if="$BASH" of=/dev/null bs=4k count=50 iflag=direct status=none || true
    for ((packet = 0; packet < 20; packet++)); do
      printf ' ' >&2
      read -rt 0.01 -u 3 || true
    done
  done
}

mapfile -t primary_loops < <(loops "$primary")
mapfile -t all_loops < <(loops "${loaded[@]}")
((${#primary_loops[@]} == 2)) || { echo "the primary has ${#primary_loops[@]} loops waiting, not 2" >&2 && exit 1; }

totals
trap 'kill -STOP "${all_loops[@]}"' EXIT
for ((loop = 0; loop < host_loops; loop++)); do timeout "$seconds" sh -c 'while :; do :; done' & done
use_devices &
kill -CONT "${all_loops[@]}"
sleep "$seconds"
kill -STOP "${all_loops[@]}"
wait
totals
