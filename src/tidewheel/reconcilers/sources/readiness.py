"""Assesses the objects of an operator, with what the rules need besides the object: its CRD or class, and the time."""

from collections.abc import Callable, Iterable

from tidewheel.client.errors import Forbidden
from tidewheel.client.watch import list_objects
from tidewheel.objects.codec import Json
from tidewheel.objects.paths import dig
from tidewheel.objects.resources import BUILTIN_GROUPS, CRDS, STORAGE_CLASSES, ApiResource, Scope
from tidewheel.objects.selectors import name_selector
from tidewheel.readiness import Rules, Verdict, assess
from tidewheel.readiness.verdicts.uptime import UPTIME_KINDS, UptimeRule, configured_uptime
from tidewheel.readiness.verdicts.user_rules import apply_rule
from tidewheel.readiness.verdicts.view import ObjectView
from tidewheel.runtime.engine import Engine

_LOOKUP_TTL = 600.0


class ReadinessChecker:
    """Assesses objects, and reads what their verdicts depend on: a kind's CRD, or a volume claim's StorageClass."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._uptime = UptimeRule(configured_uptime())
        self.lookups: dict[tuple[ApiResource, str], tuple[float, Json | None]] = {}

    async def assess(
        self, resource: ApiResource | None, body: Json, rules: Rules | None, recheck_in: Callable[[float], None]
    ) -> Verdict:
        """Return the verdict on an object. If time alone will change it, call `recheck_in` with the seconds until then.

        The body of a pod or a workload needs its `managedFields`, which show when it last changed.
        """
        crd = None
        if resource is not None and resource.group not in BUILTIN_GROUPS:
            crd = await self._get(CRDS, resource.qualified_name)
        has_status = resource is None or "status" in resource.subresources
        verdict = assess(body, rules=rules, has_status=has_status, crd=crd)
        if verdict.state != "ready" or resource is None or f"{resource.group}/{resource.kind}" not in UPTIME_KINDS:
            return verdict
        view, engine = ObjectView(body), self._engine
        if rules is not None and apply_rule(rules, view, body) is not None:
            return verdict
        self._uptime.now = (engine.clock.now() + engine.discovery.clock_skew).timestamp()
        if (young := self._uptime.check_alone(view)) is None:
            return verdict
        recheck_in(young[1])
        return young[0]

    async def assess_claim(self, body: Json, consumers: Iterable[Json], rules: Rules | None) -> Verdict:
        """Return the verdict on a volume claim, given its class and the objects that might use it."""
        name = dig(body, "spec", "storageClassName")
        storage_class = await self._get(STORAGE_CLASSES, name) if name else None
        return assess(body, rules=rules, storage_class=storage_class, consumers=consumers)

    async def _get(self, resource: ApiResource, name: str) -> Json | None:
        """Return the object, or None if it is absent or forbidden, which gives the stricter verdict."""
        now = self._engine.clock.monotonic()
        if (known := self.lookups.get((resource, name))) is None or now - known[0] > _LOOKUP_TTL:
            try:
                # Every operator may list CRDs, and few may get one.
                found = (await list_objects(self._engine.client, resource, Scope(fields=name_selector(name)))).records
            except Forbidden:
                found = []
            known = self.lookups[resource, name] = (now, found[0].body() if found else None)
        return known[1]
