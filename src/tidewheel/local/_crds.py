"""Installs CRDs in a local cluster, so that their kinds can be used at once."""

import asyncio
from collections.abc import Sequence

from tidewheel.client.api import APPLY_PATCH, RestClient
from tidewheel.client.crds import NamesNotAccepted, wait_until_served
from tidewheel.client.discovery import Discovery
from tidewheel.client.errors import ApiError, Conflict
from tidewheel.local._host import ClusterError
from tidewheel.objects.codec import Json
from tidewheel.objects.resources import CRDS

_OPTIONS = {"fieldManager": "tidewheel-local", "force": "true", "fieldValidation": "Strict"}
_LONG_AGO = "2020-01-01T00:00:00Z"


async def install_crds(client: RestClient, crds: Sequence[Json], timeout: float = 60.0) -> None:
    """Create or update CRDs through an async client, and return once discovery lists all their served versions.

    Stored objects are kept, and so is a conversion webhook that an operator has set. It raises `ClusterError` if the
    server refuses a CRD, or takes more than `timeout` seconds over one. `Cluster.install_crds` is the blocking form.
    """
    discovery, name = Discovery(client), ""
    # `tidewheel crds` prints admission policies too.
    crds = [each for each in crds if not each.get("kind", "").startswith("ValidatingAdmissionPolicy")]
    try:
        for crd in crds:
            name = crd["metadata"]["name"]
            async with asyncio.timeout(timeout):
                await client.request("PATCH", CRDS.path(name=name), params=_OPTIONS, body=crd, content_type=APPLY_PATCH)
        for crd in crds:
            name = crd["metadata"]["name"]
            async with asyncio.timeout(timeout):
                while not await _backdate_established(client, await wait_until_served(client, discovery, name)):
                    pass
    except (ApiError, NamesNotAccepted) as error:
        raise ClusterError(f"The CRD {name} cannot be installed. {error}") from error
    except TimeoutError:
        raise ClusterError(f"The CRD {name} was not served within {timeout:g} s.") from None


async def _backdate_established(client: RestClient, crd: Json) -> bool:
    """Move the time at which the CRD was established into the past. Return false if the CRD has changed meanwhile.

    For a CRD's first seconds the server delays each create by 2 s so that its replicas can catch up, and here it has
    none.
    """
    established = next(each for each in crd["status"]["conditions"] if each["type"] == "Established")
    if established.get("lastTransitionTime") != _LONG_AGO:
        established["lastTransitionTime"] = _LONG_AGO
        try:
            await client.request("PUT", CRDS.path(None, crd["metadata"]["name"], "status"), body=crd)
        except Conflict:
            return False
    return True
