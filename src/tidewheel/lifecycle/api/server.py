"""The API's HTTP server and its routes.

A caller is authenticated before its body is read. A request that is wrong gets a 4xx in plain text, and one that could
not reach the cluster gets 503 and may be repeated.
"""

import asyncio
import re
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

import tidewheel as tw
from tidewheel.client.network import host_and_port, listen
from tidewheel.helpers import dig, encode_json, timestamp_or_none
from tidewheel.lifecycle.api import bodies, callbacks, runs, subjects
from tidewheel.lifecycle.api.auth import Caller, authenticate
from tidewheel.lifecycle.api.bodies import HttpError
from tidewheel.lifecycle.api.dispatch import Dispatcher, Poll
from tidewheel.lifecycle.api.listener import (
    DualListener,
    callback_base,
    describe_address,
    local_url,
    own_tls_context,
    tls_context,
)
from tidewheel.lifecycle.api.secrets import response_body
from tidewheel.lifecycle.local_runners import LocalRunners, stop_local_runners
from tidewheel.lifecycle.metrics import CALLBACKS
from tidewheel.lifecycle.names import POD
from tidewheel.lifecycle.protocol import API_HEADER, GRACE_SECONDS, HEARTBEAT_SECONDS
from tidewheel.lifecycle.resources import AnarchyRun, Subject
from tidewheel.lifecycle.store import Store

_MAX_BODY = 1024 * 1024
_MAX_RESULT_BODY = 32 * 1024 * 1024

_KEY = re.compile(r"[!-~]{1,128}")


async def serve(ctx: tw.ServiceContext, store: Store) -> None:
    """Serve the API until the operator stops."""
    settings, dispatcher = store.settings, Dispatcher(ctx, store)
    tls = tls_context(settings)
    runner = web.AppRunner(_Routes(store, dispatcher, ctx).application(), access_log=None, shutdown_timeout=2)
    await runner.setup()
    listener = None
    try:
        try:
            sockets = listen(settings.listen_host, settings.listen_port)
        except OSError as error:
            where = host_and_port(settings.listen_host, settings.listen_port)
            text = f"The lifecycle API cannot listen on {where}: {error.strerror}. Set TIDEWHEEL_LIFECYCLE_LISTEN."
            raise tw.TidewheelError(text) from error
        port = sockets[0].getsockname()[1]
        if settings.has_own_certificate and runner.server is not None:
            listener = DualListener(sockets, runner.server, partial(own_tls_context, ctx, settings))
        else:
            for each in sockets:
                await web.SockSite(runner, each, ssl_context=tls).start()
        ctx.logger.info("The lifecycle API listens on %s", describe_address(settings, port))
        ctx.logger.info("It serves the namespace %s. OPERATOR_NAMESPACE chooses another.", settings.namespace)
        if not (api_url := ctx.shared(LocalRunners).api_url).done():
            api_url.set_result(local_url(settings, port))
        dispatcher.callback_base.set_result(await callback_base(ctx, settings, port))
        await asyncio.Event().wait()
    finally:
        dispatcher.drain()
        # Local runners need the API to report the runs that they hold.
        await stop_local_runners(ctx)
        dispatcher.close()
        if listener is not None:
            await listener.close()
        await runner.cleanup()


