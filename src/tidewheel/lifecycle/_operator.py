"""Declares the lifecycle operator: its CRDs, its reconcilers and the service that runs its API."""

import tidewheel as tw
from tidewheel.lifecycle.controllers import governors, runners, subjects
from tidewheel.lifecycle.crds import commune_crd, crds
from tidewheel.lifecycle.names import POD, ROUTE, SECRET
from tidewheel.lifecycle.pods.retirement import runner_watches
from tidewheel.lifecycle.settings import SERVICE, Settings
from tidewheel.lifecycle.store import Store
from tidewheel.objects.errors import needs_posix


def declare(settings: Settings) -> None:
    """Register every part that this installation runs."""
    for crd in crds(settings):
        tw.declare_crd(crd)
    if settings.component == "commune-operator":
        from tidewheel.lifecycle.controllers import communes

        tw.declare_crd(commune_crd(settings))
        communes.declare(settings, declare)
    else:
        if settings.component == "operator":
            subjects.declare(settings)
            governors.declare(settings)
        _declare_api(settings)
        runners.declare(settings)
    if settings.metrics_port is not None:
        tw.serve_metrics("0.0.0.0" if settings.in_cluster else "127.0.0.1", settings.metrics_port)


def _declare_api(settings: Settings) -> None:
    kinds = (settings.governor_kind, settings.subject_kind, settings.action_kind, settings.run_kind)
    writes = ["get", "patch", "status:patch"]

    @tw.service(
        name="lifecycle-api",
        namespace=settings.namespace,
        exposes={SERVICE: {"api": settings.service_port}},
        watches=[*kinds, *runner_watches(settings)],
        uses={
            settings.governor_kind: ["get"],
            settings.subject_kind: writes,
            settings.action_kind: [*writes, "create"],
            settings.run_kind: [*writes, "create"],
            SECRET: ["get", "patch"],
            POD: ["delete", "get", "patch"],
            **({ROUTE: ["get", "create"]} if settings.callback_base_url is None else {}),
        },
    )
    async def api(ctx: tw.ServiceContext) -> None:
        needs_posix("The lifecycle operator")
        from tidewheel.lifecycle.api.server import serve

        await serve(ctx, Store(ctx, settings))
