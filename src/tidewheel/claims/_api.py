"""`claim`, a context manager for `with` and `async with`. The HTTP client is imported when a block is entered."""

import logging
import os
import sys
from collections.abc import Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any

from tidewheel.claims.options import (
    DEFAULT_TIMEOUT,
    KEPT_LIFESPAN,
    ClaimLocation,
    ClaimOptions,
    Duration,
    default_lifespan,
    to_seconds,
)
from tidewheel.claims.types import Environment
from tidewheel.objects.errors import TidewheelError

if TYPE_CHECKING:
    from tidewheel.claims.thread import ClaimThread
    from tidewheel.readiness.verdicts import Verdict

logger = logging.getLogger("tidewheel.claims")


def claim(
    provider: str,
    *,
    parameters: Mapping[str, Any] | None = None,
    lifespan: Duration | None = None,
    timeout: Duration = DEFAULT_TIMEOUT,
    name: str | None = None,
    reuse: bool = False,
    keep_on_failure: bool | Duration = False,
    namespace: str | None = None,
    domain: str | None = None,
    kubeconfig: str | os.PathLike[str] | None = None,
    context: str | None = None,
) -> "Claim":
    """Hold an environment for the length of a `with` or `async with` block.

    Entering waits until it is ready, or raises `ClaimFailed` or `ClaimTimeout` and leaves no claim. Leaving releases
    it, and raises `ClaimLost` if it had expired or been deleted meanwhile. With `reuse` or `keep_on_failure`, the claim
    can outlast the block.

    Args:
        provider: The name of a ResourceProvider.
        parameters: Values for its parameters.
        lifespan: How long the environment outlives this process if that is killed. It is renewed until then. By
            default it is 5 minutes, or a day with `reuse`.
        timeout: How long to wait until it is ready.
        name: The claim's name. By default it is the provider's, with a random ending.
        reuse: Take the claim of this `name` if there is one, give it these parameters, wake it and renew it. It is not
            released, and expires when nobody has reused it for its `lifespan`.
        keep_on_failure: If the block fails, or the environment is bound but does not become ready, keep it for this
            long. `True` is an hour. A note on the exception says how to get in.
        namespace: The claim's namespace. By default it is that of the context.
        domain: The API group of pools. By default `OPERATOR_DOMAIN`, or else the one that the cluster has.
        kubeconfig: The path of a kubeconfig. By default, the files in `KUBECONFIG`, or `~/.kube/config`.
        context: The kubeconfig's context to use.
    """
    path = None if kubeconfig is None else os.fspath(kubeconfig)
    keep_for = KEPT_LIFESPAN if keep_on_failure is True else keep_on_failure
    return Claim(
        ClaimOptions(
            provider=provider,
            location=ClaimLocation(namespace=namespace, domain=domain, kubeconfig=path, context=context),
            parameters={} if parameters is None else _as_json(parameters),
            lifespan=default_lifespan(reuse=reuse, keep=False) if lifespan is None else to_seconds(lifespan),
            timeout=to_seconds(timeout),
            name=name,
            reuse=reuse,
            keep_on_failure=None if keep_for is False else to_seconds(keep_for),
        )
    )


def _as_json(parameters: Mapping[str, Any]) -> Any:
    from tidewheel.objects.codec import plain_copy

    if not isinstance(parameters, Mapping):
        raise TidewheelError(f"The parameters must be a mapping, not a {type(parameters).__name__}.")
    try:
        return plain_copy(dict(parameters))
    except (TypeError, ValueError) as error:
        raise TidewheelError(f"The parameters are not JSON: {error}.") from None


class _LogListener:
    """Reports a claim's progress to the logger `tidewheel.claims`."""

    def waiting(self, name: str, verdict: "Verdict") -> None:
        logger.info("Waiting for the claim %s. %s: %s", name, verdict.reason, verdict.message)

    def warn(self, text: str) -> None:
        logger.warning("%s", text)

    renamed = warn


class Claim:
    """The context manager that `claim` returns.

    Each block that uses it, one after the other, gets a new environment, unless it is reused.
    """

    def __init__(self, options: ClaimOptions) -> None:
        self._options = options
        self._thread: ClaimThread | None = None

    def __enter__(self) -> Environment:
        thread = self._prepare()
        try:
            thread.start()
            return thread.ready.result().environment
        except BaseException as error:
            self._stop(error).finished.result()
            _report_end(thread, error)
            raise

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        thread = self._stop(error)
        thread.finished.result()
        _report_end(thread, error)

    async def __aenter__(self) -> Environment:
        from asyncio import wrap_future

        thread = self._prepare()
        try:
            thread.start()
            return (await wrap_future(thread.ready)).environment
        except BaseException as error:
            await wrap_future(self._stop(error).finished)
            _report_end(thread, error)
            raise

    async def __aexit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        from asyncio import wrap_future

        thread = self._stop(error)
        await wrap_future(thread.finished)
        _report_end(thread, error)

    def _prepare(self) -> "ClaimThread":
        from tidewheel.claims.thread import ClaimThread

        if self._thread is not None:
            raise TidewheelError("This claim is in use. Call `claim` again for a second environment.")
        self._thread = ClaimThread(self._options, _LogListener())
        return self._thread

    def _stop(self, error: BaseException | None) -> "ClaimThread":
        thread, self._thread = self._thread, None
        assert thread is not None
        thread.stop("failed" if _is_failure(error) else "ended")
        return thread


def _is_failure(error: BaseException | None) -> bool:
    """Whether a block that raised this has failed. An interrupt, a cancellation or a skipped test has not."""
    if isinstance(error, SystemExit):
        return bool(error.code)
    # `pytest.fail` and `pytest.raises` raise something that is not an `Exception`.
    pytest = sys.modules.get("pytest")
    return isinstance(error, Exception) or (pytest is not None and type(error) is pytest.fail.Exception)


def _report_end(thread: "ClaimThread", error: BaseException | None) -> None:
    """Say that the claim stays, or raise `ClaimLost` if it was lost. An error of the block's own gets a note."""
    if thread.advice is not None:
        logger.log(logging.WARNING if _is_failure(error) else logging.INFO, "%s", thread.advice)
        if error is not None:
            error.add_note(thread.advice)
    if not thread.lost.done() or (lost := thread.lost.result()) is error:
        return
    if error is None:
        raise lost
    error.add_note(str(lost))
