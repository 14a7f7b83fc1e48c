"""The operator's settings, read once from environment variables, and the keys that depend on its API group."""

import math
import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self
from urllib.parse import urlsplit

from tidewheel import TidewheelError, own_namespace
from tidewheel.helpers import DNS_LABEL, Json, decode_json

SERVICE = "anarchy"
"""The name of the Service by which pods reach the API."""

_LABEL = DNS_LABEL.pattern
_FLAGS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def _kind(name: str) -> "cached_property[str]":
    """A property that gives a kind's full name, in the installation's API group."""
    return cached_property(lambda settings: f"{settings.api_version}/{name}")


def _key(name: str) -> "cached_property[str]":
    """A property that gives the key of a label, an annotation or a finalizer, in the installation's API group."""
    return cached_property(lambda settings: f"{settings.domain}/{name}")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings of one installation of the lifecycle operator."""

    domain: str = "anarchy.gpte.redhat.com"
    version: str = "v1"
    namespace: str = "default"
    component: str = "operator"
    """`operator`; `api`, which serves HTTP and reconciles nothing; or `commune-operator`, which installs others."""
    commune_image: str | None = None
    commune_pod_spec: Json = field(default_factory=dict, hash=False)
    """Fields to set in the spec of every pod of every commune."""
    in_cluster: bool = False
    all_in_one: bool = False
    hostname: str = "localhost"
    runner_token: str | None = field(default=None, repr=False)
    runner_image: str | None = None
    runners_config_map: str | None = None
    local_runners: int = 1
    listen_host: str = "127.0.0.1"
    listen_port: int = 5000
    tls_certificate: str | None = None
    tls_key: str | None = None
    tls_ca: str | None = None
    """What our own runners trust. By default the certificate itself."""
    callback_base_url: str | None = None
    poll_timeout: float = 30.0
    min_run_seconds: float = 0.0
    lease_seconds: float = 60.0
    failure_message: str = "detailed"
    trust_vars: bool = False
    secret_namespaces: tuple[str, ...] = ()
    """Globs of the namespaces in which a subject or an action may name Secrets that are not labelled for that."""
    metrics_port: int | None = None
    """None if metrics are off."""

    governor_kind = _kind("AnarchyGovernor")
    subject_kind = _kind("AnarchySubject")
    action_kind = _kind("AnarchyAction")
    run_kind = _kind("AnarchyRun")
    runner_kind = _kind("AnarchyRunner")
    commune_kind = _kind("AnarchyCommune")

    finalizer = cached_property(lambda self: str(self.domain))
    subject_finalizer = _key("subject")
    in_use = _key("in-use")
    """The finalizer of a Secret that a subject's deletion needs, and the label by which it is watched."""

    governor_label = _key("governor")
    subject_label = _key("subject")
    action_label = _key("action")
    event_label = _key("event")
    runner_label = _key("runner")
    canceled_label = _key("canceled")
    finished_label = _key("finished")
    delete_handler_label = _key("delete-handler")
    ignore_label = _key("ignore")
    runner_terminating_label = _key("runner-terminating")
    for_subjects_label = _key("for-subjects")
    storable_label = _key("storable")
    token_label = _key("runner-token")
    """On a Secret that holds a credential: `pod`, `remote`, or `api` for the API's own certificate."""

    hash_annotation = _key("spec-sha256")
    host_annotation = _key("runner-host")
    template_annotation = _key("template-sha256")
    serial_annotation = _key("serial")
    runs_annotation = _key("run-count")
    failures_annotation = _key("consecutive-failures")

    @classmethod
    def from_env(cls, environ: Mapping[str, str]) -> Self:
        env = Environment(environ)
        in_cluster = env.text("KUBERNETES_SERVICE_HOST") is not None
        host, port = env.address("TIDEWHEEL_LIFECYCLE_LISTEN") or ("0.0.0.0" if in_cluster else "127.0.0.1", 5000)
        certificate, key = env.text("TIDEWHEEL_LIFECYCLE_TLS_CERT"), env.text("TIDEWHEEL_LIFECYCLE_TLS_KEY")
        if (certificate is None) != (key is None):
            raise SettingsError("Set both TIDEWHEEL_LIFECYCLE_TLS_CERT and TIDEWHEEL_LIFECYCLE_TLS_KEY, or neither.")
        # On a workstation, a second operator would find the port taken.
        metrics = env.flag("METRICS_ENABLED", in_cluster or env.text("METRICS_PORT") is not None)
        namespace = env.matching("OPERATOR_NAMESPACE", _LABEL, "the name of a namespace")
        return cls(
            domain=env.matching("ANARCHY_DOMAIN", rf"{_LABEL}(\.{_LABEL})+", "an API group with a dot") or cls.domain,
            version=env.matching("ANARCHY_VERSION", r"[a-z][a-z0-9]*", "an API version such as v1") or cls.version,
            namespace=namespace or own_namespace({**environ, "OPERATOR_NAMESPACE": ""}),
            component=env.choice("ANARCHY_COMPONENT", "operator", "api", "commune-operator"),
            commune_image=env.text("TIDEWHEEL_COMMUNE_IMAGE") or env.text("RUNNER_IMAGE"),
            commune_pod_spec=env.json_object("TIDEWHEEL_COMMUNE_POD_SPEC"),
            in_cluster=in_cluster,
            all_in_one=env.flag("ANARCHY_RUNNING_ALL_IN_ONE", False),
            hostname=env.text("HOSTNAME") or socket.gethostname(),
            runner_token=env.text("RUNNER_TOKEN"),
            runner_image=env.text("RUNNER_IMAGE"),
            runners_config_map=env.matching(
                "TIDEWHEEL_RUNNERS_CONFIGMAP", rf"{_LABEL}(\.{_LABEL})*", "the name of a ConfigMap"
            ),
            local_runners=env.integer("TIDEWHEEL_LOCAL_RUNNERS", 0 if in_cluster else 1, 1000),
            listen_host=host,
            listen_port=port,
            tls_certificate=certificate,
            tls_key=key,
            tls_ca=env.text("TIDEWHEEL_LIFECYCLE_TLS_CA") or certificate,
            callback_base_url=env.url("CALLBACK_BASE_URL"),
            poll_timeout=env.seconds("POLL_TIMEOUT", cls.poll_timeout),
            min_run_seconds=env.seconds("TIDEWHEEL_MIN_RUN_SECONDS", cls.min_run_seconds),
            lease_seconds=env.seconds("TIDEWHEEL_RUN_LEASE_SECONDS", cls.lease_seconds, minimum=0.5),
            failure_message=env.choice("TIDEWHEEL_FAILURE_MESSAGE", "detailed", "bare"),
            trust_vars=env.flag("TIDEWHEEL_TRUST_VARS", False),
            secret_namespaces=env.globs("TIDEWHEEL_SECRET_NAMESPACES"),
            metrics_port=env.integer("METRICS_PORT", 9091, 65535) if metrics else None,
        )

    @property
    def has_own_certificate(self) -> bool:
        """Whether the operator makes a certificate for its runner pods, since it was given none."""
        return self.in_cluster and self.tls_certificate is None and not self.all_in_one

    @property
    def service_host(self) -> str:
        return f"{SERVICE}.{self.namespace}.svc"

    @property
    def service_port(self) -> int:
        return self.listen_port or Settings.listen_port

    @cached_property
    def api_version(self) -> str:
        return f"{self.domain}/{self.version}"


