"""Conversion loses neither status nor spec, whichever version is stored."""

import json
import secrets
import subprocess
from dataclasses import astuple, dataclass, field, make_dataclass
from datetime import timedelta
from itertools import pairwise
from types import SimpleNamespace, new_class
from typing import Annotated, Literal

import pytest

import tidewheel as tw
from tests.reconcilers.webhooks.test_server import serve, sites  # noqa: F401
from tests.support import ApiError, eventually
from tidewheel.reconcilers.webhooks.admission import DefaulterChanges
from tidewheel.reconcilers.webhooks.conversion_review import Converter
from tidewheel.registry import Registry
from tidewheel.typed.resource import definition_of

KEPT = "tidewheel.dev/kept-status"


@dataclass
class OldRule:
    path: str


@dataclass
class Rule(OldRule):
    weight: int | None = None


@dataclass
class OldSpec:
    hosts: list[str] = field(default_factory=list)
    rules: list[OldRule] | None = None


@dataclass
class Spec:
    host: str
    replicas: Annotated[int, tw.Field(le=10)] = 1
    rules: list[Rule] | None = None
    limits: dict[str, int] | None = None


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
        tw.conversion(Old, Site)(
            lambda old: Site(old.metadata.name, Spec(old.spec.hosts[0] or None, 1, rules(old, Rule)))
        )
        tw.conversion(Site, Old)(lambda new: Old(new.metadata.name, OldSpec([new.spec.host], rules(new, OldRule))))
    return SimpleNamespace(registry=registry, group=group, old=Old, new=Site)


def rules(site, cls):
    return site.spec.rules and [cls(each.path) for each in site.spec.rules]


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
    # The API server takes up a webhook configuration a moment after storing it.
    old.create("probe", {"hosts": ["h"]})
    forgery = {"metadata": {"annotations": {KEPT: "{}"}}}
    eventually(lambda: "annotations" not in old.api.patch(old.path("probe"), forgery, dryRun="All")["metadata"])
    old.delete("probe")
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
    changes = DefaulterChanges(shown, instance := site.old.from_body(shown))
    instance.metadata.annotations = {"a": "b"}
    back = convert(site, changes.result(), "v2")
    assert (back["status"], back["metadata"]["annotations"]) == (FULL, {"a": "b"})


@pytest.mark.parametrize("site", ["v1", "v2"], indirect=True)
def test_a_status_too_large_to_keep_still_reads_and_refuses_the_write_that_would_lose_it(site, versions):
    old, new = versions
    new.create("a", {"host": "h"})
    large = {"phase": "b", "disk": "d" * 300_000}
    if definition_of(site.old).storage:
        with pytest.raises(ApiError, match=r"cannot be stored.*status\.disk"):
            new.patch("a", {"status": large}, "status")
        return
    new.patch("a", {"status": large}, "status")
    assert old.list()[0]["status"] == {"phase": "b"}
    for write in (lambda: old.patch("a", {"spec": {"hosts": ["i"]}}), lambda: old.replace(bare(old.get("a")))):
        with pytest.raises(ApiError, match=r"no place for status\.disk.*Write through v2"):
            write()
    assert new.patch("a", {"spec": {"host": "i"}})["status"] == large


def test_a_scratch_copy_keeps_the_spec_fields_that_do_not_fit(site):
    entry = {"operation": "Apply", "apiVersion": f"{site.group}/v1", "fieldsV1": {"f:spec": {"f:hosts": {}}}}
    body = stored(site, spec={"replicas": 7}, metadata={"name": "a", "managedFields": [entry]})
    assert "spec.host: Required" in convert(site, body, "v1")
    body["metadata"]["resourceVersion"] = "1"
    assert convert(site, body, "v1")["metadata"]["annotations"]["tidewheel.dev/kept-spec.v2"] == '{"replicas":7}'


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


@pytest.fixture(params=[False, True], ids=["no defaulter", "defaulter"])
def _defaulter(site, request):
    """The API server converts a write for it, and back, before the write has the stored status."""
    if request.param:
        with site.registry.collecting():
            tw.defaulter(site.new)(lambda site, _: site.metadata.labels.update(replicas=str(site.spec.replicas)))


