"""Holds one claim from its creation to its release.

However that ends, short of the process's death, the claim is deleted unless it was to be kept or reused. Its end is
renewed from the start, so after a death it expires.
"""

import asyncio
import math
import os
import time
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Literal, TypeAlias

from tidewheel.claims import changes, status
from tidewheel.claims._secrets import resolve_summary
from tidewheel.claims.access import how_to_get_in, open_environment, prune_kubeconfigs
from tidewheel.claims.connection import ClaimClient, ClusterConnection, is_unserved, not_installed, with_retries
from tidewheel.claims.kubeconfigs import remove_kubeconfig
from tidewheel.claims.options import ClaimOptions
from tidewheel.claims.types import ClaimFailed, Environment
from tidewheel.claims.watch import ClaimWatch, ProgressListener, cancel
from tidewheel.client.errors import Conflict, NotFound, RequestError, Unreachable
from tidewheel.objects.backoff import backoff, jittered
from tidewheel.objects.codec import Json
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.metadata import derived_suffix
from tidewheel.objects.paths import dig
from tidewheel.objects.resources import ApiResource
from tidewheel.objects.times import format_timestamp
from tidewheel.readiness.verdicts.verdict import progressing

Outcome: TypeAlias = Literal["ended", "failed", "left"]
"""How the use of a claim was ended: by success or an interrupt, by a failure, or by leaving it to its user."""

_REQUEST = "tidewheel.dev/request"
"""An annotation that a claim has for as long as its maker may release it. By its random value, the maker knows the
claim if the reply to the create is lost."""

_RELEASE_TIMEOUT = 15.0
_FINALIZER_WAIT = 2.0
_ANSWER_WAIT = 5.0


