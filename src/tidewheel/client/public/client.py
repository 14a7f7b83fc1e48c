"""The async client. Each of its public methods needs a counterpart in `sync.py`."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import Self

from tidewheel.client.auth.loading import load_credentials
from tidewheel.client.auth.token_kubeconfig import token_kubeconfig
from tidewheel.client.errors import ApiError, EvictionBlocked
from tidewheel.client.public.backend import Backend, StandaloneBackend
from tidewheel.client.public.commands import CommandFailed, CommandResult, Readable, Writable, run_command
from tidewheel.client.public.logs import follow, log_params
from tidewheel.client.public.objects import ObjectClient, delete_options
from tidewheel.client.public.port_forward import forward
from tidewheel.client.public.waiting import TimeLimit
from tidewheel.objects.codec import omit_none
from tidewheel.objects.resources import PODS
from tidewheel.objects.times import parse_timestamp
from tidewheel.typed.kinds import Object, body_of


@dataclass(frozen=True)
class Token:
    """A service account's token, as `Client.create_token` gives it."""

    value: str = field(repr=False)
    """The bearer token."""
    expires: datetime
    """When it expires. The server may grant less time than was asked for."""


class Client(ObjectClient):
    """A client for one cluster, which reads from the API server and not from a cache. An operator's is `ctx.client`.

    At its first use it finds credentials as kubectl does: in the file `kubeconfig`, or else in `KUBECONFIG` or
    `~/.kube/config`, or else in the pod. It raises `CredentialsError` if there are none. `context` is by default the
    current one, and `namespace` that of the context or the pod. `field_manager` names the client in `managedFields`.

    A kind is a `Resource` class, which gives instances, or a string such as `"apps/v1/Deployment"`, which gives dicts.
    A request that fails raises a `RequestError`. A write with a field that the kind does not have is refused, and a
    write whose reply is lost raises `Unreachable` and is not sent again.

    `async with` is optional: the connections are also closed when the client is dropped or `asyncio.run` ends.
    """

    def __init__(
        self,
        *,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        namespace: str | None = None,
        field_manager: str = "tidewheel-client",
    ) -> None:
        login = partial(load_credentials, None if kubeconfig is None else os.fspath(kubeconfig), context)
        self._backend = StandaloneBackend(login, namespace, field_manager)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the connections. A later call opens new ones. On `ctx.client` this does nothing."""
        await self._backend.close()

    @property
    def namespace(self) -> str | None:
        """The namespace of calls that name none. Only `ctx.client` can lack one, as its context can."""
        return self._backend.default_namespace()

    async def evict(
        self, pod: str, *, namespace: str | None = None, uid: str | None = None, grace_period: int | None = None
    ) -> None:
        """Delete a pod as `delete` does, or raise `EvictionBlocked` if a PodDisruptionBudget forbids that."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod},
            "deleteOptions": delete_options(uid, grace_period),
        }
        try:
            await self._send("POST", self._path(PODS, namespace, pod, "eviction"), body=eviction)
        except ApiError as error:
            # An overloaded server answers 429 too.
            causes = (error.status.get("details") or {}).get("causes") or ()
            if budgets := [each.get("message", "") for each in causes if each.get("reason") == "DisruptionBudget"]:
                text = f"The pod {pod} cannot be evicted now. {budgets[0].rstrip('.')}."
                raise EvictionBlocked(text, error.code, error.status) from error
            raise

    async def create_token(
        self,
        service_account: str,
        *,
        namespace: str | None = None,
        audiences: Sequence[str] = (),
        expires_in: timedelta = timedelta(hours=1),
        bound_to: Object | None = None,
    ) -> Token:
        """Return a new token of a service account. It is for the API server, unless `audiences` names others.

        `expires_in` must be at least ten minutes. `bound_to` is a Pod or a Secret whose deletion ends the token early.
        """
        spec: dict[str, object] = {
            "audiences": [audiences] if isinstance(audiences, str) else list(audiences),
            "expirationSeconds": int(expires_in.total_seconds()),
        }
        if bound_to is not None:
            bound = body_of(bound_to)
            identity = omit_none({key: bound["metadata"].get(key) for key in ("name", "uid")})
            spec["boundObjectRef"] = {"apiVersion": bound["apiVersion"], "kind": bound["kind"], **identity}
        body = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec}
        reply = await self.subresource("v1/ServiceAccount", service_account, "token", "POST", body, namespace=namespace)
        return Token(reply["status"]["token"], parse_timestamp(reply["status"]["expirationTimestamp"]))

    async def kubeconfig(self, token: str, *, namespace: str) -> str:
        """Return the text of a kubeconfig for this cluster, with `token` and the default `namespace`.

        It is for a program such as `helm` that is to act with a service account's permissions. It has this client's
        address, authority and proxy URL, with any password in that, and none of its credentials for the cluster.
        """
        return token_kubeconfig((await self._backend.rest().source.get()).endpoint, token, namespace)

    async def logs(
        self,
        pod: str,
        *,
        namespace: str | None = None,
        container: str | None = None,
        tail: int | None = None,
        since: datetime | timedelta | None = None,
        timestamps: bool = False,
        previous: bool = False,
    ) -> str:
        """Return a container's log so far. Name the `container` if the pod has several.

        `tail` is the number of last lines, and `since` a moment or an age. `timestamps` begins each line with its time.
        `previous` gives the log from before the container's last restart. Bytes that are not UTF-8 become U+FFFD.
        """
        params = log_params(container, tail, since, timestamps) | ({"previous": "true"} if previous else {})
        return (await self._send("GET", self._path(PODS, namespace, pod, "log"), params)).decode(errors="replace")

    async def follow_logs(
        self,
        pod: str,
        *,
        namespace: str | None = None,
        container: str | None = None,
        tail: int | None = None,
        since: datetime | timedelta | None = None,
        timestamps: bool = False,
        timeout: float | None = None,
    ) -> AsyncIterator[str]:
        """Yield the lines of a container's log, without their line feeds, until the container ends.

        The options are as for `logs`. It raises `Unreachable` if the log is cut before the container's end, which it
        reads the pod to tell, and `TimeoutError` after `timeout` seconds. A line of over 16 MiB comes in pieces.
        """
        path, params = self._path(PODS, namespace, pod), log_params(container, tail, since, timestamps)
        limit, stream = TimeLimit(timeout, f"Following the log of {pod}"), follow(self._backend.rest(), path, params)
        async with aclosing(limit.items(stream, self._backend.requesting)) as batches:
            async for lines in batches:
                for line in lines:
                    yield line

    async def exec(
        self,
        pod: str,
        command: Sequence[str],
        *,
        namespace: str | None = None,
        container: str | None = None,
        stdin: bytes | str | Readable | None = None,
        stdout: Writable | None = None,
        check: bool = True,
        timeout: float | None = None,
    ) -> CommandResult:
        """Run a command in a container, with no shell and no terminal, and return its exit code and output.

        `stdin` is its input, as bytes, text or a binary file. `stdout` is a binary file for its standard output.
        Otherwise up to 256 MiB of each output is collected. The arguments show in the cluster's audit log, so pass
        secrets through `stdin`.

        It raises `CommandFailed` if the exit code is not zero, unless `check` is false, and `ApiError` if the command
        could not be run. It raises `Unreachable` if the connection ends before the exit code has come, and
        `TimeoutError` after `timeout` seconds. After either of those the command may still be running.
        """
        path = self._path(PODS, namespace, pod)
        async with TimeLimit(timeout, f"A command in the pod {pod}").enforced():
            with self._backend.requesting():
                rest = self._backend.rest()
                result = await run_command(rest, path, command, container, stdin, stdout, timeout is not None)
        if check and result.exit_code:
            raise CommandFailed(f"{command[0]!r} in the pod {pod} ended with the exit code {result.exit_code}.", result)
        return result

    def port_forward(
        self, pod: str, port: int, *, namespace: str | None = None, local_port: int = 0
    ) -> AbstractAsyncContextManager[int]:
        """Forward a port of 127.0.0.1 to a pod's `port`, for the length of an `async with` block, and give its number.

        It is a free port, unless `local_port` names one. Any program on this machine can connect to it. If a connection
        to the pod fails, the local one is reset and the cause is logged, and later ones are tried anew.
        """

        @asynccontextmanager
        async def forwarding() -> AsyncIterator[int]:
            async with AsyncExitStack() as stack:
                with self._backend.requesting():
                    path = self._path(PODS, namespace, pod)
                    number = await stack.enter_async_context(forward(self._backend.rest(), path, port, local_port))
                yield number

        return forwarding()


def client_for(backend: Backend) -> Client:
    """Return a client that works through this backend."""
    client = Client.__new__(Client)
    client._backend = backend
    return client
