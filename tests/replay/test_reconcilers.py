from pathlib import Path

from tests.support.crds import loose_crd, manifest
from tidewheel.testing import eventually

STAGE, PRIORITY = "replay.example.com/v1/Stage", "scheduling.k8s.io/v1/PriorityClass"


def change_and_delete(client):
    client.create(manifest(STAGE, "main", play="lear"))
    eventually(lambda: client.exists(PRIORITY, client.namespace))
    client.patch(STAGE, "main", {"spec": {"play": "faust"}})
    eventually(lambda: client.get("v1/ConfigMap", "script")["data"] == {"play": "faust", "keptItsKey": "True"})
    client.delete(STAGE, "main")
    eventually(lambda: not client.exists(STAGE, "main"))
    assert not client.exists(PRIORITY, client.namespace)


def test_an_effect_a_replacement_and_a_remote_child(tw_replay):
    operator = Path(__file__).parent / "operators" / "stages.py"
    tw_replay(change_and_delete, operator, crds=[loose_crd("Stage", "stages")], sample=2)
