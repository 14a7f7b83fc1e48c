"""A commune on a real kubelet: its pods start under the restricted level, and its runner executes a playbook."""

from tests.support import Kind, eventually


def test_a_commune_runs_a_playbook_and_goes_after_its_subjects(install_chart, api, namespace, tidewheel):
    off = {"enabled": False}
    release = install_chart({"pools": off, "lifecycle": off, "communes": {"enabled": True, "replicas": 1}})
    communes, governors, subjects = (
        release.kind(f"Anarchy{kind}").within(namespace) for kind in ("Commune", "Governor", "Subject")
    )
    where, domain = ("--namespace", namespace, "--timeout=5m"), release.lifecycle_domain
    communes.create("labs", {})
    tidewheel("wait", f"anarchycommunes.{domain}/labs", *where)

    handler = {"tasks": [{"name": "Who", "command": "id -u"}]}
    governors.create("plain", {"subjectEventHandlers": {"delete": handler}, "actions": {"look": handler}})
    subjects.create("db", {"governor": "plain"})
    assert "Task: Who\n  65532\n" in tidewheel("action", "run", "db", "look", "-f", "--domain", domain, *where).stdout

    communes.delete("labs")
    subjects.delete("db")
    eventually(lambda: communes.get("labs") is None, 300)
    assert subjects.list() == []
    eventually(lambda: Kind(api, "", "v1", "pods", "Pod", namespace).list() == [], 300)
