"""How often verdicts on other people's custom resources are right. Run it with `python -m benchmarks.verdicts`.

It needs no cluster. An object counts as healthy if Argo CD's tests say Healthy, and as unready if they say Progressing
or Degraded. A hash of the API group decides whether a kind may be used for tuning the conventions or is held out.
Changing the conventions because of a held-out object spoils that part: gather new kinds first.
"""

import hashlib
from pathlib import Path

import yaml

from tidewheel.readiness.verdicts import assess


def cases(held_out):
    everything = yaml.safe_load(Path(__file__).with_name("resources.yaml").read_text())
    return [case for case in everything if _is_held_out(case["body"]) == held_out]


def _is_held_out(body):
    return hashlib.sha256(body["apiVersion"].partition("/")[0].encode()).digest()[0] % 3 > 0


def tidewheel(body):
    return assess(body).state == "ready"


def kstatus(body):
    """A restatement of kstatus's rule for kinds that it does not know. It is not kstatus itself."""
    metadata, status = body.get("metadata", {}), body.get("status", {})
    generations = metadata.get("generation"), status.get("observedGeneration")
    if "deletionTimestamp" in metadata or (None not in generations and generations[0] != generations[1]):
        return False
    conditions = {condition["type"]: condition["status"] for condition in status.get("conditions", ())}
    busy = "True" in (conditions.get("Reconciling"), conditions.get("Stalled"))
    return not busy and conditions.get("Ready", "True") == "True"


def score(passes, part):
    """For each row of the table, the objects that pass and the objects that there are."""
    unready = [case["body"] for case in part if case["health"] != "Healthy"]
    rows = {
        "unready passed": unready,
        "unready with a status passed": [body for body in unready if body.get("status")],
        "healthy passed": [case["body"] for case in part if case["health"] == "Healthy"],
    }
    return {row: (sum(map(passes, bodies)), len(bodies)) for row, bodies in rows.items()}