class _Routes:
    """The handlers of the routes."""

    def __init__(self, store: Store, dispatcher: Dispatcher, ctx: tw.ServiceContext) -> None:
        self._store, self._dispatcher, self._ctx = store, dispatcher, ctx

    def application(self) -> web.Application:
        application = web.Application(middlewares=[self._middleware])
        router = application.router
        router.add_post("/action/{action}", self._callback)
        router.add_post("/action/{action}/{callback}", self._callback)
        router.add_get("/run", self._next_run, allow_head=False)
        router.add_post("/run/subject/{subject}/actions", self._schedule)
        router.add_patch("/run/subject/{subject}", self._update)
        router.add_post("/run/{run}/heartbeat", self._heartbeat)
        router.add_post("/run/{run}/output", self._output)
        router.add_post("/run/{run}", self._report)
        return application

    @web.middleware
    async def _middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # A heartbeat that waited behind a backlog would cost a run.
        self._ctx.set_priority(tw.Priority.URGENT)
        try:
            response = await handler(request)
        except HttpError as error:
            response = web.Response(status=error.code, text=f"{error}\n")
        except tw.TidewheelError as error:
            if isinstance(error, tw.ApiError) and not error.transient:
                response = web.Response(status=400, text=f"The cluster refuses this. {error}\n")
            else:
                self._ctx.logger.warning("%s %.200s is answered with 503: %s", request.method, request.raw_path, error)
                text = "The cluster cannot be reached. Try again.\n"
                response = web.Response(status=503, text=text, headers={"Retry-After": "1"})
        if request.path.startswith("/action/"):
            self._ctx.measure(CALLBACKS, code=str(response.status))
        # The router's own 404 and 405 pass by here unmarked: they mean that a proxy has changed the path.
        response.headers.update({API_HEADER: "1", "Cache-Control": "no-store"})
        return response

    async def _callback(self, request: web.Request) -> web.Response:
        action = await callbacks.authorised_action(self._store, request.match_info["action"], _authorization(request))
        data = bodies.check_depth(await bodies.read_json(request, _MAX_BODY))
        await callbacks.accept(self._store, action, request.match_info.get("callback"), data, _key(request))
        return _json({"status": "ok"})

    async def _next_run(self, request: web.Request) -> web.Response:
        def is_disconnected() -> bool:
            return request.transport is None or request.transport.is_closing()

        sends_heartbeats, is_new = (each in request.headers for each in ("Tidewheel-Runner", "Tidewheel-New-Process"))
        poll = Poll(await self._caller(request), _authorization(request), sends_heartbeats, is_new, is_disconnected)
        return _json(await self._dispatcher.next_run(poll))

    async def _heartbeat(self, request: web.Request) -> web.Response:
        caller = await self._caller(request)
        # The kubelet would kill the handler without a warning.
        pod = caller.pod_ref and self._ctx.get(POD, caller.pod_ref["name"], namespace=self._store.settings.namespace)
        killed = timestamp_or_none(dig(pod, "metadata", "deletionTimestamp"))
        if killed is not None and (killed - self._ctx.now()).total_seconds() < GRACE_SECONDS + HEARTBEAT_SECONDS:
            raise HttpError(400, f"The pod {caller.name} is about to be killed, so its run must stop.")
        await runs.heartbeat(self._store, request.match_info["run"], caller.name, _attempt(request))
        return _json({"success": True})

    async def _output(self, request: web.Request) -> web.Response:
        caller = await self._caller(request)
        if (output := bodies.parse_output(await bodies.read_json(request, _MAX_BODY))) is None:
            raise HttpError(400, "The body has no output.")
        await runs.record_output(self._store, request.match_info["run"], caller.name, _attempt(request), output)
        return _json({"success": True})

    async def _report(self, request: web.Request) -> web.Response:
        caller = await self._caller(request)
        body = await bodies.read_json(request, _MAX_RESULT_BODY)
        result, output = bodies.parse_result(body), bodies.parse_output(body)
        token = (_authorization(request) or "").split(":", 2)[-1].strip()
        await runs.report(self._store, request.match_info["run"], caller.name, _attempt(request), result, output, token)
        return _json({"success": True})

    async def _update(self, request: web.Request) -> web.Response:
        body, subject, run = await self._subject_request(request)
        patch = bodies.parse_subject_patch(body, self._store.settings.domain)
        subject = await subjects.update(self._store, subject, run, patch)
        return _json({"success": True, "result": response_body(subject)})

    async def _schedule(self, request: web.Request) -> web.Response:
        body, subject, run = await self._subject_request(request)
        wanted = bodies.parse_schedule_request(body, self._ctx.now())
        action = await subjects.schedule(self._store, subject, run, wanted, _key(request))
        return _json({"success": True, "result": action and response_body(action)})

    async def _caller(self, request: web.Request) -> Caller:
        if (caller := await authenticate(self._ctx, self._store.settings, _authorization(request))) is None:
            raise HttpError(403, "The runner is not known. Send Authorization: Bearer <runner>:<pod>:<token>.")
        return caller

    async def _subject_request(self, request: web.Request) -> tuple[Any, Subject, AnarchyRun]:
        """The body of a handler's request, its subject, and the run of that subject which the caller holds."""
        caller, name = await self._caller(request), request.match_info["subject"]
        body = await bodies.read_json(request, _MAX_BODY)
        return body, *await subjects.held_run(self._store, self._dispatcher.runs, name, caller.name, _attempt(request))


def _authorization(request: web.Request) -> str | None:
    return request.headers.get("Authorization")


def _attempt(request: web.Request) -> str | None:
    return request.headers.get("Tidewheel-Attempt") or None


def _key(request: web.Request) -> str | None:
    if (key := request.headers.get("Idempotency-Key")) is not None and not _KEY.fullmatch(key):
        raise HttpError(400, "An Idempotency-Key has 1 to 128 visible ASCII characters.")
    return key


def _json(value: object) -> web.Response:
    return web.Response(body=encode_json(value), content_type="application/json")
