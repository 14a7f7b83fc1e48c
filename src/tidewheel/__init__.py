"""Write and run Kubernetes operators in Python."""

import importlib as _importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tidewheel.client.auth.credentials import CredentialsError
    from tidewheel.client.auth.in_cluster import own_namespace
    from tidewheel.client.errors import (
        ApiError,
        Conflict,
        EvictionBlocked,
        Forbidden,
        NotFound,
        RequestError,
        Unauthorized,
        Unreachable,
    )
    from tidewheel.client.fence import LeaseLost
    from tidewheel.client.public.changes import Change
    from tidewheel.client.public.client import Client, Token
    from tidewheel.client.public.commands import CommandFailed, CommandResult
    from tidewheel.client.public.sync import SyncClient
    from tidewheel.manager import Manager, run
    from tidewheel.objects.errors import TidewheelError
    from tidewheel.objects.quantities import Quantity
    from tidewheel.reconcilers.context.context import Context
    from tidewheel.reconcilers.context.service import ServiceContext
    from tidewheel.reconcilers.context.sync import SyncContext
    from tidewheel.reconcilers.declarations import Reconciler, reconciler, service
    from tidewheel.reconcilers.errors import NotCached, NotOwned, Paused, Pending, TerminalError
    from tidewheel.reconcilers.options import Index, Metric, Priority, View, serve_metrics
    from tidewheel.reconcilers.sources.reader import Reader
    from tidewheel.reconcilers.specs import Watch
    from tidewheel.reconcilers.webhooks.declarations import Admission, Denied, conversion, defaulter, validator
    from tidewheel.typed.definition import declare_crd
    from tidewheel.typed.errors import InvalidObject
    from tidewheel.typed.generated import GeneratedModel, GeneratedResource
    from tidewheel.typed.markers import Column, Condition, Field, Metadata, OwnerReference, Rule, Scale
    from tidewheel.typed.resource import Resource

__all__ = [
    "Admission",
    "ApiError",
    "Change",
    "Client",
    "Column",
    "CommandFailed",
    "CommandResult",
    "Condition",
    "Conflict",
    "Context",
    "CredentialsError",
    "Denied",
    "EvictionBlocked",
    "Field",
    "Forbidden",
    "GeneratedModel",
    "GeneratedResource",
    "Index",
    "InvalidObject",
    "LeaseLost",
    "Manager",
    "Metadata",
    "Metric",
    "NotCached",
    "NotFound",
    "NotOwned",
    "OwnerReference",
    "Paused",
    "Pending",
    "Priority",
    "Quantity",
    "Reader",
    "Reconciler",
    "RequestError",
    "Resource",
    "Rule",
    "Scale",
    "ServiceContext",
    "SyncClient",
    "SyncContext",
    "TerminalError",
    "TidewheelError",
    "Token",
    "Unauthorized",
    "Unreachable",
    "View",
    "Watch",
    "conversion",
    "declare_crd",
    "defaulter",
    "own_namespace",
    "reconciler",
    "run",
    "serve_metrics",
    "service",
    "validator",
]

# Each is imported on first use, so that a command or a Kopf operator loads none of them.
_HOMES = {
    "client.errors": (
        "ApiError",
        "Conflict",
        "EvictionBlocked",
        "Forbidden",
        "NotFound",
        "RequestError",
        "Unauthorized",
        "Unreachable",
    ),
    "client.auth.credentials": ("CredentialsError",),
    "client.fence": ("LeaseLost",),
    "client.public.changes": ("Change",),
    "client.public.client": ("Client", "Token"),
    "client.public.commands": ("CommandFailed", "CommandResult"),
    "client.public.sync": ("SyncClient",),
    "client.auth.in_cluster": ("own_namespace",),
    "manager": ("Manager", "run"),
    "objects.errors": ("TidewheelError",),
    "objects.quantities": ("Quantity",),
    "reconcilers.context.sync": ("SyncContext",),
    "reconcilers.context.context": ("Context",),
    "reconcilers.declarations": ("Reconciler", "reconciler", "service"),
    "reconcilers.options": ("Index", "Metric", "Priority", "View", "serve_metrics"),
    "reconcilers.specs": ("Watch",),
    "reconcilers.context.service": ("ServiceContext",),
    "reconcilers.errors": ("NotCached", "NotOwned", "Paused", "Pending", "TerminalError"),
    "typed.errors": ("InvalidObject",),
    "reconcilers.sources.reader": ("Reader",),
    "reconcilers.webhooks.declarations": ("Admission", "Denied", "conversion", "defaulter", "validator"),
    "typed.definition": ("declare_crd",),
    "typed.generated": ("GeneratedModel", "GeneratedResource"),
    "typed.markers": ("Column", "Condition", "Field", "Metadata", "OwnerReference", "Rule", "Scale"),
    "typed.resource": ("Resource",),
}

if not TYPE_CHECKING:  # Type checkers would take any misspelt name for one that this supplies.

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(_importlib.import_module(f"{__name__}.{module}"), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
