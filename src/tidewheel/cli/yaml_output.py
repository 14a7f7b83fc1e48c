"""Prints manifests as YAML that kubectl reads back unchanged."""

from collections.abc import Iterable

import yaml

from tidewheel.objects.codec import Json


def as_yaml(bodies: Iterable[Json]) -> str:
    """Return one document for each object."""
    return yaml.dump_all(bodies, Dumper=_Dumper, sort_keys=False, explicit_start=True, width=120)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # kubectl reads y and n as booleans, and 1e3 and 0o7 as numbers, where PyYAML sees no need for quotes.
        is_ambiguous = data in ("y", "Y", "n", "N") or data.lstrip("+-.")[:1].isdigit()
        style = "|" if "\n" in data else "'" if is_ambiguous else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)
