"""What the reconcilers under test have in common."""

from tests.support.sources import operator_source

_TYPES = """
from dataclasses import dataclass, field
import tidewheel as tw

@dataclass
class Spec:
    maps: list[str] = field(default_factory=list)
    text: str = ""
    fail: str = ""

@dataclass
class Status:
    text_length: int | None = None

class Widget(tw.Resource[Spec, Status], group=GROUP, version="v1"):
    pass

def config_map(name, text):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"text": text}}
"""

MAPS = """
@tw.reconciler(Widget, owns=["v1/ConfigMap"])
async def maps(widget, ctx):
    record("pass", object=widget.metadata.name)
    for name in widget.spec.maps:
        await ctx.apply(config_map(name, widget.spec.text))
    if widget.spec.fail == "terminal":
        raise tw.TerminalError("This will never work.", reason="Hopeless")
    if widget.spec.fail == "pending":
        raise tw.Pending("Not yet.")
    if widget.spec.fail and not is_open():
        raise ValueError("It broke.")
    return Status(text_length=len(widget.spec.text))
"""


def source(*parts):
    return operator_source(_TYPES, *parts)


def conditions(body):
    """Each condition's status and reason, once they are about the current generation."""
    status = body.get("status", {})
    if status.get("observedGeneration") != body["metadata"]["generation"]:
        return {}
    return {each["type"]: (each["status"], each["reason"]) for each in status["conditions"]}


def ready(kind, name="w"):
    body = kind.get(name)
    return body if conditions(body).get("Ready", ("",))[0] == "True" else None


def message(kind, name="w"):
    return next((each["message"] for each in kind.get(name).get("status", {}).get("conditions", ())), "")


def writes(proxy):
    return proxy.requests(method=["POST", "PUT", "PATCH", "DELETE"])
