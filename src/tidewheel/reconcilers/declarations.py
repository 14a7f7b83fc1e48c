"""The decorators `reconciler` and `service`, which check their options and add a declaration to the registry."""

import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypedDict, TypeVar, Unpack, overload

from tidewheel.objects.codec import Json
from tidewheel.objects.selectors import Labels
from tidewheel.objects.signatures import signature_of
from tidewheel.reconcilers.options import DOMAIN, Priority, T, is_async
from tidewheel.reconcilers.specs import ReconcilerSpec, ServiceSpec, Watch
from tidewheel.registry import current_registry
from tidewheel.typed.kinds import KindRef, R, kind_name, parse_kind
from tidewheel.typed.resource import StatusT

if TYPE_CHECKING:
    from tidewheel.readiness import Rules
    from tidewheel.reconcilers.context.context import Context
    from tidewheel.reconcilers.context.service import ServiceContext
    from tidewheel.reconcilers.context.sync import SyncContext

_NAME = re.compile(r"[a-z0-9]([-a-z0-9_.]{0,61}[a-z0-9])?")
_SERVICE_NAME = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
_PORT_NAME = re.compile(r"(?=.{1,15}$)(?=.*[a-z])[a-z0-9]+(-[a-z0-9]+)*")


class Options(TypedDict, total=False):
    """The keyword arguments of `reconciler`."""

    owns: Iterable[KindRef | Watch]
    watches: Iterable[KindRef | Watch]
    uses: Mapping[KindRef, Collection[str]]
    labels: Labels
    fields: str | None
    namespace: str | None
    name: str
    finalizer: str
    while_deleting: bool
    conditions: bool
    rules: "Rules | None"
    priority: Priority
    concurrency: int | None
    timeout: float | None
    shard_key: Callable[[Any], str] | None


