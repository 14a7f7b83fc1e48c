"""Conversion loses neither status nor spec, whichever version is stored."""

import secrets
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Literal

import pytest

import tidewheel as tw
from tests.reconcilers.hooks.test_serving import serve, sites  # noqa: F401
from tests.support import ApiError, eventually
from tidewheel.reconcilers._registry import Registry
from tidewheel.reconcilers.hooks._converting import Converter
from tidewheel.reconcilers.hooks._overlaying import Overlay

KEPT = "tidewheel.dev/kept-status"


@dataclass
class OldSpec:
    hosts: list[str] = field(default_factory=list)


@dataclass
class Spec:
    host: str
    replicas: int = 1


@dataclass
class OldVolume:
    name: str
    state: str = ""


@dataclass
class Volume(OldVolume):
    size: int = 0


@dataclass
class OldStatus:
    phase: Literal["a", "b"] = "a"
    volumes: list[OldVolume] = field(default_factory=list)
    zones: dict[str, OldVolume] = field(default_factory=dict)
    seen: list[Literal["a", "b"]] = field(default_factory=list)


@dataclass
class Status:
    phase: Literal["a", "b", "c"] = "a"
    volumes: list[Volume] = field(default_factory=list)
    zones: dict[str, Volume] = field(default_factory=dict)
    seen: list[Literal["a", "b", "c"]] = field(default_factory=list)
    disk: str = ""


V, W = {"name": "v", "size": 1}, {"name": "w", "size": 2}
FULL = {"phase": "b", "volumes": [V, W], "zones": {"z": V}, "seen": ["c", "a"], "disk": "d"}
SHOWN = {"phase": "b", "volumes": [{"name": "v"}, {"name": "w"}], "zones": {"z": {"name": "v"}}, "seen": ["a"]}


@pytest.fixture
def site(request):
    group, stored = f"g{secrets.token_hex(4)}.example.com", getattr(request, "param", "v2")
    with Registry().collecting() as registry:

        class Old(tw.Resource[OldSpec, OldStatus], group=group, version="v1", kind="Site", storage=stored == "v1"):
            pass

        class Site(tw.Resource[Spec, Status], group=group, version="v2", storage=stored == "v2"):
            pass

        # An empty host stands for an object that was stored before the field was required.
        tw.conversion(Old, Site)(lambda old: Site(old.metadata.name, Spec(old.spec.hosts[0] or None)))
        tw.conversion(Site, Old)(lambda new: Old(new.metadata.name, OldSpec([new.spec.host])))
    return SimpleNamespace(registry=registry, group=group, old=Old)


@pytest.fixture
def versions(serve, sites):  # noqa: F811
    serve()
    old, new = sites["v1"], sites["v2"]

    def converts(kind, spec):
        body = {"apiVersion": kind.api_version, "kind": "Site", "metadata": {"name": "probe"}, "spec": spec}
        try:
            return kind.api.create(kind.path(), body, dryRun="All")["spec"].items() >= spec.items()
        except ApiError:
            return False

    eventually(lambda: converts(old, {"hosts": ["h"]}) and converts(new, {"host": "h"}))
    return old, new


def convert(site, body, version):
    request = {"uid": "1", "desiredAPIVersion": f"{site.group}/{version}", "objects": [body]}
    response = Converter(site.registry).answer({"request": request})["response"]
    return response["convertedObjects"][0] if "convertedObjects" in response else response["result"]["message"]


def stored(site, **parts):
    metadata = {"name": "a", "uid": "u"}
    return {"apiVersion": f"{site.group}/v2", "kind": "Site", "metadata": metadata, "spec": {"host": "h"}} | parts


def bare(body):
    return body | {"metadata": {key: body["metadata"][key] for key in ("name", "resourceVersion")}}


def apply(kind, spec):
    body = {"apiVersion": kind.api_version, "kind": "Site", "metadata": {"name": "a"}, "spec": spec}
    return kind.api.request(
        "PATCH", kind.path("a"), body, content_type="application/apply-patch+yaml", fieldManager="git", force="true"
    )


