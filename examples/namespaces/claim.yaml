apiVersion: poolboy.gpte.redhat.com/v1
kind: ResourceClaim
metadata:
  name: trial
spec:
  provider:
    name: sandbox
    parameterValues:
      pods: 20
