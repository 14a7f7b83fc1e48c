apiVersion: poolboy.gpte.redhat.com/v1
kind: ResourcePool
metadata:
  name: website
spec:
  provider: {name: website}
  minAvailable: 2
