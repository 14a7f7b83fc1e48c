"""Manifests of pods and workloads that run a shell script, and that the restricted Pod Security level admits."""

ABSENT_IMAGE = "localhost/absent:1"
"""Its registry is on the node's own loopback, so a pull fails at once and sends nothing to another host."""
STAY = "trap 'exit 0' TERM; sleep 3600 & wait"

_RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "runAsUser": 65534,
    "seccompProfile": {"type": "RuntimeDefault"},
}


def container(image, script=STAY, name="main", **fields):
    return {"name": name, "image": image, "command": ["sh", "-c", script], "securityContext": _RESTRICTED, **fields}


def probe(command):
    return {"readinessProbe": {"exec": {"command": [command]}, "periodSeconds": 2, "timeoutSeconds": 10}}


def secret_variable(name, key="key", **more):
    return {"env": [{"name": "VALUE", "valueFrom": {"secretKeyRef": {"name": name, "key": key, **more}}}]}


MOUNT = {"volumeMounts": [{"name": "files", "mountPath": "/files"}]}


def volume(**source):
    return {"volumes": [{"name": "files", **source}]}


def pod(name, *containers, **spec):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": containers, **spec}}


def workload(kind, template, **spec):
    """A Deployment, StatefulSet, DaemonSet or Job of this pod, with the pod's name."""
    labels = {"app": template["metadata"]["name"]}
    metadata = {"labels": labels, "annotations": template["metadata"].get("annotations", {})}
    spec["template"] = {"metadata": metadata, "spec": template["spec"]}
    if kind == "Job":
        spec["template"]["spec"] = {"restartPolicy": "Never", **template["spec"]}
    else:
        spec["selector"] = {"matchLabels": labels}
    api_version = "batch/v1" if kind == "Job" else "apps/v1"
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": labels["app"]}, "spec": spec}


def as_list(*bodies):
    return {"apiVersion": "v1", "kind": "List", "items": bodies}
