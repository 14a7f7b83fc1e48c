"""`claim`, as a context manager of both kinds. The HTTP client is imported when a block is entered."""

import logging
import os
from collections.abc import Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any

from tidewheel.claims._environment import Environment
from tidewheel.claims._order import DEFAULT_TIMEOUT, HELD_LIFESPAN, Order, Place, Span, seconds_in
from tidewheel.objects.errors import TidewheelError

if TYPE_CHECKING:
    from tidewheel.claims._keeper import Keeper
    from tidewheel.readiness.verdicts import Verdict

logger = logging.getLogger("tidewheel.claims")


def claim(
    provider: str,
    *,
    parameters: Mapping[str, Any] | None = None,
    lifespan: Span = HELD_LIFESPAN,
    timeout: Span = DEFAULT_TIMEOUT,
    name: str | None = None,
    namespace: str | None = None,
    domain: str | None = None,
    kubeconfig: str | os.PathLike[str] | None = None,
    context: str | None = None,
) -> "Claim":
    """Hold an environment for the length of a `with` or `async with` block.

    Entering waits until it is ready, or raises `ClaimFailed` or `ClaimTimeout` and leaves no claim. Leaving releases
    it, and raises `ClaimLost` if it had expired or been deleted meanwhile.

    Args:
        provider: The name of a ResourceProvider.
        parameters: Values for its parameters.
        lifespan: How long the environment outlives this process if that is killed. It is renewed until then.
        timeout: How long to wait until it is ready.
        name: Of the claim. By default the provider's, with a random ending.
        namespace: Of the claim. By default that of the context.
        domain: The API group of pools. By default `OPERATOR_DOMAIN`, or else the one that the cluster has.
    """
    path = None if kubeconfig is None else os.fspath(kubeconfig)
    return Claim(
        Order(
            provider=provider,
            place=Place(namespace=namespace, domain=domain, kubeconfig=path, context=context),
            parameters={} if parameters is None else _plain(parameters),
            lifespan=seconds_in(lifespan),
            timeout=seconds_in(timeout),
            name=name,
        )
    )


def _plain(parameters: Mapping[str, Any]) -> Any:
    from tidewheel.objects.codec import plain_copy

    if not isinstance(parameters, Mapping):
        raise TidewheelError(f"The parameters must be a mapping, not a {type(parameters).__name__}.")
    try:
        return plain_copy(dict(parameters))
    except (TypeError, ValueError) as error:
        raise TidewheelError(f"The parameters are not JSON: {error}.") from None


class _Log:
    def waiting(self, name: str, verdict: "Verdict") -> None:
        logger.info("Waiting for the claim %s. %s: %s", name, verdict.reason, verdict.message)

    def warn(self, text: str) -> None:
        logger.warning("%s", text)

    renamed = warn


class Claim:
    """What `claim` returns. Each block that it is used for, one after the other, gets a new environment."""

    def __init__(self, order: Order) -> None:
        self._order = order
        self._keeper: Keeper | None = None

    def __enter__(self) -> Environment:
        keeper = self._prepare()
        try:
            keeper.start()
            return keeper.granted.result().environment
        except BaseException:
            self._stop().finished.result()
            raise

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        keeper = self._stop()
        keeper.finished.result()
        _tell_of_loss(keeper, error)

    async def __aenter__(self) -> Environment:
        from asyncio import wrap_future

        keeper = self._prepare()
        try:
            keeper.start()
            return (await wrap_future(keeper.granted)).environment
        except BaseException:
            await wrap_future(self._stop().finished)
            raise

    async def __aexit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        from asyncio import wrap_future

        keeper = self._stop()
        await wrap_future(keeper.finished)
        _tell_of_loss(keeper, error)

    def _prepare(self) -> "Keeper":
        from tidewheel.claims._keeper import Keeper

        if self._keeper is not None:
            raise TidewheelError("This claim is in use. Call `claim` again for a second environment.")
        self._keeper = Keeper(self._order, _Log())
        return self._keeper

    def _stop(self) -> "Keeper":
        keeper, self._keeper = self._keeper, None
        assert keeper is not None
        keeper.stop()
        return keeper


def _tell_of_loss(keeper: "Keeper", error: BaseException | None) -> None:
    """The block's own error goes on, since its handlers expect that. The loss is probably its cause."""
    if not keeper.lost.done() or (lost := keeper.lost.result()) is error:
        return
    if error is None:
        raise lost
    error.add_note(str(lost))
