"""The kinds EnvironmentClass and Environment. A field's docstring becomes its description in the CRD."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

import tidewheel as tw
from tidewheel.helpers import canonical_json, derived_suffix

GROUP = "tidewheel.dev"
CLASS_LABEL = f"{GROUP}/environment-class"
CLASS_NAME = "^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$"
CLASS_NAME_RULE = (
    "A class's name has at most 40 lower-case letters, digits and '-', begins with a letter, and does not begin with "
    "'kube', which Kubernetes keeps for its own namespaces."
)
INVALID_CLASS = "InvalidClass"
SLEEP_PARAMETER = "sleep"
"""The parameter by which a claim asks for sleep: `{asleep: BOOL, requestedAt: TEXT}`."""

_POOL_FIELDS = ("size", "limits", "lifespan")


@dataclass
class Chart:
    archive: bytes
    """The chart as `helm package` writes it, in base64."""
    values: list[dict[str, Any]] = field(default_factory=list)
    """The content of each values file. Later ones take precedence."""


@dataclass
class Parameter:
    target: str
    """What it sets: a chart's value, such as `image.tag`; or in manifests `KIND/NAME:PATH` or `image:REPOSITORY`."""
    type: Literal["string", "integer", "number", "boolean"] = "string"
    pattern: str | None = None
    """What a string must match. The default allows only what cannot change the structure of a manifest."""
    enum: list[str] | None = None
    minimum: float | None = None
    maximum: float | None = None
    description: str | None = None


@dataclass
class Limits:
    per_namespace: Annotated[int, tw.Field(ge=1)] | None = None
    """How many copies one namespace may hold at once. Further claims wait."""
    total: Annotated[int, tw.Field(ge=1)] | None = None
    """How many copies may be claimed at once."""


@dataclass
class Lifespan:
    default: timedelta | None = None
    """How long a claim lasts if it asks for no end."""
    maximum: timedelta | None = None
    unclaimed: timedelta | None = None
    """How long a spare copy is kept before it is replaced."""


@dataclass
class Sleep:
    after: timedelta | None = None
    """How long a claimed copy stays awake after it was handed over or last woken."""
    schedule: str | None = None
    """When claimed copies go to sleep, as a cron expression."""
    wake_schedule: str | None = None
    """When they wake."""
    time_zone: str | None = None
    """The zone of the schedules. The default is UTC."""


@dataclass
class ClassSpec:
    chart: Chart | None = None
    """The Helm chart to install. Give either this or `manifests`."""
    manifests: list[dict[str, Any]] = field(default_factory=list)
    """The objects to apply."""
    parameters: dict[str, Parameter] = field(default_factory=dict)
    """What a claim may set, by name."""
    outputs: dict[str, str] = field(default_factory=dict)
    """What a claim is given, by name: `secret/NAME:KEY`, `service/NAME` or `service/NAME:PORT`."""
    size: Annotated[int, tw.Field(ge=0)] = 1
    """How many spare copies to keep ready."""
    limits: Limits = field(default_factory=Limits)
    lifespan: Lifespan = field(default_factory=Lifespan)
    sleep: Sleep = field(default_factory=Sleep)
    timeout: timedelta = timedelta(minutes=5)
    """How long each hook may run, and how long a copy may then take to become ready."""
    cluster_scoped: list[str] = field(default_factory=list)
    """The cluster-scoped kinds that the source may have, such as `ClusterRole`."""
    claimant_role: str = "edit"
    """The ClusterRole that a claimant has in the copy's namespace."""
    pod_security: Literal["privileged", "baseline", "restricted"] = "baseline"
    """The Pod Security level that is enforced there."""
    quota: dict[str, tw.Quantity] = field(default_factory=dict)
    """The hard limits of each copy's ResourceQuota."""
    isolated: bool = False
    """Let a copy's pods be reached only from its own namespace and from its claim's."""
    network_policy: dict[str, Any] | None = None
    """The spec of a NetworkPolicy for each copy."""


@dataclass
class ClassStatus:
    revision: str | None = None
    """A digest of what new copies are made from. It is set once that has been checked."""
    filled_generation: int | None = None
    """The last generation for which the pool has been full."""
    failure: str | None = None
    """Why the newest spare copy failed, until a later one is ready."""
    failed_copy_created_at: datetime | None = None


