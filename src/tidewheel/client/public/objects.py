"""The half of `Client` that works on objects of any kind. Each public method needs a counterpart in `sync.py`."""

import builtins
import logging
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing
from typing import Any, Literal, TypeAlias, overload
from urllib.parse import quote

from tidewheel.client.api import APPLY_PATCH, JSON, JSON_PATCH, MERGE_PATCH
from tidewheel.client.errors import Expired, NotFound, is_secrets_path
from tidewheel.client.public.backend import Backend
from tidewheel.client.public.changes import Change, changes
from tidewheel.client.public.waiting import TimeLimit
from tidewheel.client.watch import PAGE_SIZE, list_objects, read_page
from tidewheel.objects.codec import Json, decode_json, encode_json, omit_none, plain_copy
from tidewheel.objects.records import parse_record
from tidewheel.objects.resources import SECRETS, ApiResource, Scope, checked_segment
from tidewheel.objects.selectors import Fields, Labels, field_selector, label_selector
from tidewheel.typed.errors import InvalidObject
from tidewheel.typed.kinds import KindRef, Object, R, body_of, kind_name, kind_of

logger = logging.getLogger("tidewheel.client")

Patch: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]
Propagation: TypeAlias = Literal["Background", "Foreground", "Orphan"]
Method: TypeAlias = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]

_ALL_NAMESPACES = "*"
_TOKEN_PATH = re.compile(r"/api/v1/namespaces/[^/]+/serviceaccounts/[^/]+/token")


