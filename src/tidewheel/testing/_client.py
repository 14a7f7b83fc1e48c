"""The blocking client of a test, which speaks only to the test's cluster."""

import time
from typing import Any, overload

from tidewheel.client.api import RestClient
from tidewheel.client.auth.credentials import ClusterConfig
from tidewheel.client.auth.renewal import RenewingCredentials
from tidewheel.client.public.backend import StandaloneBackend
from tidewheel.client.public.blocking import LoopCaller
from tidewheel.client.public.client import client_for
from tidewheel.client.public.sync import SyncClient
from tidewheel.local import Cluster
from tidewheel.objects.codec import Json
from tidewheel.objects.records import Record
from tidewheel.readiness import assess
from tidewheel.readiness.verdicts.uptime import UPTIME_KINDS, UptimeRule, configured_uptime
from tidewheel.readiness.verdicts.view import ObjectView
from tidewheel.testing._external.cluster import ExternalCluster
from tidewheel.testing._external.crds import FIELD_MANAGER
from tidewheel.testing._waiting import note_read, wait_for
from tidewheel.typed.kinds import KindRef, R, kind_name


class Client(SyncClient):
    """A `tidewheel.SyncClient` with an administrator's permissions, as the fixture `tw_client` gives it.

    It can also wait for an object to be ready, and a wait that times out shows the objects that it has read.
    """

    def __init__(self, cluster: Cluster, namespace: str = "default") -> None:
        self._cluster = cluster
        self._backend = _ClusterBackend(cluster, namespace)
        self._client, self._caller = client_for(self._backend), LoopCaller()

    @property
    def namespace(self) -> str:
        """The namespace that is used where a call names none."""
        return self._backend.default_namespace()

    @namespace.setter
    def namespace(self, namespace: str) -> None:
        self._backend.namespace = namespace

    @overload
    def wait_ready(self, kind: type[R], name: str, *, namespace: str | None = None, timeout: float = 30) -> R: ...
    @overload
    def wait_ready(self, kind: str, name: str, *, namespace: str | None = None, timeout: float = 30) -> Json: ...
    def wait_ready(self, kind: KindRef, name: str, *, namespace: str | None = None, timeout: float = 30) -> Any:
        """Wait until an object is ready at its current generation, and return it. It times out as `eventually` does."""
        __tracebackhide__ = True
        # A simulated container that has started does not crash.
        uptime = UptimeRule(configured_uptime() if isinstance(self._cluster, ExternalCluster) else 0)

        def ready() -> Json:
            body = self.get(kind_name(kind), name, namespace=namespace)
            verdict, view, uptime.now = assess(body, strict=True), ObjectView(body), time.time()
            if verdict.state == "ready" and f"{view.group}/{view.kind}" in UPTIME_KINDS:
                verdict, _ = uptime.check_alone(view) or (verdict, 0)
            if verdict.state != "ready":
                raise AssertionError(f"{body['kind']} {name} is {verdict.state}: {verdict.message}")
            return body

        body = wait_for(f"The readiness of {name!r}", ready, timeout)
        return body if isinstance(kind, str) else kind.from_body(body)


class _ClusterBackend(StandaloneBackend):
    """Uses a local cluster's token, or else the guarded connections of a named cluster."""

    unserved_advice = "Start its operator first, to install the CRD."

    def __init__(self, cluster: Cluster, namespace: str) -> None:
        def login() -> RenewingCredentials:
            config = ClusterConfig(
                origin="the test's token", server=cluster.server, ca=cluster.ca_file, token=cluster.token
            )
            return RenewingCredentials(config, environ={})

        super().__init__(login, namespace, FIELD_MANAGER)
        self._guarded = cluster.guarded if isinstance(cluster, ExternalCluster) else None

    def rest(self) -> RestClient:
        return self._guarded or super().rest()

    def decode(self, kind: KindRef, record: Record) -> Any:
        note_read(record.body())
        return super().decode(kind, record)
