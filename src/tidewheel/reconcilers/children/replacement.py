"""Decides whether a child that cannot be changed may be deleted and created again, and how it is deleted."""

import re
from copy import deepcopy

from tidewheel.objects.codec import Json
from tidewheel.objects.paths import dig
from tidewheel.reconcilers.children.rejections import InvalidChild

# The server has no reason code for this, and each kind has its own words.
_IMMUTABLE = re.compile(
    r"immutable|(may |can ?)not (be )?change|updates to .* forbidden|self == oldSelf", re.IGNORECASE
)
_PROPAGATION = {
    # Its pods and claims stay, and the new one takes them over.
    ("apps/v1", "StatefulSet"): "Orphan",
    # The old pods have ended before the new ones start.
    ("batch/v1", "Job"): "Foreground",
}


def is_immutable_change(rejection: InvalidChild) -> bool:
    """Return whether the server has refused to change a field that can never change."""
    return rejection.code == 422 and any(_IMMUTABLE.search(each.message) for each in rejection.causes)


def propagation_for(child: Json) -> str:
    """Return the propagation policy with which a child is deleted in order to replace it."""
    return _PROPAGATION.get((child["apiVersion"], child["kind"]), "Background")


def would_strand_pods(desired: Json, live: Json) -> bool:
    """Return whether a new StatefulSet might not select the old one's pods, whose names it needs."""
    selector = dig(desired, "spec", "selector") or {}
    if propagation_for(desired) != "Orphan" or selector == live["spec"]["selector"]:
        return False
    labels = dig(live, "spec", "template", "metadata", "labels") or {}
    return bool(selector.get("matchExpressions")) or not selector.get("matchLabels", {}).items() <= labels.items()


def for_dry_run(desired: Json, live: Json) -> Json:
    """Return the new child without the addresses and ports that the old one holds, and that its deletion frees."""
    if (desired["apiVersion"], desired["kind"]) != ("v1", "Service"):
        return desired
    new, old = deepcopy(desired), live["spec"]
    spec = new.get("spec", {})
    for name in ("clusterIP", "clusterIPs", "healthCheckNodePort"):
        if name in spec and spec[name] == old.get(name) and spec[name] not in ("None", ["None"]):
            del spec[name]
    held = {port["nodePort"] for port in old.get("ports", ()) if "nodePort" in port}
    for port in spec.get("ports", ()):
        if port.get("nodePort") in held and spec.get("type") in ("NodePort", "LoadBalancer"):
            del port["nodePort"]
    return new