class ObjectClient:
    """Reads and writes objects through a `Backend`."""

    _backend: Backend

    @overload
    async def get(self, kind: type[R], name: str, *, namespace: str | None = None) -> R: ...
    @overload
    async def get(self, kind: str, name: str, *, namespace: str | None = None) -> Json: ...
    async def get(self, kind: KindRef, name: str, *, namespace: str | None = None) -> Any:
        """Return an object, or raise `NotFound`."""
        resource = await self._backend.resource(kind)
        try:
            content = await self._send("GET", self._path(resource, namespace, name))
        except NotFound:
            self._backend.note_absent(kind)
            raise
        return self._backend.decode(kind, parse_record(content, resource))

    async def exists(self, kind: KindRef, name: str, *, namespace: str | None = None) -> bool:
        """Return whether an object exists. Raises `NotFound` if the cluster does not serve the kind."""
        await self._backend.resource(kind)
        try:
            await self.get(kind_name(kind), name, namespace=namespace)
        except NotFound:
            return False
        return True

    @overload
    async def list(
        self, kind: type[R], *, namespace: str | None = None, labels: Labels = None, fields: Fields = None
    ) -> builtins.list[R]: ...
    @overload
    async def list(
        self, kind: str, *, namespace: str | None = None, labels: Labels = None, fields: Fields = None
    ) -> builtins.list[Json]: ...
    async def list(
        self, kind: KindRef, *, namespace: str | None = None, labels: Labels = None, fields: Fields = None
    ) -> Any:
        """Return the objects that fit the selectors, as they were at one moment. They are read in pages.

        The namespace `"*"` means all of them. A selector is text, or a dict of the values that an object must have.
        """
        resource = await self._backend.resource(kind)
        with self._backend.requesting():
            listed = await list_objects(self._backend.rest(), resource, self._scope(namespace, labels, fields))
        if not listed.records:
            self._backend.note_absent(kind)
        return [self._backend.decode(kind, record) for record in listed.records]

    @overload
    def iterate(
        self, kind: type[R], *, namespace: str | None = None, labels: Labels = None, fields: Fields = None
    ) -> AsyncIterator[R]: ...
    @overload
    def iterate(
        self, kind: str, *, namespace: str | None = None, labels: Labels = None, fields: Fields = None
    ) -> AsyncIterator[Json]: ...
    async def iterate(
        self, kind: KindRef, *, namespace: str | None = None, labels: Labels = None, fields: Fields = None
    ) -> AsyncIterator[Any]:
        """Yield the objects that `list` would return, holding only one page of 500 at a time.

        If this takes longer than the server keeps its history, which is about five minutes, the remaining pages show a
        later moment. An object that exists throughout still comes exactly once.
        """
        resource, scope = await self._backend.resource(kind), self._scope(namespace, labels, fields)
        token, is_empty = None, True
        while True:
            try:
                with self._backend.requesting():
                    page = await read_page(self._backend.rest(), resource, scope, PAGE_SIZE, token)
            except Expired as error:
                expired, token = token, (error.status.get("metadata") or {}).get("continue")
                if not expired or not token:
                    raise
                continue
            for item in page.items or ():
                is_empty = False
                yield self._backend.decode(kind, parse_record(bytes(item), resource))
            if not (token := page.metadata.token):
                break
        if is_empty:
            self._backend.note_absent(kind)

    @overload
    def watch(
        self,
        kind: type[R],
        *,
        namespace: str | None = None,
        labels: Labels = None,
        fields: Fields = None,
        timeout: float | None = None,
    ) -> AsyncIterator[Change[R]]: ...
    @overload
    def watch(
        self,
        kind: str,
        *,
        namespace: str | None = None,
        labels: Labels = None,
        fields: Fields = None,
        timeout: float | None = None,
    ) -> AsyncIterator[Change[Json]]: ...
    async def watch(
        self,
        kind: KindRef,
        *,
        namespace: str | None = None,
        labels: Labels = None,
        fields: Fields = None,
        timeout: float | None = None,
    ) -> AsyncIterator[Change[Any]]:
        """Yield a `Change` for each object that `list` would return, and then for each change. It never ends by itself.

        It resumes after any outage. If the server no longer has the history, it lists again and yields the differences,
        for which it holds each object's last state. It raises if the first list fails, if the server keeps refusing it,
        and with `TimeoutError` after `timeout` seconds. A state that does not fit its class is left out with a warning.
        """
        limit = TimeLimit(timeout, f"The watch of {kind_name(kind)}")
        async with limit.enforced():
            resource = await self._backend.resource(kind)
        stream = changes(self._backend.rest(), resource, self._scope(namespace, labels, fields))
        async with aclosing(limit.items(stream, self._backend.requesting)) as items:
            async for change in items:
                try:
                    decoded = self._backend.decode(kind, change.object)
                except InvalidObject as error:
                    logger.warning("A watch leaves out %s, since %s does not fit its class.", error.subject, error.path)
                else:
                    yield Change(change.type, decoded, change.listed)

    @overload
    async def create(self, obj: R, *, dry_run: bool = False) -> R: ...
    @overload
    async def create(self, obj: Mapping[str, Any], *, dry_run: bool = False) -> Json: ...
    async def create(self, obj: Object, *, dry_run: bool = False) -> Any:
        """Create an object, and return it as it is stored. Raises `Conflict` if the name is taken.

        With `dry_run`, the server checks the write and stores nothing.
        """
        kind, body = kind_of(obj), plain_copy(body_of(obj))
        resource = await self._backend.resource(kind)
        path = resource.path(self._namespace(resource, (body.get("metadata") or {}).get("namespace")))
        return await self._write(kind, resource, "POST", path, body, JSON, dry_run)

    @overload
    async def apply(self, obj: R, *, force: bool = True, dry_run: bool = False) -> R: ...
    @overload
    async def apply(self, obj: Mapping[str, Any], *, force: bool = True, dry_run: bool = False) -> Json: ...
    async def apply(self, obj: Object, *, force: bool = True, dry_run: bool = False) -> Any:
        """Create or update an object by server-side apply, and return it as it is stored.

        It takes over each field that it sets, or without `force` raises `Conflict` if another manager has set one to
        something else. A field that this field manager applied before, and now leaves out, is removed. The
        object's `resourceVersion` is ignored, so use `patch` for a write that must find it unchanged.
        """
        kind, body = kind_of(obj), plain_copy(body_of(obj))
        metadata = body.get("metadata") or {}
        if not metadata.get("name"):
            raise ValueError("An object that is applied needs a metadata.name.")
        for assigned in ("managedFields", "resourceVersion"):
            metadata.pop(assigned, None)
        resource = await self._backend.resource(kind)
        path = self._path(resource, metadata.get("namespace"), metadata["name"])
        return await self._write(kind, resource, "PATCH", path, body, APPLY_PATCH, dry_run, force)

    @overload
    async def patch(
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
    async def patch(
        self,
        kind: str,
        name: str,
        changes: Patch,
        *,
        namespace: str | None = None,
        status: bool = False,
        dry_run: bool = False,
    ) -> Json: ...
    async def patch(
        self,
        kind: KindRef,
        name: str,
        changes: Patch,
        *,
        namespace: str | None = None,
        status: bool = False,
        dry_run: bool = False,
    ) -> Any:
        """Change an object, or with `status` that subresource, and return the result.

        `changes` is a merge patch or a list of JSON Patch operations, with keys as on the wire. If it sets
        `metadata.resourceVersion`, it raises `Conflict` unless the object still has that version.
        """
        resource, body = await self._backend.resource(kind), plain_copy(changes)
        path = self._path(resource, namespace, name, "status" if status else None)
        return await self._write(kind, resource, "PATCH", path, body, _patch_type(body), dry_run)

    async def delete(
        self,
        kind: KindRef,
        name: str,
        *,
        namespace: str | None = None,
        uid: str | None = None,
        propagation: Propagation = "Background",
        grace_period: int | None = None,
    ) -> None:
        """Delete an object, or raise `NotFound`. This does not wait for finalizers.

        With a `uid`, it raises `Conflict` if the name is now another object's. `propagation` says what becomes of the
        children, and `grace_period` is the seconds that a pod has to stop.
        """
        resource = await self._backend.resource(kind)
        options = delete_options(uid, grace_period) | {"propagationPolicy": propagation}
        reply = await self._send("DELETE", self._path(resource, namespace, name), body=options)
        key = self._namespace(resource, namespace), name
        self._backend.note_deleted(resource, key, parse_record(reply, resource))

    async def scale(self, kind: KindRef, name: str, replicas: int, *, namespace: str | None = None) -> None:
        """Set an object's number of replicas through its `scale` subresource."""
        if type(replicas) is not int:
            raise TypeError(f"replicas must be a whole number, not {replicas!r}.")
        await self.subresource(kind, name, "scale", "PATCH", {"spec": {"replicas": replicas}}, namespace=namespace)

    async def subresource(
        self,
        kind: KindRef,
        name: str,
        subresource: str,
        method: Method = "GET",
        body: Patch | None = None,
        *,
        namespace: str | None = None,
    ) -> Json:
        """Send a request to any subresource of an object, such as a pod's `resize`, and return the reply as a dict.

        The `body` of a `PATCH` is as for `patch`.
        """
        resource = await self._backend.resource(kind)
        params = self._write_params(False) if method in ("POST", "PUT", "PATCH") else None
        path = self._path(resource, namespace, name, subresource)
        try:
            reply: Json = decode_json(await self.request(method, path, params=params, body=body))
        except NotFound as error:
            if subresource in resource.subresources:
                raise
            # The server says that the object is not found, even if it exists.
            text = f"{error} The kind {resource.kind} has no subresource {subresource!r}."
            raise NotFound(text, error.code, error.status) from error
        return reply

    async def request(
        self, method: Method, path: str, *, params: Mapping[str, str] | None = None, body: Patch | None = None
    ) -> bytes:
        """Send a request to any path of the API server, such as `/version`, and return the reply's body.

        The path is sent as it is, so quote any name that you put into it. `body` is sent as JSON.
        """
        if not path.startswith("/") or not path.isascii() or not path.isprintable() or set(path) & set(" ?#"):
            raise ValueError(f"{path!r} is no path such as '/version'. Quote its parts, and give a query as params=.")
        sent, is_secret = plain_copy(body), is_secrets_path(path)
        if is_secret and sent is not None:
            self._note_sent_secret(sent)
        content = await self._send(method, path, params, sent, _patch_type(sent) if method == "PATCH" else JSON)
        if is_secret and isinstance(reply := decode_json(content), dict):
            for secret in reply.get("items") or [reply]:
                self._backend.note_secret(secret)
        elif _TOKEN_PATH.fullmatch(path):
            self._backend.note_secret({"stringData": decode_json(content)["status"]["token"]})
        return content

    async def _write(
        self,
        kind: KindRef,
        resource: ApiResource,
        method: str,
        path: str,
        body: Any,
        content_type: str,
        dry_run: bool,
        force: bool = False,
    ) -> Any:
        if resource == SECRETS:
            self._note_sent_secret(body)
        params = self._write_params(dry_run) | ({"force": "true"} if force else {})
        record = parse_record(await self._send(method, path, params, body, content_type), resource)
        # A review, such as a SubjectAccessReview, is answered and not stored.
        if not dry_run and record.uid:
            self._backend.note_stored(resource, record)
        return self._backend.decode(kind, record)

    async def _send(
        self, method: str, path: str, params: Mapping[str, str] | None = None, body: Any = None, type: str = JSON
    ) -> bytes:
        headers, data = (None, None) if body is None else ({"Content-Type": type}, encode_json(body))
        with self._backend.requesting():
            # A write by name has no precondition, so a second one could change or delete what the first did not.
            return (await self._backend.rest().send(method, path, params, headers, data, once=method != "GET")).content

    def _write_params(self, dry_run: bool) -> dict[str, str]:
        params = {"fieldManager": self._backend.field_manager, "fieldValidation": "Strict"}
        return params | ({"dryRun": "All"} if dry_run else {})

    def _note_sent_secret(self, body: Any) -> None:
        if isinstance(body, builtins.list):
            edits = (each for each in body if str(each.get("path")).startswith(("/data", "/stringData")))
            body = {"data": [each.get("value") for each in edits]}
        self._backend.note_secret(body)

    def _path(self, resource: ApiResource, namespace: str | None, name: str, subresource: str | None = None) -> str:
        path = resource.path(self._namespace(resource, namespace), checked_segment("name", name))
        return path if subresource is None else f"{path}/{quote(checked_segment('subresource', subresource), safe='')}"

    def _namespace(self, resource: ApiResource, given: str | None) -> str | None:
        if not resource.namespaced:
            return None
        if (namespace := given or self._backend.default_namespace()) in (None, _ALL_NAMESPACES):
            raise ValueError(f"A {resource.kind} is namespaced. Name its namespace.")
        return checked_segment("namespace", namespace)

    def _scope(self, namespace: str | None, labels: Labels, fields: Fields) -> Scope:
        namespace = namespace or self._backend.default_namespace()
        where = None if namespace in (None, _ALL_NAMESPACES) else checked_segment("namespace", namespace)
        return Scope(where, label_selector(labels), field_selector(fields))


def delete_options(uid: str | None, grace_period: int | None) -> Json:
    """Return the options that deleting and evicting have in common."""
    return omit_none({"preconditions": None if uid is None else {"uid": uid}, "gracePeriodSeconds": grace_period})


def _patch_type(patch: object) -> str:
    return JSON_PATCH if isinstance(patch, list) else MERGE_PATCH
