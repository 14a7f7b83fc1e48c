"""The runner's side of the lifecycle API: its HTTP client, and the lease that it keeps on a run."""

import http.client
import logging
import math
import ssl
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from tidewheel import TidewheelError
from tidewheel.helpers import Json, backoff, decode_json, dig, encode_json, jittered
from tidewheel.lifecycle.protocol import API_HEADER, GRACE_SECONDS, HEARTBEAT_SECONDS, LEASE_MARGIN, Assignment
from tidewheel.lifecycle.runner._channel import Channel
from tidewheel.lifecycle.runner.settings import RunnerSettings

logger = logging.getLogger("tidewheel.runner")

_KILL_MARGIN = 1 / 12


def retry_pause(failures: int, longest: float = 2) -> float:
    """The seconds to wait before a request to the API is sent again."""
    return jittered(backoff(failures, 0.05, longest))


class Response(NamedTuple):
    """The response to a request, which may be that of a proxy in front of the API, or the reason why none came."""

    status: int
    """0 if no response came."""
    body: bytes = b""
    reason: str = ""
    is_from_api: bool = False

    @property
    def is_decisive(self) -> bool:
        """Whether it accepts or refuses the request, and does not just ask for it to be sent again later."""
        return 0 < self.status < 500 and self.status not in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)

    @property
    def is_success(self) -> bool:
        return self.is_from_api and self.status == HTTPStatus.OK

    def __str__(self) -> str:
        if not self.status:
            return self.reason
        if self.is_from_api:
            return f"{self.status} {self.body.decode(errors='replace').strip()}".strip()
        # A proxy's page is long, and may quote the request with its token.
        return f"{self.status} {self.reason:.80}, without the header {API_HEADER}, so probably from a proxy"


