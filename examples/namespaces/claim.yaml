apiVersion: poolboy.gpte.redhat.com/v1
kind: ResourceClaim
metadata:
  name: alice
spec:
  provider:
    name: sandbox
    parameterValues:
      pods: 20