class EnvironmentClass(
    tw.Resource[ClassSpec, ClassStatus],
    group=GROUP,
    version="v1",
    scope="Cluster",
    short_names=["envclass"],
    columns=[tw.Column("Size", ".spec.size", type="integer"), tw.Column("Revision", ".status.revision")],
    rules=[
        tw.Rule(
            f"self.metadata.name.matches('{CLASS_NAME}') && !self.metadata.name.startsWith('kube')", CLASS_NAME_RULE
        )
    ],
):
    """What to install for each copy of an environment, and how many copies to keep ready."""


def revision_of(environment_class: EnvironmentClass) -> str:
    """A digest of all that a copy is made from. A change of the pool's size or limits leaves it as it is."""
    spec = EnvironmentClass(environment_class.metadata.name, environment_class.spec).to_body()["spec"]
    return digest({name: value for name, value in spec.items() if name not in _POOL_FIELDS})


def digest(value: object) -> str:
    """A short digest of JSON data."""
    return derived_suffix(canonical_json(value).decode(), length=12)


@dataclass
class EnvironmentSpec:
    class_name: Annotated[str, tw.Field(pattern=CLASS_NAME), tw.Rule("self == oldSelf", "cannot change")]
    claim_name: str | None = None
    claim_namespace: str | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    """The values that the claim has set."""


@dataclass
class InstalledObject:
    api_version: str
    kind: str
    name: str
    plural: str | None = None
    """Set only for a cluster-scoped object, for the installer's permissions."""
    expires: bool | None = None
    """True for a Job that is deleted some time after it has finished."""
    digest: str | None = None
    """A salted digest of a ConfigMap's or Secret's data."""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def full_kind(self) -> str:
        return f"{self.api_version}/{self.kind}"

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


@dataclass
class ClaimantSecret:
    name: str
    inputs: str
    """A digest of what it was made for."""
    renew_at: datetime


@dataclass
class SleepRequest:
    asleep: bool
    id: str
    """A digest of the claim's request."""
    at: datetime
    """When the operator first saw it."""


Phase = Literal["New", "Installing", "Resetting", "Upgrading", "Starting", "Running", "Stopping", "Asleep", "Waking"]


@dataclass
class EnvironmentStatus:
    phase: Phase = "New"
    revision: str | None = None
    """The revision of the class that this is a copy of."""
    attempts: int = 0
    """How many installations have been begun."""
    installed_parameters: str | None = None
    """A digest of the parameters that were last installed in full."""
    started_parameters: str | None = None
    """A digest of those with which it last became ready."""
    deadline: datetime | None = None
    """When it must be ready."""
    objects: list[InstalledObject] = field(default_factory=list)
    cluster_objects: list[InstalledObject] = field(default_factory=list)
    """The cluster-scoped objects that the installer may write."""
    regenerated_secrets: list[str] = field(default_factory=list)
    """The Secrets to which an upgrade of the chart would give new random values."""
    has_delete_hooks: bool = False
    failure: str | None = None
    failed_generation: int | None = None
    handed_over_at: datetime | None = None
    """When its claim first found it ready. From then on it may hold data, and is never installed anew."""
    sleep_request: SleepRequest | None = None
    claimant_secret: ClaimantSecret | None = None
    summary: dict[str, Any] = field(default_factory=dict)
    """What the claim is given. It refers to secret values, and holds none."""


class Environment(
    tw.Resource[EnvironmentSpec, EnvironmentStatus],
    group=GROUP,
    version="v1",
    scope="Cluster",
    columns=[
        tw.Column("Class", ".spec.className"),
        tw.Column("Phase", ".status.phase"),
        tw.Column("Claim namespace", ".spec.claimNamespace"),
        tw.Column("Claim", ".spec.claimName"),
    ],
):
    """One copy of an EnvironmentClass, in the namespace of the same name. The operator writes it."""


def condition_of(obj: tw.Resource[Any, Any], name: str) -> tw.Condition | None:
    """The object's condition of this type, whichever generation it describes."""
    return next((each for each in obj.conditions if each.type == name), None)