@pytest.mark.parametrize(
    ("had", "written", "wanted"),
    [
        ({}, {}, {}),
        ({"phase": "c"}, {}, {}),
        ({"phase": "c"}, {"phase": "a"}, {"phase": "a"}),
        (
            {},
            {"volumes": [{"name": "w", "state": "up"}, {"name": "x"}]},
            {"volumes": [W | {"state": "up"}, {"name": "x"}]},
        ),
        ({}, {"zones": {}}, {"zones": {}}),
        ({}, {"seen": ["b"]}, {"seen": ["b", "c"]}),
    ],
)
def test_what_a_version_cannot_hold_comes_back_under_the_writers_changes(site, had, written, wanted):
    shown = convert(site, stored(site, status=FULL | had), "v1")
    back = convert(site, shown | {"status": shown["status"] | written}, "v2")
    assert (back["status"], back["metadata"]) == (FULL | had | wanted, {"name": "a", "uid": "u"})


def test_a_copied_or_spoilt_annotation_restores_nothing(site):
    shown = convert(site, stored(site, status=FULL), "v1")
    for change in ({"uid": "other"}, {"annotations": {KEPT: "junk"}}):
        assert convert(site, shown | {"metadata": shown["metadata"] | change}, "v2")["status"] == SHOWN


def test_a_defaulter_that_replaces_the_annotations_leaves_the_kept_status(site):
    shown = convert(site, stored(site, status=FULL), "v1")
    changes = Overlay(shown, instance := site.old.from_body(shown))
    instance.metadata.annotations = {"a": "b"}
    back = convert(site, changes.wanted(), "v2")
    assert (back["status"], back["metadata"]["annotations"]) == (FULL, {"a": "b"})


def test_a_status_too_large_to_keep_is_reported_and_still_reads(site, caplog):
    shown = convert(site, stored(site, status={"phase": "b", "disk": "d" * 300_000}), "v1")
    assert (shown["status"], "annotations" in shown["metadata"]) == ({"phase": "b"}, False)
    assert "disk of Site a are too large" in caplog.text


def test_a_scratch_copy_keeps_the_spec_fields_that_do_not_fit(site):
    entry = {"operation": "Apply", "apiVersion": f"{site.group}/v1", "fieldsV1": {"f:spec": {"f:hosts": {}}}}
    body = stored(site, spec={"replicas": 7}, metadata={"name": "a", "managedFields": [entry]})
    assert "spec.host: Required" in convert(site, body, "v1")
    body["metadata"]["resourceVersion"] = "1"
    assert convert(site, body, "v1")["metadata"]["annotations"] == {"tidewheel.dev/kept-spec.v2": '{"replicas":7}'}


@pytest.mark.parametrize("site", ["v1", "v2"], indirect=True)
def test_every_kind_of_write_through_the_old_version_keeps_the_status(versions):
    old, new = versions
    new.create("a", {"host": "h"})
    new.patch("a", {"status": FULL}, "status")
    assert old.get("a")["status"] == SHOWN
    for write, changed in [
        (lambda: old.patch("a", {"metadata": {"labels": {"x": "y"}}}), {}),
        (lambda: old.api.request("PUT", old.path("a"), old.get("a") | {"spec": {"hosts": ["i"]}}), {}),
        (lambda: apply(old, {"hosts": ["j"]}), {}),
        (lambda: apply(new, {"host": "k"}), {}),
        (lambda: apply(old, {"hosts": ["l"]}), {}),
        (lambda: old.patch("a", {"status": {"phase": "a"}}, "status"), {"phase": "a"}),
        (lambda: old.api.request("PUT", f"{old.path('a')}/status", bare(old.get("a")) | {"status": SHOWN}), {}),
    ]:
        write()
        seen = new.get("a")
        assert (seen["status"], seen["metadata"].get("annotations")) == (FULL | changed, None)


def test_an_apply_across_versions_survives_a_function_that_raises_on_defaults(versions):
    old, new = versions
    for kind, spec in [(old, {"hosts": ["a"]}), (old, {"hosts": ["b"]}), (new, {"host": "c"})] * 2:
        assert apply(kind, spec)["spec"].items() >= spec.items()
        assert "annotations" not in new.get("a")["metadata"]
    with pytest.raises(ApiError, match="IndexError"):
        apply(old, {"hosts": []})
    assert new.get("a")["spec"]["host"] == "c"


def test_a_stored_object_that_lacks_a_required_field_is_no_scratch_copy(versions):
    old, new = versions
    for attempt in (lambda: apply(old, {"hosts": [""]}), lambda: old.get("a")):
        with pytest.raises(ApiError, match=r"spec\.host"):
            attempt()
    assert new.get("a")["spec"] == {"replicas": 1}
    new.delete("a")
