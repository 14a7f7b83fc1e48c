# How a website lives: each function is in handlers.py.
apiVersion: anarchy.gpte.redhat.com/v1
kind: AnarchyGovernor
metadata:
  name: website
spec:
  timeLimit: 2m
  subjectEventHandlers:
    create: {function: on_create}
    update: {function: on_update}
    delete: {function: destroy}
  actions:
    provision: {function: provision}
    start: {function: start}
    stop: {function: stop}
---
# What a claim for a website gets: a subject of that governor.
apiVersion: poolboy.gpte.redhat.com/v1
kind: ResourceProvider
metadata:
  name: website
spec:
  parameters:
    - name: state
      allowUpdate: true
      default: {value: started}
      validation:
        openAPIV3Schema: {type: string, enum: [started, stopped]}
  lifespan: {default: 1h, maximum: 8h}
  template:
    enable: true
    definition:
      spec:
        vars: {desired_state: "{{ state }}"}
  override:
    apiVersion: anarchy.gpte.redhat.com/v1
    kind: AnarchySubject
    metadata:
      name: "site-{{ guid }}"
      namespace: "{{ resource_provider.namespace }}"
    spec:
      governor: website
  # A running website can be given to a claim that wants a stopped one, and this is all that a claim can change.
  matchIgnore: [/spec/vars/desired_state]
  updateFilters:
    - pathMatch: /spec/vars/desired_state
  readinessCheck: status.state | default('') == spec.vars.desired_state
  statusSummaryTemplate:
    SITE: "site-{{ resource_handle.guid }}"
    URL: "{{ resources[0].state.status.url | default(omit) }}"
    STATE: "{{ resources[0].state.status.state | default('provisioning') }}"
