"""Pods that the restricted Pod Security level admits."""

from tests.support import eventually


def restricted_pod(image, *command, user=65532, volumes=None):
    """The spec of a pod whose root file system is read-only. `volumes` gives a volume's source by its path."""
    volumes = {"/tmp": {"emptyDir": {}}, **(volumes or {})}
    container = {
        "name": "main",
        "image": image,
        "command": list(command),
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": f"volume-{number}", "mountPath": path} for number, path in enumerate(volumes)],
    }
    return {
        "securityContext": {"runAsNonRoot": True, "runAsUser": user, "seccompProfile": {"type": "RuntimeDefault"}},
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
        "volumes": [{"name": f"volume-{number}", **source} for number, source in enumerate(volumes.values())],
    }


def output_of(pods, name, spec):
    """Run a pod to its end, and return its log. The test fails if the pod does."""
    pods.create(name, {**spec, "restartPolicy": "Never"})
    phase = eventually(lambda: {pods.get(name)["status"]["phase"]} & {"Succeeded", "Failed"}, 600)
    log = pods.api.get(pods.path(name, "log"))
    assert phase == {"Succeeded"}, log
    return log
