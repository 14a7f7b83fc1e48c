apiVersion: v2
name: tidewheel
description: Environments on demand. Warm pools, the lifecycle operator and its runners.
type: application
version: 0.1.0
appVersion: 0.1.0
