apiVersion: anarchy.gpte.redhat.com/v1
kind: AnarchyGovernor
metadata:
  name: sandbox
spec:
  vars:
    domain: example.com
  subjectEventHandlers:
    create: {function: on_create}
    delete: {function: destroy}
  actions:
    provision: {function: provision, timeLimit: 10m}
    stop: {function: stop}
---
apiVersion: anarchy.gpte.redhat.com/v1
kind: AnarchySubject
metadata:
  name: trial
spec:
  governor: sandbox
