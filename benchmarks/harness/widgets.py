"""The custom kind that the operators serve, and what the API server can tell about their work on it."""

import asyncio
import json
import re
from collections import Counter
from contextlib import aclosing

PATH = "/apis/bench.example.com/v1/namespaces/default/widgets"
HANDLED = "kopf.zalando.org/last-handled-configuration"

_SCHEMA = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "widgets.bench.example.com"},
    "spec": {
        "group": "bench.example.com",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets", "singular": "widget"},
        "versions": [
            {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}, "schema": _SCHEMA}
        ],
    },
}
_WRITES = re.compile(r'apiserver_request_total.*,resource="(widgets|events)".*verb="(PATCH|APPLY|PUT|POST)"')


def widget(name):
    """About 2 kB once stored, like a typical custom resource."""
    env = [{"name": f"SETTING_{i}", "value": f"{name}-value-{i}"} for i in range(16)]
    return {
        "apiVersion": "bench.example.com/v1",
        "kind": "Widget",
        "metadata": {"name": name, "labels": {"app": "bench"}},
        "spec": {"size": 3, "image": "registry.example.com/widget:1.2.3", "env": env},
    }


def as_handled(body):
    """Give a widget the mark of having been handled as it is."""
    essence = {"spec": body["spec"], "metadata": {"labels": body["metadata"]["labels"]}}
    body["metadata"]["annotations"] = {HANDLED: json.dumps(essence, separators=(",", ":")) + "\n"}
    return body


async def post(api, body, path=PATH, **params):
    async with api.post(path, json=body, params=params) as response:
        await response.read()


async def define(api):
    await post(api, _CRD, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions")
    await asyncio.sleep(3)


async def create(api, count, make=widget, **params):
    """Create widgets, sixteen at a time."""
    numbers = iter(range(count))

    async def work():
        for number in numbers:
            await post(api, make(f"w-{number}"), **params)

    await asyncio.gather(*(work() for _ in range(16)))


async def writes(api):
    """Write requests so far, by resource, as the API server counts them."""
    counts = Counter()
    async with api.get("/metrics") as response:
        for line in (await response.text()).splitlines():
            if found := _WRITES.match(line):
                counts[found[1]] += int(float(line.rsplit(" ", 1)[1]))
    return counts


def is_handled(body):
    """Whether the result and the mark that the widget was handled are both stored."""
    return HANDLED in body["metadata"].get("annotations", {}) and body.get("status", {}).get("created") == {"size": 3}


def has_finalizer(body):
    return bool(body["metadata"].get("finalizers"))


async def watch(api, test):
    """Yield a widget's name each time that it is seen to pass the test."""
    while True:
        async with api.get(PATH, params={"watch": "1", "resourceVersion": "0"}, raise_for_status=False) as response:
            # The server fills its cache of a kind at the first request for it, and refuses watches until then.
            if response.status == 429:
                await asyncio.sleep(0.1)
                continue
            response.raise_for_status()
            async for line in response.content:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    break
                if test(event["object"]):
                    yield event["object"]["metadata"]["name"]


async def collect(names, count):
    """Read from a `watch` until it has named this many widgets."""
    seen = set()
    while len(seen) < count:
        seen.add(await anext(names))


async def until_all(api, test, count):
    async with aclosing(watch(api, test)) as names:
        await collect(names, count)
