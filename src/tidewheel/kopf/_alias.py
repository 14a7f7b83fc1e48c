"""Makes `import kopf` give this package, even where Kopf itself is installed."""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tidewheel.objects.errors import TidewheelError

_PACKAGE = "tidewheel.kopf"
_PUBLIC_MODULES = ("cli", "lifecycles", "on", "testing")
_BODIES = "kopf._cogs.structs.bodies"

# What to use in place of each of Kopf's private modules, by the last part of its name.
_EQUIVALENTS = {
    "admission": "kopf.AdmissionError and kopf.on.validate",
    "bodies": "kopf.Body, kopf.Spec, kopf.Meta, kopf.Status and kopf.RawBody",
    "causes": "kopf.Reason, and the keyword arguments of handlers",
    "configuration": "kopf.OperatorSettings",
    "credentials": "kopf.ConnectionInfo and kopf.LoginError",
    "dicts": "kopf.FieldSpec and kopf.FieldPath",
    "diffbase": "kopf.DiffBaseStorage and its subclasses",
    "diffs": "kopf.Diff, kopf.DiffItem and kopf.DiffOperation",
    "ephemera": "kopf.Memo, kopf.Index and kopf.Store",
    "execution": "kopf.TemporaryError, kopf.PermanentError and kopf.ErrorsMode",
    "filters": "kopf.PRESENT and kopf.ABSENT",
    "handlers": "the decorators of kopf.on",
    "hierarchies": "kopf.adopt, kopf.label and kopf.append_owner_reference",
    "ids": "kopf.HandlerId",
    "indexing": "kopf.index, kopf.Index and kopf.Store",
    "invocation": "kopf.testing.KopfRunner, or a direct call of the handler",
    "lifecycles": "kopf.lifecycles",
    "loggers": "kopf.configure, kopf.LogFormat and kopf.ObjectLogger",
    "patches": "kopf.Patch",
    "piggybacking": "kopf.login_via_client and the other kopf.login_* functions",
    "posting": "kopf.event, kopf.info, kopf.warn and kopf.exception",
    "progress": "kopf.ProgressStorage and its subclasses",
    "references": "kopf.Resource and kopf.EVERYTHING",
    "registries": "kopf.OperatorRegistry and kopf.get_default_registry",
    "reviews": "kopf.UserInfo, kopf.Headers, kopf.SSLPeer and kopf.WebhookClientConfig",
    "runner": "kopf.testing.KopfRunner",
    "running": "kopf.run and kopf.operator",
    "stoppers": "kopf.DaemonStopped and kopf.DaemonStoppingReason",
    "subhandling": "kopf.execute",
    "typedefs": "kopf.Logger",
    "webhooks": "kopf.WebhookServer",
}
# These import as empty shells, so that the error can be about the module that was really wanted.
_SHELLS = {
    "kopf._cogs": ("aiokits", "clients", "configs", "helpers", "structs"),
    "kopf._core": ("actions", "engines", "intents", "reactor"),
    "kopf._kits": (),
}


def install() -> None:
    """Make `import kopf` give Tidewheel's Kopf API. Call it before anything imports `kopf`."""
    ours = sys.modules[_PACKAGE]
    if sys.modules.setdefault("kopf", ours) is not ours:
        raise TidewheelError(
            "Kopf itself has been imported already, and handlers declared with it would never run. "
            "Call tidewheel.kopf.install() before anything imports kopf."
        )
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


class _Shell(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if (self.__name__, name) == (_BODIES, "Body"):
            return sys.modules[_PACKAGE].Body
        return private_module(f"{self.__name__}.{name}")


def private_module(name: str) -> ModuleType:
    parent, _, last = name.rpartition(".")
    if name == _BODIES or name in _SHELLS or last in _SHELLS.get(parent, ()):
        return sys.modules.get(name) or _Shell(name)
    if last in _EQUIVALENTS:
        advice = f"Use {_EQUIVALENTS[last]}."
    elif last in sys.modules[_PACKAGE].__all__:
        advice = f"Use kopf.{last}."
    else:
        advice = f"Use {_EQUIVALENTS.get(parent.rpartition('.')[2], 'the public names of the module kopf')}."
    raise ImportError(f"{name} is private to Kopf, and Tidewheel does not have it. {advice}", name=name)


class _Finder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith("kopf.") or sys.modules.get("kopf") is not sys.modules.get(_PACKAGE):
            return None
        public = name.removeprefix("kopf.") in _PUBLIC_MODULES
        module = importlib.import_module(f"tidewheel.{name}") if public else private_module(name)
        return ModuleSpec(name, self, loader_state=module, is_package=not public)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        real = module.__spec__.loader_state
        if isinstance(real, _Shell):
            vars(real).update(__path__=[], __spec__=module.__spec__)
        # The import system returns whatever it finds here afterwards.
        sys.modules[module.__name__] = real
