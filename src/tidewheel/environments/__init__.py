"""Pools of ready, isolated copies of a Helm chart or of manifests.

An *EnvironmentClass* says what to install. An *Environment* is one copy of it, in a namespace of its own. Binding,
sizing and lifespans are left to pools, so run both: `tidewheel run -A -m tidewheel.pools -m tidewheel.environments`.

Importing this package declares the operator, with settings from the environment.
"""

import os as _os

from tidewheel.environments._operator import declare as _declare
from tidewheel.environments.settings import Settings as _Settings

_declare(_Settings.from_env(_os.environ))
