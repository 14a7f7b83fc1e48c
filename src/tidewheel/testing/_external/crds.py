"""Installs CRDs for the length of a test run. One that was there before is never changed or deleted."""

from collections.abc import Sequence
from contextlib import suppress

from tidewheel.client.api import APPLY_PATCH, RestClient
from tidewheel.client.crds import NamesNotAccepted, wait_until_served
from tidewheel.client.discovery import Discovery
from tidewheel.client.errors import ApiError, Conflict, NotFound
from tidewheel.client.watch import list_objects
from tidewheel.local import ClusterError
from tidewheel.objects.codec import Json, decode_json
from tidewheel.objects.resources import CRDS, ApiResource, Scope

RUN_LABEL = "tidewheel.dev/test-run"
FIELD_MANAGER = "tidewheel-test"

_OPTIONS = {"fieldManager": FIELD_MANAGER, "fieldValidation": "Strict"}


async def install_crds(client: RestClient, crds: Sequence[Json], run: str) -> set[str]:
    """Make these CRDs usable, and return the names of those that belong to this run."""
    own, discovery = set(), Discovery(client)
    for crd in (each for each in crds if each.get("kind", CRDS.kind) == CRDS.kind):
        name = crd["metadata"]["name"]
        try:
            if await _install(client, crd, run):
                own.add(name)
            await wait_until_served(client, discovery, name)
        except (ApiError, NamesNotAccepted) as error:
            raise ClusterError(f"The CRD {name} cannot be installed. {error}") from error
    return own


async def _install(client: RestClient, crd: Json, run: str) -> bool:
    """Create the CRD, update it if this run made it, or else check it. Return whether it belongs to this run."""
    name, labels = crd["metadata"]["name"], crd["metadata"].get("labels") or {}
    path, wanted = CRDS.path(name=name), crd | {"metadata": crd["metadata"] | {"labels": labels | {RUN_LABEL: run}}}
    try:
        stored = decode_json(await client.request("GET", path))
    except NotFound:
        # A conflict means that another worker of pytest-xdist has just created it.
        with suppress(Conflict):
            await client.request("POST", CRDS.path(), params=_OPTIONS, body=wanted)
            return True
        stored = decode_json(await client.request("GET", path))
    if "deletionTimestamp" in stored["metadata"]:
        raise ClusterError(f"The CRD {name} is being deleted. Run the tests again when it has gone.")
    is_own: bool = stored["metadata"].get("labels", {}).get(RUN_LABEL) == run
    wanted["metadata"]["uid"] = stored["metadata"]["uid"]
    # A dry run fills in the server's defaults, so that the two can be compared.
    options = _OPTIONS | {"force": "true"} | ({} if is_own else {"dryRun": "All"})
    applied = decode_json(await client.request("PATCH", path, params=options, body=wanted, content_type=APPLY_PATCH))
    if not is_own and applied["spec"] != stored["spec"]:
        raise ClusterError(
            f"The cluster already has the CRD {name}, and it differs from the test's. It is left as it is, since "
            "others may use it. Update or delete it yourself, or test on another cluster."
        )
    return is_own


async def crds_of_run(client: RestClient, run: str) -> list[Json]:
    """Return the CRDs that any process of this run has installed."""
    return [each.body() for each in (await list_objects(client, CRDS, Scope(labels=f"{RUN_LABEL}={run}"))).records]


async def delete_if_unused(client: RestClient, crd: Json) -> bool:
    """Delete a CRD unless its kind has objects, which would be deleted with it. Return whether it was deleted."""
    spec, metadata = crd["spec"], crd["metadata"]
    # A CRD whose names were not accepted is not served, and has no objects.
    with suppress(NotFound):
        for version in [each["name"] for each in spec["versions"] if each["served"]][:1]:
            path = ApiResource(spec["group"], version, spec["names"]["plural"]).path()
            if decode_json(await client.request("GET", path, params={"limit": "1"}))["items"]:
                return False
    with suppress(NotFound):
        await client.request(
            "DELETE", CRDS.path(name=metadata["name"]), body={"preconditions": {"uid": metadata["uid"]}}
        )
    return True
