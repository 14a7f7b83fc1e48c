"""The chart's runner pods on a real kubelet. Each test has several steps, since an installation takes a while."""

import base64
import json
from contextlib import suppress

from tests.e2e.harness.pods import restricted_pod
from tests.e2e.sandboxes import Sandboxes, runner_rights, until
from tests.lifecycle.runner.fake_api import tasks_of
from tests.support import ApiError
from tests.support.kinds import served_kind
from tests.support.lifecycle import name_of
from tidewheel.client.certificates import Authority

CONFINEMENT = [
    {"name": "user", "command": "id -u"},
    {"name": "root", "command": "touch /opt/written", "ignore_errors": True},
    {"name": "mounts", "shell": "ls /var/run/tidewheel; awk '$2 == \"/\" {print $4}' /proc/mounts | cut -d, -f1"},
    {"name": "secrets", "k8s_info": {"kind": "Secret", "namespace": "{{ anarchy_namespace }}"}, "ignore_errors": True},
]

# It shares the pod's processes with the sidecar, since a container's first process cannot be killed from within.
INJECTOR = """
import base64, json, ssl, socket, sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        patch = [
            {"op": "add", "path": "/spec/containers/0", "value": json.loads(sys.argv[1])},
            {"op": "add", "path": "/spec/shareProcessNamespace", "value": True},
        ]
        response = {"uid": review.pop("request")["uid"], "allowed": True, "patchType": "JSONPatch"}
        response["patch"] = base64.b64encode(json.dumps(patch).encode()).decode()
        body = json.dumps(review | {"response": response}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

class Server(ThreadingHTTPServer):
    address_family = socket.AF_INET6 if ":" in sys.argv[2] else socket.AF_INET

server, tls = Server((sys.argv[2], 8443), Handler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("/tls/tls.crt", "/tls/tls.key")
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"""
KILL_RUNNER = """
import os, pathlib
for process in pathlib.Path("/proc").glob("[0-9]*"):
    words, parent = (process / "cmdline").read_text().split("\\0"), (process / "stat").read_text().split()[3]
    if "runner" in words and parent == "0":
        os.kill(int(process.name), 9)
        break
else:
    raise SystemExit("There is no runner in this pod.")
"""


def with_lease(seconds):
    return {"replicas": 1, "env": [{"name": "TIDEWHEEL_RUN_LEASE_SECONDS", "value": str(seconds)}]}


def test_the_charts_runners_serve_a_pool_and_outlast_the_operator(install_chart, api, namespace, kubectl, tidewheel):
    runner = {"maxReplicas": 1, "rights": runner_rights(namespace)}
    # The lease is long, so that the test does not depend on how fast the operator starts.
    release = install_chart({"pools": {"replicas": 1}, "lifecycle": with_lease(600), "runners": {"default": runner}})
    sandboxes = Sandboxes(api, release, namespace)
    check_confinement(release, sandboxes)
    claim_a_warm_subject(release, sandboxes, namespace, tidewheel)

    # The playbook goes on while there is no operator, and its requests wait for the next.
    pod = sandboxes.start_gated("patient")
    scale = ("scale", "--namespace", release.namespace, f"deployment/{release.name}-lifecycle")
    kubectl(*scale, "--replicas=0")
    until(lambda: not sandboxes.pods.list(labelSelector="app.kubernetes.io/name=tidewheel-lifecycle"))
    sandboxes.open_gate("patient")
    until(lambda: "Trying again to update the subject" in sandboxes.log(pod))
    kubectl(*scale, "--replicas=1")
    assert "failures" not in sandboxes.until_provisioned("patient")

    # A pod that is deleted finishes its run within its grace period.
    pod = sandboxes.start_gated("drained")
    sandboxes.pods.delete(name_of(pod))
    until(lambda: "Stopping after the run in hand" in sandboxes.log(pod))
    sandboxes.open_gate("drained")
    assert "failures" not in sandboxes.until_provisioned("drained")
    sandboxes.until_gone(pod)
    assert [sandboxes.effects()[subject, "provision"] for subject in ("patient", "drained")] == [1, 1]


def check_confinement(release, sandboxes):
    release.kind("AnarchyGovernor").create("probe", {"subjectEventHandlers": {"create": {"tasks": CONFINEMENT}}})
    sandboxes.subjects.create("probe", {"governor": "probe"})
    result = until(lambda: sandboxes.runs.list()[0]["status"]["result"])
    assert result["status"] == "successful", result["statusMessage"]
    found = {name: task["result"] for name, task in tasks_of(result).items()}
    assert (found["user"]["stdout"], found["mounts"]["stdout"].split()) == ("65532", ["ca.crt", "ro"])
    assert "Read-only file system" in found["root"]["stderr"]
    assert f"{release.name}-runner-default" in found["secrets"]["msg"]
    assert "forbidden" in found["secrets"]["msg"]


