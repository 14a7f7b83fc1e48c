"""A class's outputs, each of which names a Secret's key or a Service's address. No I/O."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tidewheel.environments.source.errors import SourceError
from tidewheel.environments.source.served import group_and_kind
from tidewheel.helpers import Json, dig
from tidewheel.objects.resources import BUILTIN_GROUPS

BUILT_IN_OUTPUTS = ("namespace", "services", "kubeconfig")
"""The keys that every summary has."""

_FORM = re.compile(r"(secret|service)/([a-z0-9][-a-z0-9.]*)(?::([-\w.]+))?", re.ASCII)


class Output(NamedTuple):
    """Where one output comes from. `part` is the Secret's key, or the name or number of the Service's port."""

    kind: str
    name: str
    part: str | None

    def is_in(self, body: Json) -> bool:
        """Whether the Secret has the key, or the Service the port."""
        if self.kind == "Secret":
            return any(self.part in (body.get(section) or ()) for section in ("data", "stringData"))
        return self.part is None or self.port_of(body) is not None

    def port_of(self, service: Json) -> int | None:
        ports = (each for each in dig(service, "spec", "ports") or () if isinstance(each, dict))
        return next(
            (each.get("port") for each in ports if self.part in (each.get("name"), str(each.get("port")))), None
        )

    def __str__(self) -> str:
        part = "" if self.part is None else f"the {'key' if self.kind == 'Secret' else 'port'} {self.part} of "
        return f"{part}the {self.kind} {self.name}"


def parse_output(name: str, text: str) -> Output:
    """Read an output's source. Raises `SourceError` if it has none of the forms."""
    if name in BUILT_IN_OUTPUTS:
        raise SourceError(f"Every copy has the output {name} already. Choose another name.")
    if not (parts := _FORM.fullmatch(text)) or (parts[1] == "secret" and not parts[3]):
        raise SourceError(f"The output {name} is {text!r}. Give secret/NAME:KEY, service/NAME or service/NAME:PORT.")
    return Output(parts[1].title(), parts[2], parts[3])


def check_outputs(outputs: Mapping[str, str], objects: Sequence[Json]) -> None:
    """Refuse an output that the source lacks, unless a custom resource or a pod with a role might make it."""
    may_make_more = any(
        each["kind"].endswith("RoleBinding") or group_and_kind(each)[0] not in BUILTIN_GROUPS for each in objects
    )
    for name, text in outputs.items():
        output = parse_output(name, text)
        candidates = {each["metadata"]["name"]: each for each in objects if group_and_kind(each) == ("", output.kind)}
        if not may_make_more and not (output.name in candidates and output.is_in(candidates[output.name])):
            known = f"Its {output.kind}s are: {', '.join(sorted(candidates)) or 'none'}."
            raise SourceError(f"The output {name} is {output}, which the source does not have. {known}")
