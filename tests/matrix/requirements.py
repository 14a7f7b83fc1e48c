"""What pyproject.toml declares for users."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def users_requirements(extra="all"):
    """Return the packages that an installation with this extra, or with None, asks for."""
    found = []
    for each in map(Requirement, _PROJECT["optional-dependencies"][extra] if extra else _PROJECT["dependencies"]):
        if each.name == _PROJECT["name"]:
            found += [inner for name in sorted(each.extras) for inner in users_requirements(name)]
        else:
            found.append(each)
    return list(dict.fromkeys([*users_requirements(None), *found] if extra else found))


def lower_bound(requirement):
    """Return the version after `>=`, or None if there is none."""
    return next((each.version for each in requirement.specifier if each.operator == ">="), None)
