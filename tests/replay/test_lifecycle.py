from pathlib import Path

from tests.support.crds import manifest
from tidewheel.testing import eventually

DOMAIN = "lifecycle.replay.example.com"
GOVERNOR, SUBJECT, ACTION, RUN = (f"{DOMAIN}/v1/Anarchy{kind}" for kind in ("Governor", "Subject", "Action", "Run"))
ENV = {
    "ANARCHY_DOMAIN": DOMAIN,
    "OPERATOR_NAMESPACE": "{namespace}",
    "TIDEWHEEL_LIFECYCLE_LISTEN": "127.0.0.1:0",
    # A run whose runner died with the operator is taken back after this long.
    "TIDEWHEEL_RUN_LEASE_SECONDS": "5",
}
# A run is attempted at least once, and records the attempts that were lost. A slow attempt counts its heartbeats.
ATTEMPTS = ["AnarchyRun.status.failures", "AnarchyRun.status.attempts", "AnarchyRun.status.tidewheel.beat"]


def provision_and_delete(client):
    def is_provisioned():
        status = client.get(SUBJECT, "vm")["status"]
        return status["state"] == "running" and not status["runs"]["active"] and "activeAction" not in status

    events = {"create": {"function": "created"}, "delete": {"function": "deleted"}}
    actions = {"provision": {"function": "provision"}}
    client.create(manifest(GOVERNOR, "machines", subjectEventHandlers=events, actions=actions))
    eventually(lambda: client.get(GOVERNOR, "machines")["status"], 60)
    client.create(manifest(SUBJECT, "vm", governor="machines"))
    eventually(is_provisioned, 60)
    client.delete(SUBJECT, "vm")
    eventually(lambda: not any(client.list(kind) for kind in (SUBJECT, ACTION, RUN)), 60)
    eventually(lambda: not client.get(GOVERNOR, "machines")["metadata"].get("finalizers"), 60)


def test_a_subject_with_an_action(tw_replay):
    handlers = Path(__file__).parent / "operators" / "machines.py"
    tw_replay(provision_and_delete, "tidewheel.lifecycle", handlers, env=ENV, ignore=ATTEMPTS, sample=2, seed=17)