class ApiClient:
    """One kept-open connection to the API, for one thread at a time. It follows no redirect and uses no proxy."""

    def __init__(self, settings: RunnerSettings, tls: ssl.SSLContext | None = None) -> None:
        url = urlsplit(settings.url)
        self._settings = settings
        self._tls = tls or (_tls(settings) if url.scheme == "https" else None)
        self._prefix = url.path
        self._expects_mark = False
        """Whether the last answer to a request for work had the API's header."""
        self._headers = {
            "Authorization": f"Bearer {settings.runner}:{settings.pod}:{settings.token}",
            "Content-Type": "application/json",
            "Tidewheel-Runner": "1",
        }
        self._connection = (
            http.client.HTTPSConnection(url.netloc, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(url.netloc)
        )

    def clone(self) -> "ApiClient":
        """A second connection, for another thread. It is opened by its first request."""
        other = ApiClient(self._settings, self._tls)
        other._expects_mark = self._expects_mark
        return other

    def request(
        self, method: str, path: str, body: Json | None = None, *, headers: Json, timeout: float | None = None
    ) -> Response:
        connection = self._connection
        connection.timeout = timeout or self._settings.request_timeout
        if reused := connection.sock is not None:
            connection.sock.settimeout(connection.timeout)
        try:
            data = None if body is None else encode_json(body)
            connection.request(method, self._prefix + path, data, {**self._headers, **headers})
            reply = connection.getresponse()
            content = reply.read()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            # The server may have closed an idle connection. Every request here is safe to repeat.
            if reused and not isinstance(error, TimeoutError):
                return self.request(method, path, body, headers=headers, timeout=timeout)
            return Response(0, reason=f"{type(error).__name__}: {error}")
        is_marked = API_HEADER in reply.headers
        if method == "GET" and reply.status == HTTPStatus.OK:
            self._expects_mark = is_marked
        elif not is_marked and reply.status != HTTPStatus.OK:
            # The next connection may reach a replica of the proxy that is in order.
            connection.close()
        return Response(reply.status, content, reply.reason, is_marked or self._has_api_form(reply, content))

    def close(self) -> None:
        self._connection.close()

    def _has_api_form(self, reply: http.client.HTTPResponse, content: bytes) -> bool:
        """Whether a response without the API's header is the API's all the same.

        A proxy may strip the header, and not every server of this API sends it. A success shows in its body. A refusal
        has only its status and type to go by, which count only if the run came without the header too.
        """
        if reply.status == HTTPStatus.OK:
            with suppress(ValueError, RecursionError):
                return dig(decode_json(content), "success") is True
        is_text = reply.getheader("Content-Type", "").startswith("text/plain")
        return not self._expects_mark and reply.status == HTTPStatus.BAD_REQUEST and is_text


def _tls(settings: RunnerSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca)
    except OSError as error:
        message = f"TIDEWHEEL_RUNNER_CA ({settings.ca}) is not a file of PEM certificates: {error}"
        raise TidewheelError(message) from error
    if settings.ca:
        # From 3.13 Python would refuse a CA without a key usage, as `openssl req -x509` makes it. Before 3.13 it would
        # not trust a certificate that is given in place of its CA.
        context.verify_flags = (context.verify_flags & ~ssl.VERIFY_X509_STRICT) | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


class RunLease:
    """Keeps a run assigned to us with heartbeats, and tells the supervisor for how long the handler may go on.

    Time counts from when an acknowledged heartbeat was sent, which is before the server stored it. A handler gets
    SIGTERM when three quarters of the lease have passed since, and is killed before the run can go to anyone else.
    """

    def __init__(self, assignment: Assignment, received: float, api: ApiClient, supervisor: Channel) -> None:
        terms = assignment.terms
        self.acknowledged = 0
        """The number of heartbeats that have got through."""
        self.headers = {"Tidewheel-Attempt": terms.attempt} if terms.attempt else {}
        self.path = f"/run/{quote(assignment.name, safe='')}"
        self._name, self._api, self._supervisor = assignment.name, api, supervisor
        self._seconds = terms.lease_seconds or math.inf
        self._renewed = received - terms.lease_used_seconds
        self._limit = received + (terms.time_limit_seconds or math.inf)
        self._revoked_at = math.inf
        self._released = threading.Event()
        self._lock = threading.Lock()
        self._send_deadlines()
        if terms.lease_seconds:
            threading.Thread(target=self._heartbeat_loop, name="heartbeats", daemon=True).start()

    @property
    def revoked(self) -> bool:
        """Whether the server has said that the run is no longer ours."""
        return self._revoked_at < math.inf

    @property
    def is_held(self) -> bool:
        return not self.revoked and time.monotonic() < self._expiry

    @property
    def is_over_time(self) -> bool:
        return time.monotonic() >= self._limit

    @property
    def stop_at(self) -> float:
        """When the handler gets SIGTERM, on the monotonic clock."""
        return min(self._expiry, self._limit, self._revoked_at)

    def release(self) -> None:
        with self._lock:
            self._released.set()

    @property
    def _expiry(self) -> float:
        return self._renewed + (1 - LEASE_MARGIN) * self._seconds

    def _send_deadlines(self) -> None:
        kill_at = self.stop_at + GRACE_SECONDS
        # The server allows for the whole grace period of a run that it stops.
        if self._revoked_at >= self._expiry:
            kill_at = min(kill_at, self._renewed + (1 - _KILL_MARGIN) * self._seconds)
        if kill_at < math.inf:
            self._supervisor.send({"stop": self.stop_at, "kill": kill_at})

    def _heartbeat_loop(self) -> None:
        """Send each heartbeat from a thread of its own, since the one before it may be slow or on a dead connection."""
        period = min(HEARTBEAT_SECONDS, self._seconds / 8)
        while not self._released.wait(period) and self.is_held:
            threading.Thread(target=self._heartbeat, name="heartbeat", daemon=True).start()

    def _heartbeat(self) -> None:
        sent, api = time.monotonic(), self._api.clone()
        response = api.request("POST", f"{self.path}/heartbeat", headers=self.headers, timeout=self._seconds)
        api.close()
        with self._lock:
            # Once the lease is released, the supervisor's channel may be closed.
            if self._released.is_set():
                return
            if not response.is_from_api or response.status not in (200, 400):
                logger.warning("[%s] A heartbeat was not acknowledged: %s", self._name, response)
            elif response.status == 400:
                self._revoked_at = min(self._revoked_at, time.monotonic())
            elif self.is_held:  # A lease that has run out stays so, since the supervisor has acted on it.
                self.acknowledged += 1
                self._renewed = max(self._renewed, sent)
            self._send_deadlines()
