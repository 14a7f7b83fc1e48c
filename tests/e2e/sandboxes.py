"""A governor whose playbooks leave a ConfigMap each time that they are executed, and a provider of its subjects."""

from collections import Counter
from functools import partial

import yaml

from tests.support import Kind, eventually
from tests.support.lifecycle import name_of

until = partial(eventually, timeout=240)

_PROVISION = """
- name: Wait at the gate
  kubernetes.core.k8s_info:
    kind: ConfigMap
    name: "open-{{ anarchy_subject_name }}"
    namespace: "{{ workplace }}"
    wait: true
    wait_sleep: 1
    wait_timeout: 900
  when: gated | default(false) | bool
- anarchy_subject_update:
    skip_update_processing: true
    spec: {vars: {receipt: "{{ effect | json_query('result.metadata.uid') }}"}}
    status: {address: "{{ anarchy_subject_name }}.example.com", url: "{{ anarchy_url }}"}
- anarchy_schedule_action: {action: stop, after: 8h}
- anarchy_finish_action: {state: successful}
"""


def _effect(step):
    metadata = {"generateName": f"{step}-", "labels": {"subject": "{{ anarchy_subject_name }}", "step": step}}
    definition = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
    return {"kubernetes.core.k8s": {"namespace": "{{ workplace }}", "definition": definition}, "register": "effect"}


def runner_rights(workplace):
    return [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "create"], "namespaces": [workplace]}]


class Sandboxes:
    """The governor of a release. Its playbooks work in the namespace `workplace`, which needs `runner_rights`."""

    def __init__(self, api, release, workplace):
        self._release, self._domain = release, release.lifecycle_domain
        self.subjects, self.runs = release.kind("AnarchySubject"), release.kind("AnarchyRun")
        self.pods = Kind(api, "", "v1", "pods", "Pod", release.namespace)
        self._maps = Kind(api, "", "v1", "configmaps", "ConfigMap", workplace)
        events = {
            "create": {"tasks": [{"anarchy_schedule_action": {"action": "provision"}}]},
            "update": {"tasks": [_effect("update")]},
            "delete": {"tasks": [_effect("destroy")]},
        }
        provision = {"finishOnSuccessfulRun": False, "tasks": [_effect("provision"), *yaml.safe_load(_PROVISION)]}
        spec = {
            "subjectEventHandlers": events,
            "actions": {"provision": provision, "stop": {"tasks": [_effect("stop")]}},
        }
        release.kind("AnarchyGovernor").create("sandbox", spec | {"vars": {"workplace": workplace}})

    def pool(self, size):
        """Create the provider `sandbox`, which takes the parameter `gated`, and a pool of it."""
        metadata = {"name": "sandbox-{{ guid }}", "namespace": self._release.namespace}
        subject = {"apiVersion": self.subjects.api_version, "kind": self.subjects.kind, "metadata": metadata}
        provider = {
            "parameters": [{"name": "gated", "default": {"value": False}}],
            "template": {"enable": True, "definition": {"spec": {"vars": {"gated": "{{ gated | bool }}"}}}},
            "override": subject | {"spec": {"governor": "sandbox"}},
            "readinessCheck": "status is defined and status.address is defined",
            "statusSummaryTemplate": {"address": "{{ resources[0].state.status.address | default('') }}"},
        }
        self._release.kind("ResourceProvider").create("sandbox", provider)
        self._release.kind("ResourcePool").create("sandbox", {"minAvailable": size, "provider": {"name": "sandbox"}})

    def start_gated(self, subject):
        """Create a subject, and return the pod in which its playbook waits at the gate."""
        self.subjects.create(subject, {"governor": "sandbox", "vars": {"gated": True}})
        return self.until_at_gate(subject)

    def until_at_gate(self, subject, executions=1):
        until(lambda: self.effects()[subject, "provision"] == executions)
        return self.pods.get(self.provision_run(subject)["status"]["runnerPod"]["name"])

    def open_gate(self, subject):
        self._maps.create(f"open-{subject}")

    def provision_run(self, subject):
        [run] = self.runs.list(labelSelector=f"{self._domain}/subject={subject},{self._domain}/action")
        return run

    def until_provisioned(self, subject):
        """Wait until the subject is provisioned and has only its `stop` left to do. Return the run's status."""

        def is_done():
            status = self.subjects.get(subject)["status"]
            assert status["address"] == f"{subject}.example.com"
            assert [ref["name"].removeprefix(subject)[:6] for ref in status["pendingActions"]] == ["-stop-"]
            return not status["runs"]["active"] and "activeAction" not in status

        until(is_done)
        return self.provision_run(subject)["status"]

    def effects(self):
        """How often each step has been executed, by subject and step."""
        labels = (each["metadata"]["labels"] for each in self._maps.list(labelSelector="step"))
        return Counter((each["subject"], each["step"]) for each in labels)

    def runner_pods(self):
        return self.pods.list(labelSelector=f"{self._domain}/runner")

    def log(self, pod):
        return self.pods.api.get(self.pods.path(name_of(pod), "log"), container="runner")

    def until_gone(self, pod):
        until(lambda: self.pods.get(name_of(pod)) is None)
