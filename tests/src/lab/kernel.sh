# shellcheck shell=bash
# Prints as PATH:LINE the files of every pod cgroup, the CPUs of each thread in them and of init, and the NUMA nodes.
# Cgroups and threads come and go meanwhile, so a file that has vanished is no error.
files=$(grep -rs '' /sys/fs/cgroup/kubepods* --include='cpuset.*' --include=cpu.{max,weight} \
  --include=memory.{max,oom.group} --include='hugetlb.*.max' --include=cgroup.threads || true)
echo "$files"
mapfile -t threads < <(sed -n 's|.*/cgroup.threads:\(.*\)|/proc/\1/status|p' <<<"$files")
grep -sH Cpus_allowed_list /proc/1/status "${threads[@]}" || true
grep -H '' /sys/devices/system/node/node*/cpulist /sys/devices/system/cpu/online
