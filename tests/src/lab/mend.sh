# shellcheck shell=bash
# Undoes on the node whatever a test may have been cut off in. Units that tests start are named lab-*.
systemctl stop 'lab-*.service'
systemctl reset-failed
rm -f /etc/kubernetes/manifests/* /run/systemd/system-generators/lab-*
for online in /sys/devices/system/cpu/cpu*/online; do echo 1 >"$online"; done
# A partition's CPUs stay listed here after its pod has gone. An agent lists its own again.
for listed in /sys/fs/cgroup/kubepods*/cpuset.cpus.exclusive; do echo >"$listed" || true; done
systemctl unmask --runtime dbus.socket dbus.service
systemctl start dbus containerd kubelet
