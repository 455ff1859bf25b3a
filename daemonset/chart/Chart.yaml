apiVersion: v2
name: numapod
description: Exclusive NUMA-aligned cores for Kubernetes pods, kept through in-place resize
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