class Reconciler(Generic[T]):
    """What `@reconciler` makes of a function. Calling it calls the function."""

    def __init__(self, spec: ReconcilerSpec) -> None:
        self._spec = spec
        self.__doc__ = spec.function.__doc__

    def __call__(self, obj: T, ctx: "Context | SyncContext") -> Any:
        return self._spec.function(obj, ctx)

    def __repr__(self) -> str:
        return f"<Reconciler {self._spec.name!r} of {kind_name(self._spec.primary.kind)}>"

    @overload
    def cleanup(
        self, function: "Callable[[T, Context], Awaitable[None]]"
    ) -> "Callable[[T, Context], Awaitable[None]]": ...
    @overload
    def cleanup(self, function: "Callable[[T, SyncContext], None]") -> "Callable[[T, SyncContext], None]": ...
    def cleanup(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Declare a function that must succeed before an object is deleted. It takes the object and a context.

        A finalizer holds the object until the function returns. Any error is retried, and the function may run more
        than once. Raises `TypeError` if the reconciler has a clean-up already, or has `while_deleting=True`.
        """
        if self._spec.cleanup is not None:
            raise TypeError(f"{self!r} has a clean-up function already.")
        if self._spec.while_deleting:
            raise TypeError(f"{self!r} has while_deleting=True, so its own function cleans up.")
        self._spec.cleanup = _check_signature(function)
        return function


def spec_of(declared: Reconciler[Any]) -> ReconcilerSpec:
    """Return the reconciler's functions and options."""
    return declared._spec


S_contra = TypeVar("S_contra", contravariant=True)


R_co = TypeVar("R_co", covariant=True)
S_co = TypeVar("S_co", covariant=True)


class _TypedKind(Protocol[R_co, S_co]):
    """A `Resource` class, as type checkers see it: `type[R]` could not give them the type of its status too."""

    def from_body(self, body: Mapping[str, Any]) -> R_co: ...
    def _status_type(self) -> type[S_co]: ...


class _Decorator(Protocol[T, S_contra]):
    """What `reconciler()` returns, as type checkers see it: it takes an async function or a plain one."""

    @overload
    def __call__(self, function: "Callable[[T, Context], Awaitable[S_contra | None]]", /) -> Reconciler[T]: ...
    @overload
    def __call__(self, function: "Callable[[T, SyncContext], S_contra | None]", /) -> Reconciler[T]: ...


@overload
def reconciler(kind: _TypedKind[R, StatusT], **options: Unpack[Options]) -> _Decorator[R, StatusT]: ...
@overload
def reconciler(kind: str, **options: Unpack[Options]) -> _Decorator[Json, Mapping[str, Any]]: ...
def reconciler(kind: Any, **options: Unpack[Options]) -> Any:
    """Declare a function that brings the world in line with an object of this kind, and returns the object's status.

    `kind` is a `Resource` class, or a string such as `"apps/v1/Deployment"`, whose objects are dicts. The function
    takes the object and a `Context`, or a `SyncContext` if it is not async. A wrong option raises `TypeError` or
    `ValueError`.

    - `owns`: the kinds of its children. `watches`: other kinds that it reads from the cache, or that wake it.
    - `uses`: other permissions that it needs, for generated RBAC, as in `{"v1/Pod": ["get"]}`.
    - `labels`, `fields`, `namespace`: which objects of its own kind it reconciles.
    - `name`: stored in finalizers and on children. By default the kind of a class of your own, and otherwise the
    function's name, in lower case.
    - `finalizer`: by default `tidewheel.dev/<name>`.
    - `while_deleting`: call it for objects that are being deleted too. It then manages finalizers itself.
    - `conditions`: whether to keep `Ready` and `observedGeneration`. By default true only for a class of your own.
    - `rules`: your own rules for when children are ready.
    - `priority`, `concurrency`, `timeout`: its place in the queue, the most reconciles at once, and the seconds that an
    async one may take.
    - `shard_key`: a function from the object to the name by which it is given to a replica.
    """
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"reconciler() has no option {min(unknown)!r}. It has: {', '.join(Options.__annotations__)}.")

    def decorator(function: Callable[..., Any]) -> Reconciler[Any]:
        declared: Reconciler[Any] = Reconciler(_make_spec(kind, _check_signature(function), options))
        registry = current_registry()
        for other in registry.all(Reconciler):
            _check_compatible(other._spec, declared._spec)
        registry.declarations.append(declared)
        return declared

    return decorator


F = TypeVar("F", bound="Callable[[ServiceContext], Awaitable[None]]")


def service(
    *,
    watches: Iterable[KindRef | Watch] = (),
    uses: Mapping[KindRef, Collection[str]] | None = None,
    name: str | None = None,
    namespace: str | None = None,
    exposes: Mapping[str, Mapping[str, int]] | None = None,
) -> Callable[[F], F]:
    """Declare an async function that runs on every replica, from when its watches are cached until shutdown.

    It takes a `ServiceContext`, and if it raises, the operator stops. `watches`, `uses` and `name` are as for
    `reconciler`. `namespace` is the default for its watches, reads, writes and permissions. `exposes` gives the ports
    that it listens on, for generated Services, as in `{"backups": {"http": 8000}}`. A wrong option raises `TypeError`
    or `ValueError`.
    """
    watched = tuple(replace(watch, namespace=watch.namespace or namespace) for watch in _as_watches(watches))
    exposed = {key: _check_ports(key, ports) for key, ports in (exposes or {}).items()}
    if any(watch.keys for watch in watched):
        raise TypeError("A service has no objects to wake, so its watches cannot have keys=. Use ctx.subscribe.")
    _check_not_owned(watched)
    used = _check_uses(uses or {})

    def decorator(function: F) -> F:
        if not is_async(function):
            raise TypeError(f"{function!r} must be an async function to be a service.")
        own_name = _check_name("service", name or function.__name__.lower().strip("_"))
        current_registry().declarations.append(ServiceSpec(function, own_name, watched, used, namespace, exposed))
        return function

    return decorator


