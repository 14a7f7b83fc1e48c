"""Claim an environment from a pool, keep it while it is in use, and release it."""

from tidewheel.claims._api import Claim, claim
from tidewheel.claims._environment import Environment
from tidewheel.claims._errors import ClaimError, ClaimFailed, ClaimLost, ClaimTimeout

__all__ = ["Claim", "ClaimError", "ClaimFailed", "ClaimLost", "ClaimTimeout", "Environment", "claim"]
