"""An object that is nested more deeply than Python's stack loses nothing, and holds up no other."""

import re
import sys

from tests.reconcilers.operators import ready, source
from tests.support import eventually, eventually_async
from tests.support.stored import status
from tidewheel.objects.codec import decode_json, encode_json

DEEP = b"[" * 1500 + b"]" * 1500

HANDLERS = """
@kopf.on.create(*W)
def created(**_):
    return "yes"

@kopf.on.update(*W)
def updated(**_):
    record("updated")

@kopf.on.delete(*W)
def deleted(name, **_):
    record("deleted", object=name)

@tw.reconciler(Widget)
async def measures(widget, ctx):
    return Status(text_length=len(widget.spec.text))

@measures.cleanup
async def cleans(widget, ctx):
    record("cleaned", object=widget.metadata.name)
"""


async def test_it_is_reconciled_and_deleted_with_its_values_intact(client, widgets, run_operator):
    async def read():
        return decode_json(await client.request("GET", widgets.path("deep")))

    async def is_reconciled():
        return (await read()).get("status", {}).get("textLength") == 3

    async def is_gone():
        return b'"deep"' not in await client.request("GET", widgets.path())

    body = {"apiVersion": widgets.api_version, "kind": "Widget", "metadata": {"name": "deep"}}
    await client.request("POST", widgets.path(), body=body | {"spec": {"text": "abc", "tree": decode_json(DEEP)}})
    operator = run_operator(source(HANDLERS))
    widgets.create("plain", {"text": "a"})
    eventually(lambda: ready(widgets, "plain") and status(widgets, "plain")["created"])
    await eventually_async(is_reconciled)
    # From Python 3.12, built-in code may recurse more deeply than this, so Kopf's handlers can run too.
    outcome = "Creation is processed" if sys.version_info >= (3, 12) else ".* nested too deeply"
    eventually(lambda: re.search(rf"/deep\] {outcome}", operator.log()))
    assert encode_json((await read())["spec"]["tree"]) == DEEP
    await client.request("DELETE", widgets.path("deep"))
    await eventually_async(is_gone)
    assert sorted(call.name for call in operator.calls()) == ["cleaned", "deleted"]
