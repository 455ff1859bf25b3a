# shellcheck shell=bash
# Prints pairs of microseconds: a call that changes a unit's cpuset, and an idle call to the bus, which costs the same
# process start and connection. The unit is this script's own.
systemd-run -q --collect --unit lab-bench sleep 600
trap 'systemctl stop lab-bench' EXIT
for ((round = 0; round < 100; round++)); do
  start=${EPOCHREALTIME/./}
  busctl call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager \
    SetUnitProperties 'sba(sv)' lab-bench.service true 1 AllowedCPUs ay 1 $((1 + round % 2 * 2))
  middle=${EPOCHREALTIME/./}
  busctl call org.freedesktop.DBus /org/freedesktop/DBus org.freedesktop.DBus GetId >/dev/null
  echo $((middle - start)) $((${EPOCHREALTIME/./} - middle))
done
