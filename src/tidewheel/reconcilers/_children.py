"""The children of one parent during one pass: applying them, judging them, and pruning the rest.

A child is the parent's if its controller reference has the parent's UID. An annotation says which reconciler applied
it, with a salted digest of what was applied. Both live on the child, so a restart forgets nothing.
"""

import base64
import hashlib
from array import array
from collections.abc import Callable

from tidewheel.client.errors import Conflict, NotFound
from tidewheel.objects.codec import Json, copy_without_nulls, encode_sorted
from tidewheel.objects.ownership import controller_of, still_applied
from tidewheel.objects.packing import unpacked
from tidewheel.objects.records import Key, Record
from tidewheel.objects.resources import ApiResource
from tidewheel.readiness import Verdict, assess
from tidewheel.reconcilers._declarations import DOMAIN, Spec
from tidewheel.reconcilers._errors import NotOwned
from tidewheel.reconcilers._memory import Memory
from tidewheel.reconcilers._sources import Source
from tidewheel.reconcilers._wiring import Wiring
from tidewheel.runtime.writes import Writer

APPLIED = f"{DOMAIN}/applied"

_APPLIED_BYTES = APPLIED.encode()
_SETTABLE = ("name", "labels", "annotations", "finalizers", "ownerReferences")
_PLAIN = frozenset(["name", "namespace", "labels", "annotations"])
_ATTEMPTS = 6
_MOST_PRUNINGS = 5
_PRUNINGS_REMEMBERED = 256


def field_manager(spec: Spec) -> str:
    return f"tidewheel/{spec.name}"


def state_of(record: Record) -> int:
    return hash((record.uid, record.version))


