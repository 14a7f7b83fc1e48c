"""Operators that run from `tidewheel manifests`, with its permissions, in a namespace of the restricted level."""

import json
import re

from tests.support import eventually

# A new kind can be an owner only once the API server has looked for new kinds, which it does twice a minute.
NEW_OWNER_TIMEOUT = 120
INSPECT = """
import json, os, urllib.request

client = urllib.request.build_opener(urllib.request.ProxyHandler({{}}))
is_read_only = bool(os.statvfs("/").f_flag & os.ST_RDONLY)
print(json.dumps([os.getuid(), is_read_only, [client.open(url).status for url in {urls!r}]]))
"""


def check_pod(installation, *endpoints):
    """It is confined, has never been restarted or refused, and answers at each of its addresses."""
    [pod] = installation.pods.list()
    hosts = [f"[{each['ip']}]" if ":" in each["ip"] else each["ip"] for each in pod["status"]["podIPs"]]
    urls = [f"http://{host}:{endpoint}" for host in hosts for endpoint in ("8080/readyz", "8080/metrics", *endpoints)]
    found = json.loads(installation.python(pod["metadata"]["name"], INSPECT.format(urls=urls)))
    assert found == [65532, True, [200] * len(urls)]
    assert pod["status"]["containerStatuses"][0]["restartCount"] == 0
    refusals = re.findall(
        r".*(?:cannot \w+ resource|can't delete|can't set finalizers|Read-only).*", installation.log()
    )
    assert refusals == []


def check_deletion(kind, name, builtin):
    """The clean-up runs and posts its Event, and the child blocks its owner's deletion."""
    [owner] = builtin("configmaps").get(name)["metadata"]["ownerReferences"]
    assert owner["blockOwnerDeletion"]
    kind.delete(name)
    eventually(lambda: kind.get(name) is None, 60)
    eventually(lambda: builtin("events").list(fieldSelector=f"reason=CleanedUp,involvedObject.uid={owner['uid']}"), 60)


def test_a_reconciler_with_children(installation, images, builtin):
    installation.deploy("workers.py")
    workers, maps = installation.kind("Worker"), builtin("configmaps")
    workers.create("w", {"image": images.small, "greeting": "hello"})

    def is_ready():
        return {each["type"]: each["status"] for each in workers.get("w")["status"]["conditions"]}["Ready"] == "True"

    eventually(is_ready, NEW_OWNER_TIMEOUT)
    assert [pod["status"]["phase"] for pod in builtin("pods").list()] == ["Running"]
    workers.patch("w", {"spec": {"greeting": "again"}})
    eventually(lambda: maps.get("w")["data"] == {"greeting": "again"}, 60)
    maps.delete("w")
    eventually(lambda: maps.get("w"), 60)
    check_deletion(workers, "w", builtin)
    check_pod(installation)


def test_kopf_handlers_that_adopt_a_child(installation, builtin, namespace):
    installation.add_crd("Note")
    installation.grant({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create"]}, namespace)
    installation.deploy("notes.py", "--env=KOPF_RUN_LIVENESS_ENDPOINT=http://0.0.0.0:8081/healthz")
    notes = installation.kind("Note")
    notes.create("n", {})
    eventually(lambda: notes.get("n")["status"]["created"] == "done", NEW_OWNER_TIMEOUT)
    check_deletion(notes, "n", builtin)
    check_pod(installation, "8081/healthz")
