"""Following a container's log.

A kubelet that restarts, or a proxy on the way, can end the reply just as the container's end would. So the end of the
reply counts only if the pod then shows that the container has ended.
"""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from datetime import datetime, timedelta

from tidewheel.client.api import RestClient
from tidewheel.client.errors import NotFound, Unreachable
from tidewheel.objects.backoff import backoff
from tidewheel.objects.codec import Json, decode_json
from tidewheel.objects.times import format_timestamp

# How long a pod's status may take to show that a container has ended.
_STATUS_DELAY = 30.0
_LONGEST_LINE = 16 * 2**20
_COMPARED = 4096
_STATUS_LISTS = ("containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses")


def log_params(
    container: str | None, tail: int | None, since: datetime | timedelta | None, timestamps: bool
) -> dict[str, str]:
    """Return the query of a request for a log."""
    params = {"container": container} if container else {}
    if tail is not None:
        params["tailLines"] = str(tail)
    if isinstance(since, datetime):
        if since.tzinfo is None:
            raise ValueError(f"since={since} has no time zone.")
        params["sinceTime"] = format_timestamp(since)
    elif since is not None:
        params["sinceSeconds"] = str(max(1, math.ceil(since.total_seconds())))
    return params | ({"timestamps": "true"} if timestamps else {})


async def follow(rest: RestClient, pod_path: str, params: Mapping[str, str]) -> AsyncGenerator[list[str], None]:
    """Yield a log's lines in batches, until the container ends. Raises `Unreachable` if the log ends before that."""
    before = decode_json(await rest.request("GET", pod_path))
    unfinished, end = bytearray(), b""
    async with aclosing(rest.download(f"{pod_path}/log", {**params, "follow": "true"})) as chunks:
        async for chunk in chunks:
            end = (end + chunk)[-_COMPARED:]
            unfinished += chunk
            if b"\n" in chunk:
                whole, _, unfinished = unfinished.rpartition(b"\n")
                yield whole.decode(errors="replace").split("\n")
            elif len(unfinished) >= _LONGEST_LINE:
                yield [unfinished.decode(errors="replace")]
                unfinished.clear()
    container = params.get("container") or before["spec"]["containers"][0]["name"]
    # With nothing received, `tail` or `since` may have left out the last line.
    is_filtered = not end and not params.keys().isdisjoint(("tailLines", "sinceTime", "sinceSeconds"))
    if not await _is_whole(rest, pod_path, before, container, None if is_filtered else end):
        name = f"{before['metadata']['namespace']}/{before['metadata']['name']}"
        raise Unreachable(f"The log of the container {container} in the pod {name} was cut before its end.")
    if unfinished:
        yield [unfinished.decode(errors="replace")]


async def _is_whole(rest: RestClient, pod_path: str, before: Json, container: str, end: bytes | None) -> bool:
    """Whether the container has ended and, where that can be checked, `end` is how its log ends."""
    deadline, attempts = time.monotonic() + _STATUS_DELAY, 0
    try:
        # A watch would need a permission of its own.
        while not has_ended(before, now := decode_json(await rest.request("GET", pod_path)), container):
            if time.monotonic() > deadline:
                return False
            attempts += 1
            await asyncio.sleep(backoff(attempts, 0.1, 2.0))
        if end is None or not _log_is_final(before, now, container):
            return True
        # The log may have been cut a moment before the container ended.
        last = await rest.request("GET", f"{pod_path}/log", params={"container": container, "tailLines": "1"})
    except NotFound:
        return True
    return end.endswith(last[-_COMPARED:])


def has_ended(before: Json, now: Json, container: str) -> bool:
    """Whether the run of the container that was the latest in one state of a pod has ended in a later state."""
    status = _status_of(now, container)
    state = status.get("state") or {}
    return (
        now["metadata"]["uid"] != before["metadata"]["uid"]
        or (now.get("status") or {}).get("phase") in ("Succeeded", "Failed")
        or status.get("restartCount", 0) > _status_of(before, container).get("restartCount", 0)
        or "terminated" in state
        or ("waiting" in state and "terminated" in (status.get("lastState") or {}))
    )


def _log_is_final(before: Json, now: Json, container: str) -> bool:
    """Whether the log that was followed is the one that the kubelet will go on serving."""
    status, policy = _status_of(now, container), now["spec"].get("restartPolicy")
    code = ((status.get("state") or {}).get("terminated") or {}).get("exitCode")
    return (
        now["metadata"]["uid"] == before["metadata"]["uid"]
        and "deletionTimestamp" not in now["metadata"]
        and status.get("restartCount", 0) == _status_of(before, container).get("restartCount", 0)
        and code is not None
        and (policy == "Never" or (policy == "OnFailure" and code == 0))
    )


def _status_of(pod: Json, container: str) -> Json:
    listed = (each for key in _STATUS_LISTS for each in (pod.get("status") or {}).get(key) or ())
    return next((each for each in listed if each["name"] == container), {})