class Children:
    def __init__(
        self,
        spec: Spec,
        wiring: Wiring,
        writer: Writer,
        parent: Record,
        memory: Memory,
        depend: Callable[[str, str | None, str | None], None],
    ) -> None:
        self._spec = spec
        self._wiring = wiring
        self._writer = writer
        self._parent = parent
        self._depend = depend
        self._parents_memory, last = memory, memory.children
        self._before = dict(zip(last[::2], last[1::2], strict=True)) if last else {}
        self._applied: dict[tuple[str, Key], str] = {}
        self.memory = array("q")
        """For the next pass: pairs of a child's state and what was applied, negative if unready."""
        self.pruned = memory.pruned
        """The children that recent passes pruned, and that none has applied since."""
        self.unready: list[tuple[str, Verdict]] = []

    def place(self, resource: ApiResource, metadata: Json) -> str | None:
        """The namespace of a child with this metadata."""
        own = self._parent.namespace
        namespace: str | None = (metadata.get("namespace") or own) if resource.namespaced else None
        if resource.namespaced and namespace is None:
            raise ValueError(f"The parent has no namespace, so its {resource.kind} needs a metadata.namespace.")
        if own is not None and namespace != own:
            # The server would accept the reference, and the garbage collector would then delete the child.
            raise ValueError(f"A {resource.kind} outside the namespace {own!r} cannot be the child of an object in it.")
        return namespace

    def adopted(self, metadata: Json) -> Json:
        kind, parent = self._wiring.primary.kind, self._parent
        others = [each for each in metadata.get("ownerReferences") or () if each.get("uid") != parent.uid]
        owner = {"apiVersion": kind.api_version, "kind": kind.kind, "name": parent.name, "uid": parent.uid}
        return {**metadata, "ownerReferences": [*others, {**owner, "controller": True, "blockOwnerDeletion": True}]}

    async def confirm_parent(self) -> None:
        """Call before a create. Children go with their parent, and their watch may be the first to tell."""
        memory, resource = self._parents_memory, self._wiring.primary.resource
        if not (lost := memory.lost) or resource is None:
            return
        if (await self._writer.reread(resource, self._parent)).deleting and not self._parent.deleting:
            raise Conflict(f"{resource.kind} {self._parent} is being deleted.", 409, {})
        if memory.lost == lost:
            memory.lost = 0

    async def apply(self, source: Source, body: Json) -> Record:
        resource, metadata = source.resource, body.get("metadata") or {}
        if resource is None:
            raise NotFound(f"The cluster no longer serves {source.name}.", 404, {})
        if not metadata.get("name"):
            raise ValueError(f"A {resource.kind} that is applied needs a metadata.name.")
        key = (self.place(resource, metadata), metadata["name"])
        body = self._as_wished(body)
        digest = hashlib.blake2b(encode_sorted(body), key=self._parent.uid.encode()[:64], digest_size=12).hexdigest()
        if self._applied.setdefault((source.family, key), digest) != digest:
            raise ValueError(f"{resource.kind} {key[1]!r} is applied twice in one pass, and differently.")
        if self.pruned:
            self.pruned = tuple(each for each in self.pruned if each != hash((source.family, key)))
        record, wish = source.peek(key), hash(digest) or 1
        remembered = self._before.get(state_of(record)) if record else None
        if record is None or remembered not in (wish, -wish):
            record = await self._converge(source, resource, key, self._desired(body, key, digest), record)
        elif remembered == wish:
            self.memory.extend((state_of(record), wish))
            return record
        verdict = assess(record.body(), rules=self._spec.rules, has_status="status" in resource.subresources)
        if verdict.state != "ready":
            self.unready.append((f"{resource.kind} {record.name}", verdict))
        self.memory.extend((state_of(record), wish if verdict.state == "ready" else -wish))
        return record

    async def prune(self) -> None:
        for source in self._wiring.owned:
            for key in list(source.wakes.sources(self._parent.key)):
                record = None if (source.family, key) in self._applied else source.peek(key)
                if record and source.resource and not record.deleting and self._was_applied(record):
                    self._check_pruning(source, record)
                    # Between the look and the deletion, someone may have taken it for their own.
                    await self._writer.delete(source.resource, record, exact=True)
                    self.pruned = (*self.pruned[-_PRUNINGS_REMEMBERED:], hash((source.family, key)))

    def note_written(self, record: Record) -> None:
        """The event of a write that this pass made by other means is no news either."""
        self.memory.extend((state_of(record), 0))

    def _check_pruning(self, source: Source, record: Record) -> None:
        if self.pruned.count(hash((source.family, record.key))) >= _MOST_PRUNINGS:
            raise NotOwned(
                f"{source.kind.kind} {record} keeps coming back after it is pruned, so it is left alone. "
                f"If another operator has a reconciler named {self._spec.name!r}, give one of them another name=."
            )

    def _as_wished(self, body: Json) -> Json:
        """A child that was read may be applied again, without what the server and we have added to it."""
        metadata = body["metadata"]
        if "status" not in body and metadata.keys() <= _PLAIN and APPLIED not in (metadata.get("annotations") or ()):
            return body
        metadata = {name: metadata[name] for name in _SETTABLE if metadata.get(name)}
        metadata["annotations"] = {key: text for key, text in metadata.get("annotations", {}).items() if key != APPLIED}
        return {**{key: value for key, value in body.items() if key != "status"}, "metadata": self.adopted(metadata)}

    def _desired(self, body: Json, key: Key, digest: str) -> Json:
        desired: Json = copy_without_nulls(body)
        metadata = self.adopted({name: value for name in _SETTABLE if (value := desired["metadata"].get(name))})
        metadata["annotations"] = {**metadata.get("annotations", {}), APPLIED: f"{self._spec.name}:{digest}"}
        desired["metadata"] = {**metadata, "namespace": key[0]} if key[0] else metadata
        if (desired["apiVersion"], desired["kind"]) == ("v1", "Secret") and "stringData" in desired:
            # The server moves these into `data`, where it would not count them as ours.
            texts = desired.pop("stringData").items()
            desired["data"] = desired.get("data", {}) | {k: base64.b64encode(v.encode()).decode() for k, v in texts}
        return desired

    async def _converge(
        self, source: Source, resource: ApiResource, key: Key, desired: Json, record: Record | None
    ) -> Record:
        attempt = 0
        while True:
            attempt += 1
            guard: Json | None = None
            if record is not None:
                live = unpacked(record).body()
                self._check_ours(source, record, live)
                if record.deleting or self._is_in_step(desired, live):
                    return record
                # A child whose controller reports all the time would never keep its version for a round trip.
                guard = {"uid": record.uid, **({"resourceVersion": record.version} if attempt <= 3 else {})}
            else:
                await self.confirm_parent()
            try:
                return await self._writer.apply(resource, key, desired, guard)
            except Conflict:
                if attempt == _ATTEMPTS:
                    raise
            record = await self._writer.read(resource, key)
            self._parents_memory.lost += record is None

    def _is_in_step(self, desired: Json, live: Json) -> bool:
        mark = desired["metadata"]["annotations"][APPLIED]
        return _mark_on(live) == mark and still_applied(desired, live, field_manager(self._spec))

    def _check_ours(self, source: Source, record: Record, live: Json) -> None:
        owner, applier = controller_of(record), _mark_on(live).partition(":")[0]
        if owner is None:
            whose = "has no owner"
        elif owner.uid != self._parent.uid:
            earlier = (owner.kind, owner.name) == (self._wiring.primary.kind.kind, self._parent.name)
            whose = f"belongs to {'an earlier ' * earlier}{owner.kind} {owner.name}"
        elif applier not in ("", self._spec.name):
            whose = f"was applied by the reconciler {applier!r}"
        else:
            return
        self._depend(source.name, record.namespace, record.name)
        raise NotOwned(f"{source.kind.kind} {record} exists and {whose}, so it is left alone. Delete or rename it.")

    def _was_applied(self, record: Record) -> bool:
        if _APPLIED_BYTES not in record.raw or (owner := controller_of(record)) is None:
            return False
        return owner.uid == self._parent.uid and _mark_on(record.body()).partition(":")[0] == self._spec.name


def _mark_on(body: Json) -> str:
    return str((body["metadata"].get("annotations") or {}).get(APPLIED, ""))
