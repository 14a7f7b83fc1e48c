"""Read-only views of an object. Nothing is decoded until it is read, and a missing section reads as empty."""

from collections.abc import Iterator, Mapping
from typing import Any

from tidewheel.objects.codec import Json, plain_copy
from tidewheel.objects.records import Record
from tidewheel.objects.shard_labels import body_without_shard_labels, hide_shard_labels

_EMPTY: Mapping[str, Any] = {}


class View(Mapping[str, Any]):
    """A read-only mapping whose content is looked up at each access."""

    __slots__ = ("__weakref__",)

    def _content(self) -> Mapping[str, Any]:
        raise TypeError("A view of nothing cannot be read.")

    def __getitem__(self, key: str) -> Any:
        return self._content()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._content())

    def __len__(self) -> int:
        return len(self._content())

    def __contains__(self, key: object) -> bool:
        return key in self._content()

    def get(self, key: str, default: Any = None) -> Any:
        """Return the value of the key, or `default` if it is missing."""
        return self._content().get(key, default)

    def __repr__(self) -> str:
        return repr(dict(self._content()))


class Section(View):
    """A view of one key of another mapping."""

    __slots__ = ("_key", "_parent")

    def __init__(self, parent: Mapping[str, Any], key: str) -> None:
        self._parent = parent
        self._key = key

    def _content(self) -> Mapping[str, Any]:
        content = self._parent.get(self._key)
        return content if type(content) is dict or isinstance(content, Mapping) else _EMPTY


class Spec(Section):
    """A read-only view of an object's `spec`."""

    __slots__ = ()

    def __init__(self, body: Mapping[str, Any], /) -> None:
        self._parent, self._key = body, "spec"


class Status(Section):
    """A read-only view of an object's `status`."""

    __slots__ = ()

    def __init__(self, body: Mapping[str, Any], /) -> None:
        self._parent, self._key = body, "status"


class Meta(Section):
    """A read-only view of an object's `metadata`."""

    __slots__ = ()

    def __init__(self, body: Mapping[str, Any], /) -> None:
        self._parent, self._key = body, "metadata"

    @property
    def labels(self) -> Mapping[str, str]:
        """The object's labels."""
        return Section(self, "labels")

    @property
    def annotations(self) -> Mapping[str, str]:
        """The object's annotations."""
        return Section(self, "annotations")

    @property
    def uid(self) -> str | None:
        """The object's UID."""
        return self._content().get("uid")

    @property
    def name(self) -> str | None:
        """The object's name."""
        return self._content().get("name")

    @property
    def namespace(self) -> str | None:
        """The object's namespace, or None if it is cluster-scoped."""
        return self._content().get("namespace")

    @property
    def creation_timestamp(self) -> str | None:
        """When the object was created, as RFC 3339 text."""
        return self._content().get("creationTimestamp")

    @property
    def deletion_timestamp(self) -> str | None:
        """When its deletion was requested, as RFC 3339 text, or None."""
        return self._content().get("deletionTimestamp")


class Body(View):
    """A read-only view of a whole object. In a daemon or a timer, it follows the object as it changes."""

    # The source and its decoded form are replaced together, so that a thread which is decoding the old source cannot
    # store its result as the new one's.
    __slots__ = ("_cell",)

    def __init__(self, source: Mapping[str, Any] | Record, /) -> None:
        self._cell: list[Any] = [source, None if type(source) is Record else source]

    def _content(self) -> Mapping[str, Any]:
        cell = self._cell
        if cell[1] is None:
            cell[1] = body_without_shard_labels(cell[0])
        content: Mapping[str, Any] = cell[1]
        return content

    def __reduce__(self) -> tuple[Any, ...]:
        return Body, (self._content(),)

    @property
    def metadata(self) -> Meta:
        """The object's `metadata`. It is also called `meta`."""
        return Meta(self)

    meta = metadata

    @property
    def spec(self) -> Spec:
        """The object's `spec`."""
        return Spec(self)

    @property
    def status(self) -> Status:
        """The object's `status`."""
        return Status(self)


def set_record(body: Body, record: Record) -> None:
    """Move the body, and all views of it, on to a newer version of the object."""
    if body._cell[0] is not record:
        body._cell = [record, None]


def content_of(body: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the mapping behind a `Body`, which is faster to read, or any other mapping as it is."""
    return (body._cell[1] or body._content()) if type(body) is Body else body


def copy_of(body: Mapping[str, Any]) -> Json:
    """Return a deep copy, free of any change that a handler has made to the values it was shown."""
    source = body._cell[0] if type(body) is Body else None
    return body_without_shard_labels(source) if type(source) is Record else hide_shard_labels(plain_copy(body))


def annotations_of(body: Mapping[str, Any]) -> Mapping[str, str]:
    """Return the annotations of a body, an essence or a patch."""
    return (content_of(body).get("metadata") or _EMPTY).get("annotations") or _EMPTY
