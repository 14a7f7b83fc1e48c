"""Turns a `ClusterConfig` into credentials, and keeps them current as files rotate and tokens expire.

Credentials that have not changed stay the same object, and so does an endpoint, so connections outlive a new token.
Once there are credentials, a failed renewal keeps them for as long as they may still work.
"""

import asyncio
import base64
import logging
import math
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from tidewheel.client.auth.credentials import ClusterConfig, Credentials, CredentialsError, Endpoint, Pem, read_file
from tidewheel.client.auth.exec_plugin import ExecCredential, run_plugin
from tidewheel.client.auth.tls import build_context
from tidewheel.client.pem import read_together

logger = logging.getLogger(__name__)

_REREAD_INTERVAL = 60.0
_EXPIRY_MARGIN = 10.0
_FIRST_GAP, _LONGEST_GAP = 1.0, 30.0


class RenewingCredentials:
    """The `CredentialSource` for a `ClusterConfig`. After a 401 it calls `reload` to read the configuration again."""

    def __init__(
        self,
        config: ClusterConfig,
        *,
        environ: Mapping[str, str],
        reload: Callable[[], ClusterConfig] | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.config = config
        self._environ = environ
        self._reload = reload
        self._clock = clock
        self._lock = asyncio.Lock()
        self._current: Credentials | None = None
        self._due = -math.inf
        self._rejected = False
        self._endpoint: tuple[object, Endpoint] | None = None
        self._last_warning: str | None = None
        self._token_file_seen: Path | None = None
        self._plugin = _PluginCache(environ, clock)

    def copy(self) -> "RenewingCredentials":
        """Return a source of the same credentials, which another event loop can use."""
        return RenewingCredentials(self.config, environ=self._environ, reload=self._reload, clock=self._clock)

    async def get(self) -> Credentials:
        if self._current is not None and self._clock() < self._due:
            return self._current
        async with self._lock:
            if self._current is not None and self._clock() < self._due:
                return self._current
            return await self._renew()

    def reject(self, credentials: Credentials) -> None:
        # A slow request may bring a 401 for credentials that were replaced long ago.
        if credentials is self._current:
            self._rejected = True
            self._due = -math.inf
            self._plugin.reject()

    async def _renew(self) -> Credentials:
        if self._rejected and self._reload is not None:
            self._rejected = False
            try:
                self.config = self._reload()
            except CredentialsError as error:
                self._warn_once(error)
        config = self.config
        if config.plugin is not None:
            issued = await self._plugin.get(config)
            config = replace(config, token=issued.token, certificate=issued.certificate, key=issued.key)
        elif config.token_file and config.token_file == self._token_file_seen:
            # The token beside it in the kubeconfig is older than the one last read from the file.
            config = replace(config, token=None)
        due = min(self._clock() + _REREAD_INTERVAL, self._plugin.due if config.plugin else math.inf)
        try:
            fresh = Credentials(self._endpoint_for(config), build_headers(config), config.namespace, config.origin)
        except CredentialsError as error:
            if self._current is None:
                self._plugin.reject()
                raise
            # A file may be caught half replaced, or a certificate before its key.
            self._warn_once(error)
            fresh, due = self._current, min(due, self._clock() + 5)
        self._due = due
        if config.token_file and os.access(config.token_file, os.R_OK):
            self._token_file_seen = config.token_file
        if self._current is None or fresh != self._current:
            self._current, self._last_warning = fresh, None
        return self._current

    def _warn_once(self, error: CredentialsError) -> None:
        if str(error) != self._last_warning:
            self._last_warning = str(error)
            logger.warning("Keeping the credentials in use. %s", error)

    def _endpoint_for(self, config: ClusterConfig) -> Endpoint:
        plain = Endpoint(config.server, None, config.server_name, config.proxy, impersonation=config.impersonation)
        if config.server.startswith("http:"):
            return plain
        ca, certificate, key = read_tls_files(config)
        inputs = (plain, config.insecure, ca, certificate, key)
        if self._endpoint is None or self._endpoint[0] != inputs:
            tls = build_context(ca=ca, insecure=config.insecure, certificate=certificate, key=key, origin=config.origin)
            self._endpoint = inputs, replace(plain, tls=tls, ca=ca, insecure=config.insecure)
        return self._endpoint[1]


class _PluginCache:
    """Keeps what an exec plugin returned until it expires or is rejected, and backs off while new runs do not help."""

    def __init__(self, environ: Mapping[str, str], clock: Callable[[], float]) -> None:
        self._environ = environ
        self._clock = clock
        self._backoff = LoginBackoff()
        self._plugin: object = None
        self._issued: ExecCredential | None = None
        self._renew_at = -math.inf
        self._rejected = False
        self._failure: str | None = None

    @property
    def due(self) -> float:
        return max(self._renew_at, self._backoff.next_attempt)

    def reject(self) -> None:
        self._rejected = True
        self._renew_at = -math.inf

    async def get(self, config: ClusterConfig) -> ExecCredential:
        now = self._clock()
        if config.plugin != self._plugin or (now >= self._renew_at and self._backoff.allows(now)):
            await self._run(config)
        issued = self._issued
        expired = issued is not None and issued.expires is not None and issued.expires <= self._clock()
        if issued is None or (self._failure and (self._rejected or expired)):
            raise CredentialsError(self._failure)
        return issued

    async def _run(self, config: ClusterConfig) -> None:
        assert config.plugin is not None
        try:
            issued = await run_plugin(config.plugin, self._environ, config.origin)
        except CredentialsError as error:
            self._plugin, self._failure = config.plugin, str(error)
            self._backoff.record_failure(self._clock())
            return
        now = self._clock()
        expires = math.inf if issued.expires is None else issued.expires
        if self._rejected or expires < now + 1:
            self._backoff.record_failure(now)
        # A plugin with a cache of its own repeats a token to the end of its life, so it is asked early only once.
        self._renew_at = expires - _EXPIRY_MARGIN if expires - now > 2 * _EXPIRY_MARGIN else expires
        self._plugin, self._issued, self._failure, self._rejected = config.plugin, issued, None, False


def read_tls_files(config: ClusterConfig) -> tuple[bytes | None, bytes | None, bytes | None]:
    """Return the CA, the client certificate and its key as they now are."""

    def read(pem: Pem | None, what: str) -> bytes | None:
        return read_file(pem, what, config.origin) if isinstance(pem, Path) else pem

    ca = None if config.insecure else read(config.ca, "certificate authority")
    return ca, *read_together(lambda: (read(config.certificate, "client certificate"), read(config.key, "client key")))


def read_token(config: ClusterConfig) -> str | None:
    """Return the token in the configuration's token file, or else its inline token."""
    if config.token_file is None:
        return config.token.strip() if config.token else None
    try:
        data = read_file(config.token_file, "token", config.origin)
        if token := data.decode("utf-8-sig", "replace").strip():
            return token
        raise CredentialsError(f"The token file {config.token_file} of {config.origin} is empty. Put a token in it.")
    except CredentialsError:
        if config.token:
            return config.token.strip()
        raise


def build_headers(config: ClusterConfig) -> dict[str, str]:
    """Return the `Authorization` header for a token or a password, if there is one."""
    if (token := read_token(config)) is not None:
        if not (token.isascii() and token.isprintable()):
            raise CredentialsError(
                f"The token of {config.origin} holds a line break or is not ASCII. Copy it again, and save it as UTF-8."
            )
        return {"Authorization": _Hidden(f"{config.scheme} {token}".strip())}
    if config.basic:
        return {"Authorization": _Hidden(f"Basic {base64.b64encode(':'.join(config.basic).encode()).decode()}")}
    return {}


class LoginBackoff:
    """Spaces out attempts to log in.

    The gap doubles from 1 s to 30 s, and resets after two minutes without a failure.
    """

    def __init__(self) -> None:
        self._last = -math.inf
        self._gap = 0.0

    @property
    def next_attempt(self) -> float:
        return self._last + self._gap

    def allows(self, now: float) -> bool:
        # A clock that was set back must not lengthen the gap.
        return not self._last <= now < self.next_attempt

    def record_failure(self, now: float) -> None:
        is_first = now - self._last > 4 * _LONGEST_GAP
        self._gap = _FIRST_GAP if is_first else min(2 * self._gap, _LONGEST_GAP)
        self._last = now


class _Hidden(str):
    """A header's value that pytest and error trackers do not show among the variables of a failed request."""

    def __repr__(self) -> str:
        return "<hidden>"