class ClaimSession:
    """Creates or reuses one claim, waits until it is ready, renews it, and releases or keeps it."""

    def __init__(
        self, cluster: ClusterConnection, claims: ApiResource, options: ClaimOptions, listener: ProgressListener
    ) -> None:
        self._cluster, self._options, self._listener = cluster, options, listener
        self._request = os.urandom(16).hex()
        name = options.name or f"{options.provider[:54].rstrip('-.')}-{derived_suffix(self._request, length=8)}"
        self._client = ClaimClient(cluster, claims, name, cluster.namespace)
        self.watch = ClaimWatch(self._client, listener, options.timeout)
        self._creating: asyncio.Future[Json] | None = None
        self._renewing: asyncio.Task[None] | None = None
        self._pruning: asyncio.Task[None] | None = None
        self._renewed = -math.inf
        self._is_new = True
        """False if the claim was there before, and is being reused."""
        self._may_have_created = False
        """Whether a create may have landed without our hearing of it."""

    async def acquire(self) -> Environment:
        """Create or reuse the claim, and wait until it is ready. Raises `ClaimFailed` or `ClaimTimeout`."""
        options, watch = self._options, self.watch
        async with watch.deadline("ready"):
            while not await self._obtain():
                await cancel(self._renewing)
                await watch.stop()
            if watch.verdict.message:
                self._listener.warn(watch.verdict.message)
            if options.reuse and (names := changes.unmatched_parameters(watch.claim, options)):
                self._listener.warn(f"Someone else has changed {', '.join(names)} of {self._client.name} meanwhile.")
            summary = await resolve_summary(
                self._cluster, watch.claim, options.timeout, self._ask_for_copies, is_new=True
            )
            environment = await open_environment(watch, summary)
        self._pruning = asyncio.create_task(prune_kubeconfigs(self._client))
        return environment

    async def close(self, outcome: Outcome) -> str | None:
        """Release the claim or let it stay. If that is news, return what to tell the user. A failure is a warning."""
        await cancel(self._renewing)
        watch, options = self.watch, self._options
        try:
            if outcome == "left":
                await self._let_go()
                return None
            if options.reuse and options.lifespan and status.is_bound(watch.claim) and watch.lost is None:
                await self._keep(options.lifespan)  # The last renewal may be a third of the lifespan ago.
            is_wanted = outcome == "failed" and status.is_bound(watch.claim)
            is_kept = is_wanted and options.keep_on_failure is not None and await self._keep(options.keep_on_failure)
            if is_kept or (options.reuse and not self._was_refused()):
                if watch.lost is not None:
                    remove_kubeconfig(self._client.uid)
                return self._advice() if watch.claim and watch.lost is None else None
            await watch.stop()
            await self._release()
            return None
        finally:
            await watch.stop()
            if self._pruning is not None:
                await self._pruning

    async def _obtain(self) -> bool:
        """Get the claim and wait until it is ready. Return False if it was an old one, and went first."""
        watch, get = self.watch, self._create_or_reuse if self._options.reuse else self._create_shielded
        watch.start(await with_retries(get, self._options.timeout, watch.note_error), is_written=True)
        self._renewed, self._renewing = time.monotonic(), asyncio.create_task(self._renew_forever())
        try:
            await self._until_usable()
        except ClaimFailed:
            if watch.lost is None:
                raise
            if self._is_new:
                raise ClaimFailed(f"{watch.lost} It had not become ready.", watch.lost.reason) from None
            return False
        return True

    async def _ask_for_copies(self) -> Json:
        await self.watch.update(changes.with_copied_outputs)
        await self.watch.until(status.awake_verdict)
        self.watch.raise_if_failed(f"Cannot claim {self._options.provider}")
        return self.watch.claim

    async def _create_shielded(self) -> Json:
        self._creating = asyncio.ensure_future(self._create_own())
        return await asyncio.shield(self._creating)

    async def _create_own(self) -> Json:
        try:
            return await self._create({_REQUEST: self._request})
        except Conflict:
            if (found := await self._find_own()) is None:
                raise TidewheelError(f"The claim {self._title} exists already.") from None
            return found

    async def _create(self, annotations: Json) -> Json:
        options, client = self._options, self._client
        values = {"parameterValues": options.parameters} if options.parameters else {}
        spec: Json = {"provider": {"name": options.provider, **values}}
        if options.lifespan is not None:
            spec["lifespan"] = {"end": format_timestamp(self._end_in(options.lifespan))}
        try:
            claim = await client.create(annotations, spec)
        except RequestError as error:
            if is_unserved(error) and not self._may_have_created:
                raise not_installed(client.claims) from error
            if isinstance(error, NotFound) and not is_unserved(error):
                raise TidewheelError(f"The namespace {client.namespace} does not exist.") from error
            self._may_have_created |= isinstance(error, Unreachable) or getattr(error, "code", 0) >= 500
            raise
        client.uid, self._is_new = claim["metadata"]["uid"], True
        return claim

    async def _find_own(self) -> Json | None:
        found = await self._client.read()
        if found is None or dig(found, "metadata", "annotations", _REQUEST) != self._request:
            return None
        self._client.uid = found["metadata"]["uid"]
        return found

    async def _create_or_reuse(self) -> Json:
        """Each write fails if another claimant's came after our read, and then the claim is read again."""
        client = self._client
        while True:
            found = await client.find(self._options.timeout)
            try:
                if found is None:
                    return await self._create({})
                if "deletionTimestamp" not in found["metadata"]:
                    self._check_reusable(found)
                    self._is_new = False
                    return await client.replace_spec(changes.reused(found, self._options, self._cluster.now()))
                self.watch.verdict = progressing("Deleting", "An earlier claim of this name is being deleted.")
                self._listener.waiting(client.name, self.watch.verdict)
                await client.until_gone()
            except (Conflict, NotFound) as error:
                if is_unserved(error):
                    raise

    def _check_reusable(self, claim: Json) -> None:
        if (provider := dig(claim, "spec", "provider", "name")) != self._options.provider:
            reason, why = "OtherProvider", f"it is of {provider or 'a list of resources'}, not {self._options.provider}"
        elif dig(claim, "metadata", "annotations", _REQUEST):
            reason, why = "Held", "it is held by another claimant, who will release it"
        elif status.is_ending(claim):
            reason, why = "Detached", "it is detached from its resources"
        else:
            return
        undo = self._options.location.command("release", self._title)
        raise ClaimFailed(f"Cannot reuse the claim {self._title}: {why}. Choose another name, or run: {undo}", reason)

    async def _until_usable(self) -> None:
        options, watch, raw_parameters = self._options, self.watch, dict(self._options.raw_parameters)
        verdict = await watch.until(status.awake_verdict)
        while verdict.state == "failed" and (names := status.wanted_as_text(watch.claim, raw_parameters)):
            await watch.update(partial(changes.with_values, values={name: raw_parameters.pop(name) for name in names}))
            verdict = await watch.until(status.awake_verdict)
        was_slow = time.monotonic() - self._renewed > 1
        if verdict.state == "ready" and (options.keep or options.reuse) and options.lifespan and was_slow:
            # The time that it took to get ready is not to come off its lifespan.
            await watch.update(partial(changes.with_later_end, end=self._end_in(options.lifespan)))
            await watch.until(status.awake_verdict)
        watch.raise_if_failed(f"Cannot claim {options.provider}")

    async def _renew_forever(self) -> None:
        if (lifespan := self._options.lifespan) is None:
            return
        failures = 0
        while True:
            await asyncio.sleep(jittered(backoff(failures, 0.1, min(5, lifespan / 10))) if failures else lifespan / 3)
            if self.watch.lost is not None:
                return
            failures = 0 if await self._renew(self._end_in(lifespan), max(5, lifespan / 6)) else failures + 1
            self.watch.is_renewal_failing = failures > 0

    async def _renew(self, end: datetime, timeout: float) -> bool:
        watch = self.watch
        if changes.lasts_until(watch.claim, end):
            return True  # Someone has extended it.
        try:
            # A request that hangs must leave time for another.
            async with asyncio.timeout(timeout):
                await self._client.patch_spec({"lifespan": {"end": format_timestamp(end)}})
        except TimeoutError:
            watch.note_error(Unreachable("The API server did not answer in time."))
        except RequestError as error:
            if is_unserved(error) or not isinstance(error, NotFound):
                watch.note_error(error)
        else:
            self._renewed, watch.last_error = time.monotonic(), None
            return True
        return False

    async def _keep(self, seconds: float) -> bool:
        """Give the claim so much time, and wait to see what is granted. Return whether it is still there."""
        watch, lifespan = self.watch, self._options.lifespan

        def kept(claim: Json) -> Json:
            is_extended = lifespan is not None and changes.lasts_until(claim, self._end_in(lifespan + 1))
            change = changes.with_later_end if self._options.reuse or is_extended else changes.with_end
            return change(claim, self._end_in(seconds))

        try:
            async with asyncio.timeout(_RELEASE_TIMEOUT):
                await watch.update(kept)
        except (RequestError, TimeoutError) as error:
            self._warn_of("could not be kept for longer", error)
            return False
        with suppress(ClaimFailed, RequestError, TimeoutError):
            async with asyncio.timeout(_ANSWER_WAIT):
                await watch.until(status.answer_verdict)
        if watch.lost is None:
            await self._let_go()
        return watch.lost is None

    async def _let_go(self) -> None:
        """Show that nobody holds the claim any longer, so that it can be reused."""
        if self._options.reuse:
            return
        try:
            async with asyncio.timeout(_RELEASE_TIMEOUT):
                request = partial(self._client.remove_annotation, _REQUEST)
                await with_retries(request, _RELEASE_TIMEOUT, self.watch.note_error)
        except (RequestError, TimeoutError) as error:
            self._warn_of("still counts as held, so it cannot be reused", error)

    def _was_refused(self) -> bool:
        """Whether we made the claim, and it failed before it got anything. It would only be in the next one's way."""
        claim = self.watch.claim
        if not claim or not self._is_new or status.is_bound(claim):
            return False
        return status.ready_verdict(claim, claim["metadata"]["generation"]).state == "failed"

    def _advice(self) -> str:
        claim, location = self.watch.claim, self._options.location
        lines = [f"The claim {self._title} is kept {status.describe_time_left(claim, self._cluster.now())}."]
        if shortfall := status.explain_shortfall(claim):
            lines[0] += f" {shortfall.message}"
        if status.is_bound(claim):
            lines.append(how_to_get_in(self._title, location))
        return "\n".join([*lines, f"To release it: {location.command('release', self._title)}"])

    async def _release(self) -> None:
        remove_kubeconfig(self._client.uid)
        try:
            async with asyncio.timeout(_RELEASE_TIMEOUT + 2 * _FINALIZER_WAIT):
                has_finalizers = await self._delete()
        except (RequestError, TimeoutError) as error:
            outcome = "" if self._options.lifespan is None else ", and is left to expire"
            self._warn_of(f"could not be released{outcome}", error)
        else:
            if has_finalizers:
                await self._client.is_gone_within(_FINALIZER_WAIT)

    async def _delete(self) -> bool:
        client, note_error = self._client, self.watch.note_error
        if self._creating is not None:
            # A delete that overtook the create would find nothing.
            with suppress(TidewheelError):
                await self._creating
        if client.uid is None and self._may_have_created:
            await with_retries(self._find_own, _RELEASE_TIMEOUT, note_error)
        # Another claimant may just have reused it, with parameters that are right.
        version = self.watch.claim["metadata"]["resourceVersion"] if self._options.reuse else None
        return client.uid is not None and await client.delete(_RELEASE_TIMEOUT, note_error, version)

    def _warn_of(self, what: str, error: Exception) -> None:
        self._listener.warn(f"The claim {self._client.name} {what}. {str(error) or 'The API server did not answer.'}")

    def _end_in(self, seconds: float) -> datetime:
        return changes.end_after(self._cluster.now(), seconds)

    @property
    def _title(self) -> str:
        return f"{self._client.namespace}/{self._client.name}"
