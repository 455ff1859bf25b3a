# shellcheck shell=bash
# Prints `MICROSECONDS CGROUP CPUS` for each cgroup folder given, and again whenever its effective CPUs change.
# It polls, as a parent's change raises no inotify event, and starts no process meanwhile.
exec {idle}<> <(:)
declare -A last
while :; do
  for cgroup; do
    read -r cpus <"$cgroup/cpuset.cpus.effective" || cpus=
    [[ ${last[$cgroup]-unread} == "$cpus" ]] || echo "${EPOCHREALTIME/./} $cgroup $cpus"
    last[$cgroup]=$cpus
  done
  read -rt 0.02 -u "$idle" || true
done