def claim_a_warm_subject(release, sandboxes, team, tidewheel):
    sandboxes.pool(1)
    [warm] = until(lambda: sandboxes.subjects.list(labelSelector=f"{release.lifecycle_domain}/governor=sandbox"))
    subject = name_of(warm)
    sandboxes.until_provisioned(subject)
    assert sandboxes.subjects.get(subject)["status"]["url"] == f"https://anarchy.{release.namespace}.svc:5000"
    release.kind("ResourcePool").patch("sandbox", {"spec": {"minAvailable": 0}})
    where = ("--namespace", team, "--domain", release.pools_domain)
    claimed = tidewheel("claim", "sandbox", *where, "--", "sh", "-c", "echo $CLAIM_ADDRESS")
    assert claimed.stdout == f"{subject}.example.com\n"
    until(lambda: sandboxes.subjects.get(subject) is None)
    assert sandboxes.effects() == {(subject, "provision"): 1, (subject, "destroy"): 1}


def test_runners_behind_a_sidecar_are_killed_and_retired(install_chart, api, images, make_namespace, kubectl, request):
    home, workplace = make_namespace(), make_namespace()
    inject_sidecars(api, images, home, workplace, request)
    runner = {"maxReplicas": 1, "runLimit": 2, "terminationGracePeriodSeconds": 2, "rights": runner_rights(workplace)}
    values = {"pools": {"enabled": False}, "lifecycle": with_lease(16), "runners": {"default": runner}}
    release = install_chart(values, namespace=home)
    sandboxes = Sandboxes(api, release, workplace)

    def kill_runner(pod):
        kubectl("exec", "--namespace", home, name_of(pod), "--container=sidecar", "--", "python", "-c", KILL_RUNNER)

    # The kubelet restarts the container, and the new process gives the run up.
    first = sandboxes.start_gated("killed")
    assert [each["name"] for each in first["spec"]["containers"]] == ["sidecar", "runner"]
    kill_runner(first)
    again = sandboxes.until_at_gate("killed", executions=2)
    restarts = {each["name"]: each["restartCount"] for each in again["status"]["containerStatuses"]}
    assert (name_of(again), restarts) == (name_of(first), {"sidecar": 0, "runner": 1})

    # This is the pod's third attempt, which is one more than its limit.
    sandboxes.open_gate("killed")
    assert sandboxes.until_provisioned("killed")["failures"] == 1
    sandboxes.until_gone(first)

    # A pod whose grace period is too short loses its run, and that is no failure of the handler's.
    second = sandboxes.start_gated("deleted")
    sandboxes.pods.delete(name_of(second))
    assert name_of(sandboxes.until_at_gate("deleted", executions=2)) != name_of(second)
    sandboxes.open_gate("deleted")
    assert "failures" not in sandboxes.until_provisioned("deleted")
    assert sandboxes.effects() == {("killed", "provision"): 2, ("deleted", "provision"): 2}

    # With no image, a runner gets the operator's. With no restarts, its sidecar would keep its pod running.
    runners = release.kind("AnarchyRunner")
    template = runners.get("default")["spec"]["podTemplate"]
    del template["spec"]["containers"][0]["image"]
    template["spec"]["restartPolicy"] = "Never"
    runners.create("once", {"podTemplate": template})
    selector = {"labelSelector": f"{release.lifecycle_domain}/runner=once", "fieldSelector": "status.phase=Running"}
    [outlived] = until(lambda: sandboxes.pods.list(**selector))
    assert [each["image"] for each in outlived["spec"]["containers"]] == [images.base, images.full]
    kill_runner(outlived)
    sandboxes.until_gone(outlived)
    assert runners.get("once")["status"]["backOff"]["message"].endswith("its runner exited with code 137.")
    until(lambda: sandboxes.pods.list(**selector))


def inject_sidecars(api, images, target, namespace, request):
    """Put a sidecar first in each new pod of the namespace `target`, with a webhook that runs in `namespace`."""
    pods, secrets, services = (served_kind(api, "v1", plural, namespace) for plural in ("pods", "secrets", "services"))
    authority = Authority("Injector")
    pair = authority.issue_server([f"injector.{namespace}.svc"])
    secrets.create("injector", stringData={"tls.crt": pair.certificate.decode(), "tls.key": pair.key.decode()})
    [sidecar] = restricted_pod(images.base, "sleep", "infinity")["containers"]
    sidecar |= {"name": "sidecar", "volumeMounts": []}
    command = ("python", "-c", INJECTOR, json.dumps(sidecar), "$(POD_IP)")
    spec = restricted_pod(images.base, *command, volumes={"/tls": {"secret": {"secretName": "injector"}}})
    spec["containers"][0]["env"] = [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}]
    pods.create("injector", spec, labels={"app": "injector"})
    services.create("injector", {"selector": {"app": "injector"}, "ports": [{"port": 443, "targetPort": 8443}]})
    client = {"service": {"namespace": namespace, "name": "injector"}}
    webhook = {
        "name": "sidecar.example.com",
        "clientConfig": client | {"caBundle": base64.b64encode(authority.certificate).decode()},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": target}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    configurations = served_kind(api, "admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations", None)
    configurations.create(target, webhooks=[webhook])
    request.addfinalizer(lambda: configurations.delete(target))

    def is_injecting():
        trial = {"metadata": {"name": "trial"}, "spec": restricted_pod(images.base, "true")}
        with suppress(ApiError):
            return len(api.create(pods.within(target).path(), trial, dryRun="All")["spec"]["containers"]) == 2

    until(is_injecting)