class SettingsError(TidewheelError):
    """An environment variable has a value that cannot be used."""


class Environment:
    """Reads and checks environment variables. An empty one counts as unset, and a bad one raises `SettingsError`."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ

    def text(self, name: str) -> str | None:
        return self._environ.get(name, "").strip() or None

    def matching(self, name: str, pattern: str, wanted: str) -> str | None:
        if (text := self.text(name)) is not None and not re.fullmatch(pattern, text):
            raise self._invalid(name, wanted)
        return text

    def choice(self, name: str, *choices: str) -> str:
        return self.matching(name, "|".join(choices), " or ".join(choices)) or choices[0]

    def flag(self, name: str, default: bool) -> bool:
        text = self.matching(name, f"(?i){'|'.join(_FLAGS)}", "true or false")
        return default if text is None else _FLAGS[text.lower()]

    def integer(self, name: str, default: int, maximum: int) -> int:
        wanted = f"a whole number from 0 to {maximum}"
        if (number := int(self.matching(name, "[0-9]{1,9}", wanted) or default)) > maximum:
            raise self._invalid(name, wanted)
        return number

    def seconds(self, name: str, default: float, minimum: float = 0) -> float:
        try:
            number = float(self.text(name) or default)
        except ValueError:
            number = math.nan
        if not minimum <= number <= 86400:
            raise self._invalid(name, f"a number of seconds from {minimum:g} to 86400")
        return number

    def address(self, name: str) -> tuple[str, int] | None:
        wanted = "HOST:PORT, such as 127.0.0.1:5000"
        if (text := self.matching(name, r"(\[[0-9a-fA-F:.]+\]|[-\w.]+):[0-9]{1,5}", wanted)) is None:
            return None
        host, _, port = text.rpartition(":")
        if int(port) > 65535:
            raise self._invalid(name, wanted)
        return host.strip("[]"), int(port)

    def url(self, name: str) -> str | None:
        wanted = "an address that starts with http:// or https://"
        if (text := self.matching(name, r"https?://[^\s/]\S*", wanted)) is None:
            return None
        try:
            urlsplit(text)
        except ValueError:
            raise self._invalid(name, wanted) from None
        return text.rstrip("/")

    def globs(self, name: str) -> tuple[str, ...]:
        text = self.matching(name, r"[-a-z0-9*?, ]+", "namespaces or globs with commas between them")
        return tuple((text or "").replace(",", " ").split())

    def json_object(self, name: str) -> Json:
        with suppress(ValueError, RecursionError):
            if isinstance(value := decode_json(self.text(name) or "{}"), dict):
                return value
        raise self._invalid(name, "a JSON object")

    def _invalid(self, name: str, wanted: str) -> SettingsError:
        return SettingsError(f"{name} is {self._environ[name]!r}, and must be {wanted}.")
