# shellcheck shell=bash
# Prints four parts, with a line of `---` between: as PATH:LINE, every file under kubepods that can be both written
# and read; numapod's extended attributes; and the BPF programs, first by cgroup and then by id.
# Cgroups come and go meanwhile, so one that has vanished is no error.
roots=(/sys/fs/cgroup/kubepods*)
find "${roots[0]}" -type f -perm -u=rw -exec grep -sH '' {} + 2>/dev/null || true
echo ---
getfattr --recursive --absolute-names --dump --match '^user\.numapod' "${roots[0]}" 2>/dev/null || (($? == 1))
echo ---
bpftool --json cgroup tree "${roots[0]}"
echo ---
bpftool --json prog show
