"""The Pod and the service account of an AnarchyRunner. No I/O. A pod's spec never holds its token."""

import copy
import hashlib
import json
from dataclasses import dataclass
from typing import Any

from tidewheel import TidewheelError
from tidewheel.helpers import Json
from tidewheel.lifecycle.names import TLS_SECRET, account_name, pod_name
from tidewheel.lifecycle.pods.containers import RUNNER_CONTAINER, runner_index
from tidewheel.lifecycle.resources import owned_by
from tidewheel.lifecycle.settings import Settings
from tidewheel.lifecycle.tokens import CA_KEY, TOKEN_KEY, pod_secret_name

_IDENTITY = ("ANARCHY_COMPONENT", "POD_NAME", "RUNNER_NAME", "RUNNER_TOKEN")


@dataclass(frozen=True, slots=True)
class PodTemplate:
    """What all the pods of a runner have in common."""

    metadata: Json
    spec: Json

    @property
    def hash(self) -> str:
        return hashlib.sha256(json.dumps([self.metadata, self.spec], sort_keys=True).encode()).hexdigest()

    @property
    def image(self) -> str | None:
        image: str | None = _runner_of(self.spec).get("image")
        return image

    def with_image(self, image: str) -> "PodTemplate":
        spec = copy.deepcopy(self.spec)
        _runner_of(spec)["image"] = image
        return PodTemplate(self.metadata, spec)


def template_of(settings: Settings, runner: Json, tls_secret: Json | None = None) -> PodTemplate:
    """The runner's `podTemplate`, with every default but the image. Checks that the API server makes are left to it.

    With `tls_secret`, the pods trust the operator's own certificate, unless the template says where they connect.
    """
    given = copy.deepcopy(runner["spec"].get("podTemplate") or {})
    metadata, spec = _part(given, "metadata", dict, ""), _part(given, "spec", dict, "")
    labels, annotations = (_part(metadata, key, dict, "metadata.") for key in ("labels", "annotations"))
    spec["containers"] = _objects(spec, "containers", "spec.") or [{}]
    container, path = _runner_of(spec), f"spec.containers[{runner_index(spec['containers'])}]."
    env = [each for each in _objects(container, "env", path) if each.get("name") not in _IDENTITY]
    given_names, ca_file = [each.get("name") for each in env], None
    if tls_secret is not None and "ANARCHY_URL" not in given_names and "TIDEWHEEL_RUNNER_CA" not in given_names:
        ca_file = _mount_ca(spec, container, path)
        # A runner reads the file once, so a new certificate must change the template.
        annotations[f"{settings.domain}/certificate"] = tls_secret["metadata"]["uid"]
    # Ours come first, so that the template's can refer to them.
    ours = [each for each in _environment(settings, runner, ca_file) if each["name"] not in given_names]
    container["env"] = [*ours, *env]
    container["name"] = container.get("name") or RUNNER_CONTAINER
    container["command"] = container.get("command") or ["tidewheel", "runner"]
    account = spec.get("serviceAccountName") or spec.get("serviceAccount")
    spec["serviceAccountName"] = account or account_name(runner)
    if settings.runner_terminating_label in labels:
        raise TidewheelError(f"spec.podTemplate has the label {settings.runner_terminating_label}. Remove it.")
    labels[settings.runner_label] = runner["metadata"]["name"]
    return PodTemplate({"labels": labels, "annotations": annotations}, spec)


def pod_for(settings: Settings, runner: Json, template: PodTemplate, serial: int) -> Json:
    """The runner's pod with this serial number."""
    name, spec = pod_name(runner, serial), copy.deepcopy(template.spec)
    source = {"secretKeyRef": {"name": pod_secret_name(name), "key": TOKEN_KEY}}
    _runner_of(spec)["env"].insert(0, {"name": "RUNNER_TOKEN", "valueFrom": source})
    marks = {settings.template_annotation: template.hash, settings.serial_annotation: str(serial)}
    metadata = {**_child(runner, name), **template.metadata, "annotations": template.metadata["annotations"] | marks}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def account_for(runner: Json) -> Json:
    """The default service account of the runner's pods."""
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": _child(runner, account_name(runner))}


def _runner_of(spec: Json) -> Json:
    containers: list[Json] = spec["containers"]
    return containers[runner_index(containers)]


def _child(runner: Json, name: str) -> Json:
    return {"name": name, "namespace": runner["metadata"]["namespace"], "ownerReferences": owned_by(runner)}


def _mount_ca(spec: Json, container: Json, path: str) -> str:
    """Give the container the authority's certificate, and not the key beside it. Return the file's path."""
    name, folder = TLS_SECRET, "/var/run/tidewheel"
    volume = {"name": name, "secret": {"secretName": name, "items": [{"key": CA_KEY, "path": CA_KEY}]}}
    spec["volumes"] = [*_objects(spec, "volumes", "spec."), volume]
    mounts = _objects(container, "volumeMounts", path)
    container["volumeMounts"] = [*mounts, {"name": name, "mountPath": folder, "readOnly": True}]
    return f"{folder}/{CA_KEY}"


def _environment(settings: Settings, runner: Json, ca_file: str | None) -> list[Json]:
    """The variables that every runner pod gets. A change here changes the template's hash, which replaces the pods."""
    scheme = "https" if settings.tls_certificate or ca_file else "http"
    values = {
        "ANARCHY_COMPONENT": "runner",
        "ANARCHY_URL": f"{scheme}://{settings.service_host}:{settings.service_port}",
        "ANARCHY_DOMAIN": settings.domain,
        "ANARCHY_NAMESPACE": settings.namespace,
        "RUNNER_NAME": runner["metadata"]["name"],
        **({"TIDEWHEEL_RUNNER_CA": ca_file} if ca_file else {}),
    }
    own_name = {"name": "POD_NAME", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}}}
    return [*({"name": name, "value": value} for name, value in values.items()), own_name]


def _part(parent: Json, key: str, shape: type, path: str) -> Any:
    if (value := parent.get(key)) is None:
        return shape()
    if not isinstance(value, shape):
        raise TidewheelError(f"spec.podTemplate.{path}{key} must be {'a list' if shape is list else 'an object'}.")
    return value


def _objects(parent: Json, key: str, path: str) -> list[Json]:
    items: list[Json] = _part(parent, key, list, path)
    if not all(isinstance(item, dict) for item in items):
        raise TidewheelError(f"Each item of spec.podTemplate.{path}{key} must be an object.")
    return items
