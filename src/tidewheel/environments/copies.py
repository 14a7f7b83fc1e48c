"""A summary of each class's Environments, which is kept up to date without decoding them all again."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple, Self

import tidewheel as tw
from tidewheel.environments.kinds import Environment, condition_of

NAMESPACE_STUCK = "NamespaceStuck"


class CopySummary(NamedTuple):
    """What a class needs to know of one Environment."""

    name: str
    created_at: datetime
    revision: str | None
    is_claimed: bool
    is_deleting: bool
    is_ready: bool
    reason: str
    message: str
    failure: str | None

    @classmethod
    def of(cls, environment: Environment) -> Self:
        meta, status, ready = environment.metadata, environment.status, condition_of(environment, "Ready")
        assert meta.creation_timestamp is not None
        is_deleting = meta.deletion_timestamp is not None
        return cls(
            name=meta.name,
            created_at=meta.creation_timestamp,
            revision=status.revision,
            is_claimed=environment.spec.claim_name is not None,
            is_deleting=is_deleting,
            is_ready=ready is not None and ready.status == "True" and not is_deleting,
            reason=ready.reason if ready else "",
            message=ready.message if ready else "",
            failure=status.failure,
        )

    @property
    def is_stuck(self) -> bool:
        return self.reason == NAMESPACE_STUCK


class CopiesByClass:
    """The view of Environments."""

    def __init__(self) -> None:
        self._by_class: defaultdict[str, dict[str, CopySummary]] = defaultdict(dict)
        self._class_names: dict[str, str] = {}

    def update(self, key: tuple[str | None, str], environment: Environment | None, /) -> None:
        name = key[1]
        if (before := self._class_names.pop(name, None)) is not None:
            del self._by_class[before][name]
        if environment is not None:
            self._by_class[environment.spec.class_name][name] = CopySummary.of(environment)
            self._class_names[name] = environment.spec.class_name

    def of(self, class_name: str) -> list[CopySummary]:
        return list(self._by_class.get(class_name, {}).values())


COPIES = tw.View(Environment, CopiesByClass)