def _check_ports(name: str, ports: Mapping[str, int]) -> dict[str, int]:
    if not _SERVICE_NAME.fullmatch(name):
        raise ValueError(f"A Service cannot be named {name!r}. Give a letter, then small letters, digits and '-'.")
    if not isinstance(ports, Mapping) or not ports:
        raise TypeError(f"exposes= needs the ports of {name!r} by name, as in {{{name!r}: {{'http': 8000}}}}.")
    for port, number in ports.items():
        if not _PORT_NAME.fullmatch(port):
            raise ValueError(f"A port cannot be named {port!r}. Give up to 15 small letters, digits and '-'.")
        if type(number) is not int or not 0 < number < 2**16:
            raise ValueError(f"The port {port!r} of {name!r} must be a number from 1 to 65535, not {number!r}.")
    return dict(ports)


def _check_name(what: str, name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(f"A {what} cannot be named {name!r}. Give name= up to 63 small letters, digits and '-'.")
    return name


def _make_spec(kind: KindRef, function: Callable[..., Any], options: Options) -> ReconcilerSpec:
    parsed, given = parse_kind(kind), dict[str, Any](options)
    default_name = parsed.kind if parsed.is_declared else getattr(function, "__name__", "")
    name = _check_name("reconciler", given.pop("name", None) or default_name.lower().strip("_"))
    spec = ReconcilerSpec(
        function=function,
        name=name,
        primary=Watch(kind, **{option: given.pop(option, None) for option in ("labels", "fields", "namespace")}),
        owns=_as_watches(given.pop("owns", ())),
        watches=_as_watches(given.pop("watches", ())),
        uses=_check_uses(given.pop("uses", {})),
        finalizer=given.pop("finalizer", None) or f"{DOMAIN}/{name}",
        conditions=given.pop("conditions", parsed.is_declared),
        **given,
    )
    if any(watch.keys for watch in spec.owns):
        raise TypeError("A child wakes its owner, so a Watch in owns= cannot have keys=. Put it in watches=.")
    _check_not_owned(spec.watches)
    if spec.concurrency is not None and spec.concurrency < 1:
        raise ValueError(f"concurrency= must be at least 1, not {spec.concurrency}.")
    if spec.timeout is not None and not is_async(function):
        raise TypeError("A thread cannot be interrupted, so only an async reconciler can have a timeout=.")
    return spec


def _check_not_owned(watches: Iterable[Watch]) -> None:
    if any(watch.cross_namespace for watch in watches):
        raise TypeError("cross_namespace= says where children may be, so only a Watch in owns= can have it.")


def _check_uses(uses: Mapping[KindRef, Collection[str]]) -> dict[KindRef, Collection[str]]:
    for kind in uses:
        parse_kind(kind)
    return dict(uses)


def _as_watches(given: Iterable[KindRef | Watch]) -> tuple[Watch, ...]:
    given = [given] if isinstance(given, str | type | Watch) else given
    return tuple(each if isinstance(each, Watch) else Watch(each) for each in given)


def _check_signature(function: Callable[..., Any]) -> Callable[..., Any]:
    try:
        signature_of(function).bind(None, None)
    except TypeError:
        raise TypeError(f"{function!r} must take two arguments: the object and a context.") from None
    return function


def _check_compatible(one: ReconcilerSpec, other: ReconcilerSpec) -> None:
    first, second = parse_kind(one.primary.kind), parse_kind(other.primary.kind)
    if (first.group, first.kind) != (second.group, second.kind):
        return
    if one.name == other.name:
        raise ValueError(f"{second} has two reconcilers named {one.name!r}. Give each a name= of its own.")
    is_narrowed = any(each.primary.labels or each.primary.fields for each in (one, other))
    is_apart = len({one.primary.namespace, other.primary.namespace} - {None}) == 2
    if one.conditions and other.conditions and not (is_narrowed or is_apart):
        raise ValueError(f"Two reconcilers of {second} would fight over `Ready`. Give one of them conditions=False.")
