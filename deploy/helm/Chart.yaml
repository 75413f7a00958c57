apiVersion: v2
name: evgraft
description: An evgraft farm of orchestrators, workers and etcd
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
