"""An operator for tests of peering, and the entries of peering objects."""

from datetime import UTC, datetime, timedelta

from tests.support.sources import operator_source

_REPLICA = """
@kopf.on.startup()
def tune(settings, **_):
    settings.peering.handover_delay = 0.1

@kopf.on.create(*W)
@kopf.on.update(*W)
@kopf.on.delete(*W)
def change(name, reason, **_):
    record("change", what=f"{reason} {name}")

@kopf.daemon(*W, labels={"busy": "yes"})
async def daemon(stopped, **_):
    record("started")
    await stopped.wait()
    record("stopped", why=str(stopped.reason))
"""


def replica(*parts):
    return operator_source(_REPLICA, *parts)


def tuned(*assignments):
    """Source that assigns settings, such as `peering.lifetime = 2`, after those before it have."""
    lines = "".join(f"    settings.{each}\n" for each in assignments)
    return f"@kopf.on.startup()\ndef tune_more(settings, **_):\n{lines}"


def changes(operator):
    return [call["what"] for call in operator.calls("change")]


def entry(priority, lifetime=600, age=0):
    seen = datetime.now(UTC) - timedelta(seconds=age)
    return {"priority": priority, "lifetime": lifetime, "lastseen": seen.isoformat()}


def entries(kind, name="default"):
    return kind.get(name).get("status", {})


def put(kind, name="default", **status):
    kind.patch(name, {"status": status})