@pytest.mark.parametrize("site", ["v1", "v2"], indirect=True)
@pytest.mark.usefixtures("_defaulter")
def test_kubectl_with_a_plain_file_loses_nothing_through_the_old_version(versions, cluster, tmp_path):
    old, new = versions

    def kubectl(*arguments, host, **parts):
        body = {"apiVersion": old.api_version, "kind": "Site", "metadata": {"name": "a"}, "spec": {"hosts": [host]}}
        command = [cluster.kubectl, f"--kubeconfig={cluster.kubeconfig}", f"--cache-dir={tmp_path}", *arguments]
        command += ["--validate=false", "-n", old.namespace, "-f", "-"]
        done = subprocess.run(command, input=json.dumps(body | parts), text=True, capture_output=True)
        assert done.returncode == 0, done.stderr

    new.create("a", {"host": "h", "replicas": 2})
    new.patch("a", {"status": FULL | {"disk": "earlier"}}, "status")
    outdated = {"name": "a", "annotations": old.get("a")["metadata"]["annotations"]}
    new.patch("a", {"spec": {"replicas": 7}})
    new.patch("a", {"status": FULL}, "status")
    for host, arguments, parts in [
        ("i", ["replace"], {}),
        ("i", ["replace", "--subresource=status"], {"status": SHOWN}),
        ("j", ["replace"], {"metadata": outdated, "status": {"phase": "a"}}),
        ("k", ["apply"], {"metadata": outdated}),
        ("l", ["apply"], {}),
        ("m", ["apply", "--server-side", "--force-conflicts"], {}),
    ]:
        kubectl(*arguments, host=host, **parts)
        seen = new.get("a")
        assert (seen["spec"], seen["status"]) == ({"host": host, "replicas": 7}, FULL), arguments
        assert seen["metadata"].get("labels", {"replicas": "7"}) == {"replicas": "7"}
    old.patch("a", {"metadata": {"annotations": None}})
    assert (apply(new, {"host": "n", "replicas": 3})["spec"]["replicas"], new.get("a")["status"]) == (3, FULL)


@pytest.mark.parametrize("site", ["v1", "v2"], indirect=True)
def test_a_change_to_an_item_that_cannot_be_recognised_is_refused(versions):
    old, new = versions
    one, other = {"path": "/a", "weight": 1}, {"path": "/b", "weight": 2}
    new.create("a", {"host": "h", "rules": [one, other]})
    with pytest.raises(ApiError, match=r"changes an item of spec\.rules .* Write through v2"):
        old.patch("a", {"spec": {"rules": [{"path": "/a"}, {"path": "/c"}]}})
    old.patch("a", {"spec": {"rules": [{"path": "/b"}, {"path": "/c"}, {"path": "/a"}]}})
    assert new.get("a")["spec"]["rules"] == [other, {"path": "/c"}, one]


@pytest.mark.parametrize("site", ["v1", "v2"], indirect=True)
def test_an_apply_sets_and_removes_a_field_that_another_managers_version_lacks(versions):
    old, new = versions
    apply(new, {"host": "h", "replicas": 2})
    old.patch("a", {"metadata": {"labels": {"x": "y"}}})
    for spec in [
        {"replicas": 2, "limits": {"a": 1, "b": 2}},
        {"replicas": 3, "limits": {"a": 1}},
        {"limits": {"a": 1}},
        {},
    ]:
        apply(new, {"host": "i"} | spec)
        seen = new.get("a")
        assert (seen["spec"], seen["metadata"].get("annotations")) == ({"host": "i", "replicas": 1} | spec, None)
        assert old.get("a")["metadata"].get("annotations", {}).keys() <= {"tidewheel.dev/kept-spec"}


@pytest.mark.parametrize("site", ["v1", "v2"], indirect=True)
def test_a_new_object_brings_only_kept_fields_that_their_version_accepts(versions):
    old, new = versions
    new.create("a", {"host": "h", "replicas": 7})
    copied = old.get("a")["metadata"]["annotations"]
    old.create("copy", {"hosts": ["h"]}, annotations=copied)
    forged = {key: text.replace("7", "70") for key, text in copied.items()}
    with pytest.raises(ApiError, match=r"spec\.replicas breaks its limit maximum: 10\. Create it through v2"):
        old.create("forged", {"hosts": ["h"]}, annotations=forged)
    new.create("own", {"host": "h"}, annotations=forged)
    old.patch("own", {"metadata": {"labels": {"x": "y"}}})
    assert [new.get(name)["spec"]["replicas"] for name in ("copy", "own")] == [7, 1]


