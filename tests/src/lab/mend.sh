# shellcheck shell=bash
# Undoes on the node whatever a test may have been cut off in. Units that tests start are named lab-*.
systemctl stop 'lab-*.service'
systemctl reset-failed
rm -f /etc/kubernetes/manifests/*
for online in /sys/devices/system/cpu/cpu*/online; do echo 1 >"$online"; done
systemctl start dbus containerd kubelet
