"""The blocking client. It has no logic of its own: each method waits for that of a `Client`."""

import builtins
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from typing import Any, Self, overload

from tidewheel.client.public.blocking import LoopCaller
from tidewheel.client.public.changes import Change
from tidewheel.client.public.client import Client, Token
from tidewheel.client.public.commands import CommandResult, Readable, Writable
from tidewheel.client.public.objects import Method, Patch, Propagation
from tidewheel.objects.codec import Json
from tidewheel.objects.selectors import Fields, Labels
from tidewheel.typed.kinds import KindRef, Object, R


class SyncClient:
    """A client with the arguments and methods of `Client`, and nothing to await.

    Its requests run in a background thread, so any thread may use it, even one that runs an event loop. Ctrl-C cancels
    the call that it interrupts. `with` is optional.
    """

    def __init__(
        self,
        *,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        namespace: str | None = None,
        field_manager: str = "tidewheel-client",
    ) -> None:
        self._client = Client(kubeconfig=kubeconfig, context=context, namespace=namespace, field_manager=field_manager)
        self._caller = LoopCaller()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections, as `Client.close` does."""
        self._caller.run(self._client.close())

    @property
    def namespace(self) -> str | None:
        """The namespace of calls that name none."""
        return self._client.namespace

    @overload
    def get(self, kind: type[R], name: str, *, namespace: str | None = None) -> R: ...
    @overload
    def get(self, kind: str, name: str, *, namespace: str | None = None) -> Json: ...
    def get(self, kind: KindRef, name: str, *, namespace: str | None = None) -> Any:
        """Return an object, as `Client.get` does."""
        return self._caller.run(self._client.get(kind, name, namespace=namespace))

    def exists(self, kind: KindRef, name: str, *, namespace: str | None = None) -> bool:
        """Return whether an object exists, as `Client.exists` does."""
        return self._caller.run(self._client.exists(kind, name, namespace=namespace))

    @overload
    def list(
        self, kind: type[R], *, namespace: str | None = None, labels: Labels = None, fields: Fields = None
    ) -> builtins.list[R]: ...
    @overload
    def list(
        self, kind: str, *, namespace: str | None = None, labels: Labels = None, fields: Fields = None
    ) -> builtins.list[Json]: ...
    def list(self, kind: KindRef, *, namespace: str | None = None, labels: Labels = None, fields: Fields = None) -> Any:
        """Return the objects that fit the selectors, as `Client.list` does."""
        return self._caller.run(self._client.list(kind, namespace=namespace, labels=labels, fields=fields))

    @overload
    def iterate(
        self, kind: type[R], *, namespace: str | None = None, labels: Labels = None, fields: Fields = None
    ) -> Iterator[R]: ...
    @overload
    def iterate(
        self, kind: str, *, namespace: str | None = None, labels: Labels = None, fields: Fields = None
    ) -> Iterator[Json]: ...
    def iterate(
        self, kind: KindRef, *, namespace: str | None = None, labels: Labels = None, fields: Fields = None
    ) -> Iterator[Any]:
        """Yield objects, holding one page at a time, as `Client.iterate` does."""
        return self._caller.iterate(self._client.iterate(kind, namespace=namespace, labels=labels, fields=fields))

    @overload
    def watch(
        self,
        kind: type[R],
        *,
        namespace: str | None = None,
        labels: Labels = None,
        fields: Fields = None,
        timeout: float | None = None,
    ) -> Iterator[Change[R]]: ...
    @overload
    def watch(
        self,
        kind: str,
        *,
        namespace: str | None = None,
        labels: Labels = None,
        fields: Fields = None,
        timeout: float | None = None,
    ) -> Iterator[Change[Json]]: ...
    def watch(
        self,
        kind: KindRef,
        *,
        namespace: str | None = None,
        labels: Labels = None,
        fields: Fields = None,
        timeout: float | None = None,
    ) -> Iterator[Change[Any]]:
        """Yield each object and then each change, as `Client.watch` does."""
        return self._caller.iterate(
            self._client.watch(kind, namespace=namespace, labels=labels, fields=fields, timeout=timeout),
            is_endless=True,
        )

    @overload
    def create(self, obj: R, *, dry_run: bool = False) -> R: ...
    @overload
    def create(self, obj: Mapping[str, Any], *, dry_run: bool = False) -> Json: ...
    def create(self, obj: Object, *, dry_run: bool = False) -> Any:
        """Create an object, as `Client.create` does."""
        return self._caller.run(self._client.create(obj, dry_run=dry_run))

    @overload
    def apply(self, obj: R, *, force: bool = True, dry_run: bool = False) -> R: ...
    @overload
    def apply(self, obj: Mapping[str, Any], *, force: bool = True, dry_run: bool = False) -> Json: ...
    def apply(self, obj: Object, *, force: bool = True, dry_run: bool = False) -> Any:
        """Create or update an object by server-side apply, as `Client.apply` does."""
        return self._caller.run(self._client.apply(obj, force=force, dry_run=dry_run))

    @overload
    def patch(
        self,
        kind: type[R],
        name: str,
        changes: Patch,
        *,
        namespace: str | None = None,
        status: bool = False,
        dry_run: bool = False,
    ) -> R: ...
    @overload
    def patch(
        self,
        kind: str,
        name: str,
        changes: Patch,
        *,
        namespace: str | None = None,
        status: bool = False,
        dry_run: bool = False,
    ) -> Json: ...
    def patch(
        self,
        kind: KindRef,
        name: str,
        changes: Patch,
        *,
        namespace: str | None = None,
        status: bool = False,
        dry_run: bool = False,
    ) -> Any:
        """Change an object, as `Client.patch` does."""
        return self._caller.run(
            self._client.patch(kind, name, changes, namespace=namespace, status=status, dry_run=dry_run)
        )

    def delete(
        self,
        kind: KindRef,
        name: str,
        *,
        namespace: str | None = None,
        uid: str | None = None,
        propagation: Propagation = "Background",
        grace_period: int | None = None,
    ) -> None:
        """Delete an object, as `Client.delete` does."""
        self._caller.run(
            self._client.delete(
                kind, name, namespace=namespace, uid=uid, propagation=propagation, grace_period=grace_period
            )
        )

    def scale(self, kind: KindRef, name: str, replicas: int, *, namespace: str | None = None) -> None:
        """Set an object's number of replicas, as `Client.scale` does."""
        self._caller.run(self._client.scale(kind, name, replicas, namespace=namespace))

    def subresource(
        self,
        kind: KindRef,
        name: str,
        subresource: str,
        method: Method = "GET",
        body: Patch | None = None,
        *,
        namespace: str | None = None,
    ) -> Json:
        """Send a request to a subresource, as `Client.subresource` does."""
        return self._caller.run(self._client.subresource(kind, name, subresource, method, body, namespace=namespace))

    def request(
        self, method: Method, path: str, *, params: Mapping[str, str] | None = None, body: Patch | None = None
    ) -> bytes:
        """Send a request to any path, as `Client.request` does."""
        return self._caller.run(self._client.request(method, path, params=params, body=body))

    def evict(
        self, pod: str, *, namespace: str | None = None, uid: str | None = None, grace_period: int | None = None
    ) -> None:
        """Evict a pod, as `Client.evict` does."""
        self._caller.run(self._client.evict(pod, namespace=namespace, uid=uid, grace_period=grace_period))

    def create_token(
        self,
        service_account: str,
        *,
        namespace: str | None = None,
        audiences: Sequence[str] = (),
        expires_in: timedelta = timedelta(hours=1),
        bound_to: Object | None = None,
    ) -> Token:
        """Return a new token of a service account, as `Client.create_token` does."""
        return self._caller.run(
            self._client.create_token(
                service_account, namespace=namespace, audiences=audiences, expires_in=expires_in, bound_to=bound_to
            )
        )

    def kubeconfig(self, token: str, *, namespace: str) -> str:
        """Return the text of a kubeconfig for this cluster with another token, as `Client.kubeconfig` does."""
        return self._caller.run(self._client.kubeconfig(token, namespace=namespace))

    def logs(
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
        """Return a container's log so far, as `Client.logs` does."""
        return self._caller.run(
            self._client.logs(
                pod,
                namespace=namespace,
                container=container,
                tail=tail,
                since=since,
                timestamps=timestamps,
                previous=previous,
            )
        )

    def follow_logs(
        self,
        pod: str,
        *,
        namespace: str | None = None,
        container: str | None = None,
        tail: int | None = None,
        since: datetime | timedelta | None = None,
        timestamps: bool = False,
        timeout: float | None = None,
    ) -> Iterator[str]:
        """Yield a log's lines until the container ends, as `Client.follow_logs` does."""
        return self._caller.iterate(
            self._client.follow_logs(
                pod,
                namespace=namespace,
                container=container,
                tail=tail,
                since=since,
                timestamps=timestamps,
                timeout=timeout,
            ),
            is_endless=True,
        )

    def exec(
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
        """Run a command in a container, as `Client.exec` does."""
        return self._caller.run(
            self._client.exec(
                pod,
                command,
                namespace=namespace,
                container=container,
                stdin=stdin,
                stdout=stdout,
                check=check,
                timeout=timeout,
            )
        )

    def port_forward(
        self, pod: str, port: int, *, namespace: str | None = None, local_port: int = 0
    ) -> AbstractContextManager[int]:
        """Forward a local port to a pod for the length of a `with` block, as `Client.port_forward` does."""
        return self._caller.enter(self._client.port_forward(pod, port, namespace=namespace, local_port=local_port))


def sync_client_for(client: Client, caller: LoopCaller) -> SyncClient:
    """Return a blocking client whose calls `caller` runs."""
    made = SyncClient.__new__(SyncClient)
    made._client, made._caller = client, caller
    return made
