"""What the image holds, how large it is, and the user that it runs as."""

import json

from tests.e2e.harness.pods import output_of, restricted_pod
from tests.support import eventually

MB = 10**6
INSPECT = """
import importlib.util, json, os, pathlib, shutil, subprocess, sys, sysconfig
import tidewheel.lifecycle, tidewheel.pools

packages = pathlib.Path(sysconfig.get_path("purelib"))
collections = packages.glob("ansible_collections/*/*/MANIFEST.json")
print(json.dumps({
    "user": os.getuid(),
    "writable": [path for path in ("/", "/app", sys.prefix, os.path.expanduser("~")) if os.access(path, os.W_OK)],
    "version": subprocess.check_output(["tidewheel", "--version"], text=True),
    "programs": [name for name in ("ansible-playbook", "git", "helm", "ssh") if shutil.which(name)],
    "collections": sorted(".".join(path.parts[-3:-1]) for path in collections),
    "pip": shutil.which("pip"),
    "compiled": [os.path.exists(module.__cached__) for module in (tidewheel, sys.modules["yarl"], json)],
}))
"""


def inspect(pods, image):
    # With no user in the pod, the kubelet checks the image's own.
    return json.loads(output_of(pods, "inspect", restricted_pod(image, "python", "-c", INSPECT, user=None)))


def check_common(found):
    assert (found["user"], found["writable"]) == (65532, ["/tmp"])
    assert "0.1.0" in found["version"]
    # The manual tells users to add their libraries with `pip install`.
    assert found["pip"] == "/opt/tidewheel/bin/pip"
    assert all(found["compiled"])


def test_the_image_without_ansible_and_helm_adds_at_most_100_mb(images, builtin):
    added = images.size(images.small) - images.size(images.base)
    print(f"It adds {added / MB:.0f} MB to its base.")
    assert added <= 100 * MB
    found = inspect(builtin("pods"), images.small)
    check_common(found)
    assert (found["programs"], found["collections"]) == ([], [])


def test_the_default_image_has_what_a_runner_needs(images, builtin):
    print(f"It adds {(images.size(images.full) - images.size(images.base)) / MB:.0f} MB to its base.")
    found = inspect(builtin("pods"), images.full)
    check_common(found)
    assert found["programs"] == ["ansible-playbook", "git", "helm", "ssh"]
    assert found["collections"] == ["community.general", "kubernetes.core"]


def test_a_pod_that_is_deleted_while_it_starts_does_not_wait_for_its_grace_period(images, builtin):
    pods = builtin("pods")
    builtin("configmaps").create("code", data={"slow.py": "import time\nprint('importing')\ntime.sleep(3600)\n"})
    code = {"/code": {"configMap": {"name": "code"}}}
    spec = restricted_pod(images.small, "tidewheel", "run", "-A", "/code/slow.py", volumes=code)
    pods.create("slow", spec | {"terminationGracePeriodSeconds": 3600})
    eventually(lambda: pods.get("slow")["status"]["phase"] == "Running", 300)
    eventually(lambda: "importing" in pods.api.get(pods.path("slow", "log")), 60)
    pods.delete("slow")
    eventually(lambda: pods.get("slow") is None, 120)


def test_the_dockerfile_of_a_new_project_builds_its_operator(images, builtin, tidewheel, tmp_path):
    tidewheel("init", project := tmp_path / "project")
    _, steps = (project / "Dockerfile").read_text().split("\n", 1)
    # The stand-in for python:slim has no pip.
    (project / "Dockerfile").write_text(f"FROM {images.base}\nRUN python -m ensurepip --default-pip\n{steps}")
    spec = restricted_pod(images.build_folder("project", project), "tidewheel", "crds", "sites.py", user=None)
    assert "name: sites.project.example.com" in output_of(builtin("pods"), "crds", spec)
