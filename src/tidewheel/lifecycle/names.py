"""The names, label values and hashes under which objects are stored, so none may ever change. No I/O.

A runner that is not a pod has an underscore in its name. No pod's name and no state of a run has one, so such a runner
cannot be mistaken for either.
"""

import base64
import hashlib
import json
import re
import secrets

from tidewheel.helpers import DNS_NAME, Json, derived_suffix

# The values of a run's runner label. While a run is assigned, the label holds its runner's name instead.
QUEUED, PENDING, FAILED, LOST, SUCCESSFUL, CANCELED = "queued", "pending", "failed", "lost", "successful", "canceled"
STATES = (QUEUED, PENDING, FAILED, LOST, SUCCESSFUL, CANCELED)
# The types of handler.
EVENT, ACTION, CALLBACK = "subjectEvent", "action", "actionCallback"

ORIGIN = "tidewheel.dev/origin"
"""An annotation that says what an object was created for, so that a duplicate for the same cause is recognised."""

ATTEMPT = "tidewheel.dev/attempt"
"""An annotation that is written together with a run's assignment, and shows that the attempt did begin."""

OCCURRENCE_OF = "tidewheel.dev/occurrence-of"
"""A label with the name of the recurring action for which an action was created."""

GAVE_UP = ATTEMPTS_EXHAUSTED, CALLBACK_TIMEOUT = "AttemptsExhausted", "CallbackTimeout"
"""The reasons for which the operator gives an action up."""

POD = "v1/Pod"
SECRET = "v1/Secret"
SERVICE_ACCOUNT = "v1/ServiceAccount"
ROUTE = "route.openshift.io/v1/Route"

TLS_SECRET = "anarchy-api-tls"
"""The Secret with the certificate that the operator makes for its runner pods."""

_NAME_CANDIDATES = 8
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_POD_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?")


def spec_hash(spec: Json) -> str:
    """The hash of a subject's spec, as Anarchy computes it."""
    text = json.dumps(spec, sort_keys=True, separators=(",", ":"))
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def name_prefix(owner: str, word: str | None = None) -> str:
    """The `generateName` of a run or an action."""
    return f"{owner}-" if word is None else f"{owner}-{re.sub(r'[^a-z0-9]', '-', word.lower())[:100]}-"


def derived_suffixes(owner_uid: str, origin: str) -> tuple[str, ...]:
    """The suffixes for an object with this owner and origin. Five characters can collide, so there are several."""
    return tuple(derived_suffix(owner_uid, origin, choice) for choice in range(_NAME_CANDIDATES))


def label_value(text: str) -> str:
    """Any text, made fit to be the value of a label."""
    return re.sub(r"[^-A-Za-z0-9_.]", "-", text)[:63].strip("-_.")


def can_be_name(text: str) -> bool:
    """Whether an object could have this name. Any other text must be kept out of a request's path."""
    return len(text) <= 253 and DNS_NAME.fullmatch(text) is not None


def can_be_holder(name: str) -> bool:
    """Whether a run's runner label could hold this as the name of a runner."""
    return name not in STATES and _LABEL_VALUE.fullmatch(name) is not None


def can_be_pod(name: str) -> bool:
    """Whether a runner's pod could have this name."""
    return name not in STATES and _POD_NAME.fullmatch(name) is not None


def account_name(runner: Json) -> str:
    """The name of the default service account of an AnarchyRunner's pods."""
    return f"anarchy-runner-{runner['metadata']['name']}"


def pod_name(runner: Json, serial: int) -> str:
    """The name of an AnarchyRunner's nth pod. It fits a label's value, and every replica derives the same."""
    return f"{account_name(runner)[:57].rstrip('.-')}-{derived_suffix(runner['metadata']['uid'], serial)}"


def local_name(hostname: str) -> str:
    """A new name for a local runner, so that it inherits no run from a process whose handler may still be stopping."""
    return f"local_{_readable(hostname)}_{secrets.token_hex(5)}"


def remote_name(runner: str) -> str:
    """The name under which a runner on another machine holds runs."""
    return f"remote_{runner}"


def all_in_one_name(hostname: str) -> str:
    """The name under which the all-in-one runner holds runs."""
    return hostname if can_be_holder(hostname) else f"host_{_readable(hostname)}_{derived_suffix(hostname)}"


def _readable(hostname: str) -> str:
    return re.sub(r"[^A-Za-z0-9-]", "-", hostname.partition(".")[0])[:40]
