apiVersion: poolboy.gpte.redhat.com/v1
kind: ResourcePool
metadata:
  name: sandboxes
spec:
  provider:
    name: sandbox
  minAvailable: 2
  deleteUnhealthyResourceHandles: true
