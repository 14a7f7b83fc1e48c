"""What the reconcilers under test have in common."""

from tests.support import eventually
from tests.support.sources import operator_source
from tidewheel.objects.conditions import find_condition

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
    record("reconcile", object=widget.metadata.name)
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


PROMPT_RETRIES = """
from tidewheel.client.errors import Forbidden, RequestError
RequestError.longest_backoff = Forbidden.longest_backoff = 0.2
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


_LISTED = """
import importlib
from dataclasses import dataclass
from typing import Any
import tidewheel as tw

@dataclass
class Status:
    text_length: int | None = None

class Widget(tw.Resource[dict[str, Any], Status], group=GROUP, version="v1"):
    pass

@tw.reconciler(Widget, owns=OWNS)
async def listed(plan, ctx):
    record("reconcile", object=plan.metadata.name)
    if plan.spec.get("paused"):
        raise tw.Paused()
    if plan.spec.get("early"):
        return None
    for child in plan.spec.get("children", ()):
        options = child.pop("options", {})
        method = ctx.ensure if options.pop("ensure", 0) else ctx.require if options.pop("require", 0) else ctx.apply
        if options.pop("typed", False):
            module = importlib.import_module(f"tidewheel.k8s.{child['apiVersion'].replace('/', '.')}")
            await method([getattr(module, child["kind"]).from_body(child)], **options)
            continue
        stored = await method(child.get("yaml", child), **options)
        for each in stored if "yaml" in child else [stored]:
            record("stored", **each)
    return Status(text_length=0)
"""


def listing(*owns, remote=(), options="", more=""):
    """An operator that applies the children that are listed in each Widget's spec."""
    kinds = f"{list(owns)} + [tw.Watch(kind, cross_namespace=True) for kind in {list(remote)}], {options}"
    return operator_source(_LISTED.replace("OWNS", kinds), more)


def child(kind, name="it", **fields):
    api_version, _, kind = kind.rpartition("/")
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def with_options(body, **options):
    """A child of `listing`, with the keywords that it is applied with."""
    return {**body, "options": options}


def uid_of(body):
    return body["metadata"]["uid"]


def pod_template(container=None, **spec):
    containers = [{"name": "main", "image": "example.com/app:1", **(container or {})}]
    return {"metadata": {"labels": {"app": "it"}}, "spec": {"containers": containers, **spec}}


def workload(kind="Deployment", name="it", template=None, **spec):
    selector = {"matchLabels": {"app": "it"}}
    return child(f"apps/v1/{kind}", name, spec={"selector": selector, "template": template or pod_template(), **spec})


def set_children(widgets, *children, name="w"):
    """Change what is applied, and wait for a reconcile to report on that."""
    if widgets.get(name) is None:
        widgets.create(name, {"children": list(children)})
    else:
        widgets.patch(name, {"spec": {"children": list(children)}})
    return eventually(lambda: conditions(widgets.get(name)))


def edit(kind, name, patch, manager="kubectl-edit", subresource=None):
    """A merge patch under the name of a field manager."""
    return kind.api.patch(kind.path(name, subresource), patch, fieldManager=manager)


def condition_message(widgets, type, name="w"):
    return find_condition(widgets.get(name), type).get("message", "")


def events(builtin, reason):
    return [each["message"] for each in builtin("events").list() if each["reason"] == reason]
