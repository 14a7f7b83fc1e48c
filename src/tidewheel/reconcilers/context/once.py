"""`ctx.once`: the record that is written before and after a side effect.

The idempotency key is stored before the effect begins, and the result after it ends. An effect is repeated only if
there is a key and no result, and then with that key.
"""

import hashlib
import uuid
from dataclasses import dataclass
from typing import Any

import msgspec

from tidewheel.client.fence import check_fence
from tidewheel.client.limiter import at_priority
from tidewheel.objects.codec import canonical_json, decode_json, encode_json, plain_copy
from tidewheel.reconcilers.context.parent_secret import EffectRecord, ParentSecret, Stored
from tidewheel.reconcilers.context.reconcile import Reconcile

_MAX_NAMES, _MAX_NAME, _MAX_RESULT = 50, 253, 16 * 1024


@dataclass(slots=True)
class Effect:
    """One call of `ctx.once`. Unless the `record` is done, the caller runs the effect and then `Effects.finish`."""

    name: str
    record: EffectRecord


class Effects:
    """The calls of `ctx.once` in one reconcile."""

    def __init__(self, current: Reconcile) -> None:
        self._current, self._secret = current, ParentSecret(current, "ctx.once")
        self._inputs: dict[str, bytes] = {}
        self._running: set[str] = set()

    async def begin(self, name: str, input: object) -> Effect:
        """Return the finished effect, or else store its key. Call `release` once that has been run, or has failed."""
        current = self._current
        current.raise_miss()
        if not isinstance(name, str) or not 0 < len(name) <= _MAX_NAME:
            raise ValueError(f"The first argument of ctx.once is a name of up to {_MAX_NAME} characters.")
        text = canonical_json(input)
        current.secrets.append({"stringData": decode_json(text)})
        if self._inputs.setdefault(name, text) != text or name in self._running:
            # Only the last input is recorded, so each would undo the other's record in every reconcile.
            raise ValueError(f"ctx.once is called twice as {name!r} in one reconcile. Give each effect its own name.")
        self._running.add(name)
        try:
            with at_priority(current.priority):
                return Effect(name, await self._begin(name, text))
        except BaseException:
            self.release(name)
            raise

    async def finish(self, effect: Effect, result: object) -> None:
        """Record the result. If the write fails, the next call of that name makes it, and does not run the effect."""
        problem = ""
        try:
            if len(encode_json(result := plain_copy(result))) > _MAX_RESULT:
                result, problem = None, f"it is larger than {_MAX_RESULT // 1024} KiB"
        except (TypeError, ValueError, OverflowError, RecursionError):
            result, problem = None, f"JSON cannot hold this {type(result).__name__}"
        effect.record = msgspec.structs.replace(effect.record, done=True, result=result, problem=problem)
        self._secret.unsaved[effect.name] = effect.record
        with at_priority(self._current.priority):
            stored = (await self._save(effect.name)).effects[effect.name]
        if stored.key == effect.record.key:
            effect.record = stored

    def release(self, name: str) -> None:
        """Note that the call has ended."""
        self._running.discard(name)

    def result(self, effect: Effect) -> Any:
        """Return a copy of a finished effect's result."""
        if effect.record.problem:
            raise ValueError(
                f"The effect {effect.name!r} was done, but its result is lost, since {effect.record.problem}. "
                "Return less, and give it another name or input to run it again."
            )
        self._current.secrets.append({"stringData": effect.record.result})
        return plain_copy(effect.record.result)

    async def _begin(self, name: str, text: bytes) -> EffectRecord:
        current = self._current

        def recorded(stored: Stored) -> EffectRecord | None:
            found = stored.effects.get(name)
            return found if found and found.input == _digest(stored, text) else None

        def add_key(stored: Stored) -> None:
            if name not in stored.effects and len(stored.effects) >= _MAX_NAMES and not current.record.deleting:
                raise ValueError(f"An object has at most {_MAX_NAMES} names for ctx.once. Put what varies in input=.")
            if recorded(stored) is None:
                # Nothing is stored during a deletion, so that key must follow from the parent alone.
                lasting = uuid.uuid5(uuid.NAMESPACE_OID, current.parent.digest([current.spec.name, name]))
                key = lasting if current.record.deleting else uuid.uuid4()
                stored.effects[name] = EffectRecord(_digest(stored, text), str(key))

        stored = await self._save(name) if name in self._secret.unsaved else self._secret.remembered
        if stored is None or (record := recorded(stored)) is None or not record.done:
            # A cache that is behind would bring back an earlier input, and with it an effect that has been done.
            record = (await self._secret.update(add_key, if_current=True)).effects[name]
            check_fence()
        return record

    async def _save(self, name: str) -> Stored:
        finished = self._secret.unsaved[name]

        def add_result(stored: Stored) -> None:
            # Another replica may have finished it first, or gone on to another input.
            if (found := stored.effects.get(name)) is None or (found.key == finished.key and not found.done):
                stored.effects[name] = finished

        stored = await self._secret.update(add_result)
        del self._secret.unsaved[name]
        return stored


def _digest(stored: Stored, text: bytes) -> str:
    return hashlib.blake2b(text, key=stored.salt.encode()[:64], digest_size=16).hexdigest()
