"""The load of the chaos run. Each scenario makes an object, changes it and deletes it, and checks every step."""

import json
import time
from collections import defaultdict

import urllib3

from tests.support import ApiError
from tests.support.pools import conditions

TIMEOUT = 300
"""Seconds after which a step counts as stuck.

Outages may follow each other, and the 60 s that a dead runner keeps its run begin again whenever the shard moves.
"""

OPERATOR = """
import asyncio, os
import tidewheel as tw
import tidewheel.lifecycle
import tidewheel.pools
from tidewheel.lifecycle.runner import handler

W = (GROUP, "v1", "widgets")

@kopf.on.create(*W)
@kopf.on.update(*W)
async def changed(spec, **_):
    await asyncio.sleep(0.05)
    return {"size": spec["size"]}

@kopf.on.delete(*W)
def deleted(name, **_):
    record("cleaned", name=name)

@kopf.daemon(*W)
async def stays(stopped, **_):
    await stopped.wait()

@kopf.timer(*W, interval=1)
async def ticks(**_):
    pass

@tw.reconciler(GROUP + "/v1/Gadget", owns=["v1/ConfigMap"], conditions=True)
async def gadgets(gadget, ctx):
    name = gadget["metadata"]["name"] + "-" + str(gadget["spec"]["size"])
    await ctx.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
    return {"size": gadget["spec"]["size"]}

@gadgets.cleanup
async def forget(gadget, ctx):
    record("cleaned", name=gadget["metadata"]["name"])

@kopf.index(os.environ["OPERATOR_DOMAIN"], "v1", "resourcehandles")
async def bindings(name, uid, spec, annotations, **_):
    if "resourceClaim" in spec:
        serial = annotations.get("tidewheel.dev/serial")
        record("bound", handle=name, uid=uid, serial=serial, claim=spec["resourceClaim"]["name"])

@handler
def step(run):
    record("ran", subject=run.subject_name, step=run.event or run.action, run=run.vars["anarchy_run"]["name"])
    if run.event == "create":
        run.schedule_action("provision")
    elif run.event != "delete":
        run.update_subject(status={run.event or run.action: run.vars["size"]})
"""


def retry(step, *accepted):
    """Repeat a request through outages. The statuses that are `accepted` mean that an earlier try had landed."""
    deadline = time.monotonic() + TIMEOUT
    while True:
        try:
            return step()
        except (ApiError, urllib3.exceptions.HTTPError, json.JSONDecodeError) as error:
            if getattr(error, "status", None) in accepted:
                return None
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)


def until(kind, name, test):
    deadline, body = time.monotonic() + TIMEOUT, None
    while time.monotonic() < deadline:
        # A server that is starting says of every custom object that it is not found, but refuses a list.
        found = retry(lambda: kind.list(fieldSelector=f"metadata.name={name}"))
        body = next(iter(found), None)
        if test(body and {"status": {}, **body}):
            return body
        time.sleep(0.2)
    raise AssertionError(f"{kind.kind} {name} is stuck: {json.dumps(body)}")


def create_update_delete(kind, name, spec_of, shows):
    retry(lambda: kind.create(name, spec_of(1)), 409)
    until(kind, name, lambda body: shows(body, 1))
    retry(lambda: kind.patch(name, {"spec": spec_of(2)}))
    until(kind, name, lambda body: shows(body, 2))
    retry(lambda: kind.list(fieldSelector=f"metadata.name={name}") and kind.delete(name))
    until(kind, name, lambda body: body is None)


class Load:
    def __init__(self, widgets, gadgets, maps, pools, site):
        self.widgets, self.gadgets, self.maps, self.pools, self.site = widgets, gadgets, maps, pools, site
        pools.provider()
        self.pool = pools.pool(4)
        handler = {"function": "step"}
        events = dict.fromkeys(("create", "update", "delete"), handler)
        self.governor = site.governor(events, {"provision": handler})["metadata"]["name"]
        self.scenarios = {each.__name__: each for each in (self.widget, self.gadget, self.claim, self.subject)}

    def widget(self, name):
        create_update_delete(
            self.widgets, name, sized, lambda body, size: body["status"].get("changed") == {"size": size}
        )

    def gadget(self, name):
        def shows(body, size):
            if body["status"].get("size") != size:
                return False
            names = [each["metadata"]["name"] for each in retry(self.maps.list)]
            return [each for each in names if each.rpartition("-")[0] == name] == [f"{name}-{size}"]

        create_update_delete(self.gadgets, name, sized, shows)

    def claim(self, name):
        def shows(body, size):
            is_current = body["status"].get("observedGeneration") == body["metadata"]["generation"]
            if not is_current or conditions(body)["Ready"][0] != "True":
                return False
            thing = until(self.pools.things, body["status"]["resources"][0]["reference"]["name"], bool)
            assert thing["metadata"]["annotations"][self.pools.key("resource-claim-name")] == name
            assert thing["spec"] == {"size": size}
            return True

        provider = {"name": self.pools.name()}
        create_update_delete(
            self.pools.claims, name, lambda size: {"provider": {**provider, "parameterValues": sized(size)}}, shows
        )

    def subject(self, name):
        def shows(body, size):
            return body["status"].get("provision" if size == 1 else "update") == size

        create_update_delete(
            self.site.subjects, name, lambda size: {"governor": self.governor, "vars": sized(size)}, shows
        )

    def leftovers(self):
        pools, site = self.pools, self.site
        kinds = (self.widgets, self.gadgets, pools.claims, pools.pools, pools.handles, pools.things)
        left = [each for kind in (*kinds, site.subjects, site.actions, site.runs) for each in kind.list()]
        left += [each for each in self.maps.list() if each["metadata"]["name"].startswith("gadget")]
        return [(each.get("kind"), each["metadata"]["name"], each["metadata"].get("finalizers")) for each in left]


def sized(size):
    return {"size": size}


def check_records(calls, names):
    """`names` are those of the objects that were made, by kind. Returns how many runs were executed again."""
    cleaned = {call["name"] for call in calls if call.name == "cleaned"}
    assert cleaned == {*names["widget"], *names["gadget"]}
    bindings = {(call["uid"], call["serial"], call["claim"]) for call in calls if call.name == "bound"}
    assert sorted(claim for _, _, claim in bindings) == sorted(names["claim"])
    assert len({uid for uid, _, _ in bindings}) == len(bindings), "A handle was bound twice."
    # Among a thousand names, two are the same by chance in one run of thirty. Their serials still differ.
    serials = [serial for _, serial, _ in bindings if serial is not None]
    assert len(set(serials)) == len(serials) > 0, "The pool used a serial twice."
    runs = defaultdict(list)
    for call in (call for call in calls if call.name == "ran"):
        runs[call["subject"], call["step"]].append(call["run"])
    assert set(runs) == {
        (name, step) for name in names["subject"] for step in ("create", "provision", "update", "delete")
    }
    # A create run that is executed again may schedule its action again, once the first has finished.
    repeated = {subject for (subject, step), names in runs.items() if step == "create" and len(names) > 1}
    doubled = {key for key, names in runs.items() if len(set(names)) > 1}
    assert doubled <= {(subject, "provision") for subject in repeated}, "an event was given two runs"
    return sum(len(names) - len(set(names)) for names in runs.values())