@pytest.mark.parametrize(
    ("kind", "value", "violation"),
    [
        (Annotated[int, tw.Field(ge=1, lt=5)], 4, None),
        (Annotated[int, tw.Field(ge=1, lt=5)], 5, "spec.extra breaks its limit maximum: 5"),
        (Annotated[int, tw.Field(ge=1, lt=5)], 0, "minimum: 1"),
        (Annotated[float, tw.Field(multiple_of=0.1)], 0.3, None),
        (Annotated[float, tw.Field(multiple_of=0.1)], 0.35, "multipleOf"),
        (Annotated[list[str], tw.Field(max_length=1)], ["a", "b"], "maxItems"),
        (dict[str, list[Annotated[str, tw.Field(max_length=1)]]], {"k": ["a", "bb"]}, "spec.extra.k[1] breaks"),
        (Annotated[str, tw.Field(pattern="^a")], "b", "only the API server can check"),
        (Annotated[str, tw.Rule("self != 'b'", "no")], "b", "only the API server can check"),
        (Annotated[str, tw.Rule("self == oldSelf", "no")], "b", None),
        (timedelta, "1h", None),
        (int, 1, None),
        (int, "one", "spec.extra: Expected"),
        (OldRule, {}, "spec.extra.path: Required"),
    ],
)
@pytest.mark.parametrize("rule", ["self.spec.shared > 0", "!has(self.spec.extra)"])
def test_violations_in_a_kept_spec(kind, value, violation, rule):
    specs = [make_dataclass("Spec", [("shared", int), *more]) for more in ([], [("extra", kind | None, None)])]
    with Registry().collecting() as registry:

        class Old(tw.Resource[specs[0], None], group="a.b", version="v1", kind="Site"):
            pass

        class Site(tw.Resource[specs[1], None], group="a.b", version="v2", storage=True, rules=[tw.Rule(rule, "no")]):
            pass

        tw.conversion(Old, Site)(lambda old: Site("a", specs[1](old.spec.shared)))
        tw.conversion(Site, Old)(lambda new: Old("a", specs[0](new.spec.shared)))
    kept = json.dumps({"v2": {"uid": "", "had": {"extra": value}, "returned": {}}})
    body = Old("a", specs[0](1), annotations={"tidewheel.dev/kept-spec": kept}).to_body()
    found = " ".join(text for _, text in Converter(registry).kept_spec_violations(body))
    wanted = violation or ("spec has a rule" if "extra" in rule else None)
    assert wanted in found if wanted else found == ""


def test_a_version_on_the_way_gets_back_what_it_can_hold():
    specs = [make_dataclass("Spec", [(name, int, 0) for name in names]) for names in ("a", "ab", "abc")]
    with Registry().collecting() as registry:
        classes = [
            new_class("Site", (tw.Resource[spec, None],), {"group": "a.b", "version": f"v{n}", "storage": n == 1})
            for n, spec in enumerate(specs, 1)
        ]
        for low, high in pairwise(zip(classes, specs, strict=True)):
            tw.conversion(low[0], high[0])(lambda old, to=high: to[0]("a", to[1](*astuple(old.spec))))
            tw.conversion(high[0], low[0])(lambda new, to=low: to[0]("a", to[1](*astuple(new.spec)[:-1])))
    site = SimpleNamespace(registry=registry, group="a.b")
    oldest = convert(site, stored(site, apiVersion="a.b/v3", spec={"a": 1, "b": 2, "c": 3}), "v1")
    middle = convert(site, oldest, "v2")
    assert (oldest["spec"], middle["spec"]) == ({"a": 1}, {"a": 1, "b": 2})
    oldest = convert(site, middle | {"spec": {"a": 1, "b": 5}}, "v1")
    assert convert(site, oldest, "v3")["spec"] == {"a": 1, "b": 5, "c": 3}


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
