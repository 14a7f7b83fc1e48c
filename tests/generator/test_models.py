"""`tidewheel models`."""

import ast
import random
import sys
import types
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

import tidewheel as tw
from tests.support import eventually
from tests.support.typed import install_crd
from tidewheel.cli import main
from tidewheel.generator.names import field_names, singular
from tidewheel.k8s.core.v1 import Container
from tidewheel.typed.resource import definition_of

GADGETS = Path(__file__).with_name("gadgets.yaml")
SPEC = {
    "from": "here",
    "mode": 'say "hi"\\',
    "level": 2,
    "list": [1, 2.5],
    "str": None,
    "self": False,
    "port": "25%",
    "limits": {"cpu": 1, "memory": "1.5Gi"},
    "key": "/w==",
    "at": "2030-01-02T03:04:05.100000000+01:00",
    "anything": [{"a": None}],
    "gaps": ["a", None],
    "source": {"git": "a", "depth": {"of": 1}},
    "template": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": "b"}},
    "policies": [{"name": "a"}],
    "fallback": {},
} | {key: key for key in ("toBody", "podIP", "podIp", "pod_ip", "3des", "$ref", "größe", "名", "__class__")}


def models(*arguments, given=None):
    text = None if given is None else given if isinstance(given, str | bytes) else yaml.safe_dump_all(given)
    return CliRunner().invoke(main, ["models", *map(str, arguments)], input=text, catch_exceptions=False)


@pytest.fixture
def load(monkeypatch):
    def load(result):
        assert result.exit_code == 0, result.output
        monkeypatch.setitem(sys.modules, "made", module := types.ModuleType("made"))
        exec(compile(result.stdout_bytes, "made.py", "exec"), vars(module))
        return module

    return load


def crd(properties, kind="Thing", group="example.com", **schema):
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": properties, **schema}}}
    versions = [{"name": "v1", "schema": {"openAPIV3Schema": schema}}]
    spec = {"group": group, "names": {"kind": kind, "plural": "things"}, "scope": "Namespaced", "versions": versions}
    return {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": spec}


def test_an_awkward_kind_goes_to_the_server_and_back(load, api, cluster, namespace, made_kinds):
    group = f"{namespace}.example.com"
    text = GADGETS.read_text("utf-8").replace("example.com", group)
    made = load(from_file := models("-", given=text))
    gadgets = install_crd(api, list(yaml.safe_load_all(text))[1], namespace, made_kinds)["v1"]
    body = {"apiVersion": f"{group}/v1", "kind": "Gadget", "metadata": {"name": "g"}, "labels": ["a"], "spec": SPEC}
    body["status"] = {"observedGeneration": "abc", "conditions": ["Fine"]}

    stored = api.create(gadgets.path(), made.Gadget.from_body(body).to_body(), fieldValidation="Strict")
    gadget = made.Gadget.from_body(stored)
    spec = gadget.spec
    assert (spec.from_, spec.pod_ip, spec.list_, spec.key, spec.port) == ("here", "podIp", [1, 2.5], b"\xff", "25%")
    assert (spec.at, spec.limits["memory"] + "512Mi") == (datetime(2030, 1, 2, 2, 4, 5, 100_000, UTC), "2Gi")
    assert (gadget.labels_, gadget.status.conditions, gadget.status.observed_generation) == (["a"], ["Fine"], "abc")
    assert type(spec.fallback) is type(spec.policies[0]) is made.GadgetPolicy
    assert gadget.to_body() | {"metadata": {"name": "g"}} == body
    assert made.Gadget("h", made.GadgetSpec(from_="a")).to_body()["spec"] == {"from": "a"}
    assert made.GadgetV1Beta1.from_body(api.get(gadgets.path("g").replace("/v1/", "/v1beta1/"))).spec == SPEC
    assert definition_of(made.Gadget).resource.plural == "gadgetry"
    assert (made.Gadget.__doc__, "V1Alpha1" in from_file.stdout) == ('A gadget, which is "très" useful.', False)

    access = "--kubeconfig", cluster.kubeconfig
    eventually(lambda: "V1Beta1" in (text := models("--from-cluster", group, *access).stdout) and "Policy" in text)
    served = load(models("--from-cluster", f"{group}/v1", *access))
    assert not hasattr(served, "GadgetV1Beta1")
    assert served.GadgetSpec.__annotations__.keys() == made.GadgetSpec.__annotations__.keys()
    assert served.Gadget.from_body(stored).to_body() == gadget.to_body()
    assert definition_of(served.Gadget).resource == definition_of(made.Gadget).resource
    missing = models("--from-cluster", "bacth", *access)
    assert (missing.exit_code, "no schemas for the group 'bacth'. Did you mean batch?" in missing.stderr) == (1, True)


def test_the_output_does_not_depend_on_order_or_on_how_a_file_was_saved():
    other = crd({"a": {"type": "string"}}, "Gadget", "other.io")
    documents = [*yaml.safe_load_all(GADGETS.read_bytes()), other]
    text = yaml.safe_dump_all(documents, sort_keys=False)
    clean = models("-", given=text).stdout
    assert "class OtherGadget(" in clean
    for given in (
        documents[::-1] * 2,
        [{"kind": "List", "items": documents}],
        text.replace("\n", "\r\n").encode("utf-16"),
    ):
        assert models("-", given=given).stdout == clean


def test_text_from_a_schema_stays_text(load):
    pieces = ['"', '"""', "'''", "\\", "\n", "\r", "\0", "\u202e", "\u2028", "\\N{", " ", "#", "raise SystemExit", "😀"]
    chance = random.Random(1)
    texts = {"".join(chance.choices(pieces, k=chance.randrange(7))) for _ in range(300)}
    properties = {text: {"type": "string", "enum": [text], "description": text} for text in texts}
    result = models("-", given=[crd(properties, "Any", '"\nraise SystemExit', description='"""\nraise SystemExit\n"')])
    made = load(result)
    body = {text: text for text in texts}
    spec = made.Any_.from_body({"spec": body}).spec
    assert (spec.to_body(), len(vars(spec))) == (body, len(texts))
    assert all(line.isprintable() for line in result.stdout.split("\n"))
    assert not [node for node in ast.walk(ast.parse(result.stdout)) if isinstance(node, ast.Raise)]


def test_the_name_of_a_list_in_an_openapi_document_stays_out_of_the_source(load):
    things = {"type": "array", "items": {"properties": {"a": {"type": "string"}}}}
    made = load(models("-", given=[{"definitions": {"a.v1.Things": things, "A: pass\nraise SystemExit\n#": things}}]))
    assert made.Thing(a="b").to_body() == made.APassRaiseSystemExit(a="b").to_body() == {"a": "b"}


def test_a_folder_of_crds_may_have_a_kustomization(load, tmp_path):
    (tmp_path / "kustomization.yaml").write_text("resources: [things.yaml]")
    (tmp_path / "things.yaml").write_text(yaml.safe_dump(crd({"a": {"type": "string"}})))
    assert load(models(tmp_path)).ThingSpec(a="b").to_body() == {"a": "b"}


def test_an_openapi_document_may_have_references_and_unions(load):
    def ref(name):
        return {"$ref": f"#/definitions/{name}"}

    tree = {
        "children": {"type": "array", "items": ref("a.v1.Tree")},
        "container": ref("io.k8s.api.core.v1.Container"),
        "size": {"oneOf": [{"type": "boolean"}, {"type": "string"}]},
        "either": {"anyOf": [ref("a.v1.Tree"), {"type": "string"}]},
        "both": {"allOf": [ref("a.v1.Named"), {"properties": {"age": {"type": "integer"}}}]},
        "loop": ref("a.v1.Loop"),
    }
    definitions = {
        "a.v1.Tree": {"properties": tree},
        "a.v1.Named": {"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}}},
        "a.v1.Loop": {"type": "array", "items": ref("a.v1.Loop")},
        "io.k8s.api.core.v1.Container": {"properties": {"name": {"type": "string"}}},
        "a.v1.Forest": {
            "properties": {"metadata": {}, "spec": ref("a.v1.Tree")},
            "x-kubernetes-group-version-kind": [{"group": "a", "version": "v1", "kind": "Forest"}],
        },
    }
    made = load(result := models("-", given=[{"swagger": "2.0", "definitions": definitions}]))
    assert "Forest is taken to be namespaced, as forests" in result.stderr
    leaf = {"container": {"name": "c"}, "size": True, "either": {}, "both": {"name": "n", "age": 1}, "loop": [[[]]]}
    [child] = made.Forest.from_body({"spec": {"children": [leaf]}}).spec.children
    assert (type(child), child.container, child.both.age) == (made.Tree, Container(name="c"), 1)
    assert child.to_body() == leaf
    with pytest.raises(tw.InvalidObject, match="size: Expected bool or str, got int"):
        made.Tree(size=1).to_body()


_CHAIN = {f"s{n}": {"$ref": f"s{n + 1}"} for n in range(2000)}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("", "no served CustomResourceDefinition"),
        ("a: [", "Cannot read standard input"),
        (
            [crd({}) | {"apiVersion": "apiextensions.k8s.io/v1beta1"}],
            "document 1. Only CRDs of apiextensions.k8s.io/v1",
        ),
        ([crd({}) | {"spec": {}}], "missing required field `group`"),
        ([crd([])], "got `array` - at `$.spec.versions[0].schema.openAPIV3Schema.properties"),
        ([crd({}, "A(); B")], "Kubernetes allows no kind such as 'a(); b'"),
        ([crd({}), crd({"a": {}})], "document 2. It describes Thing of v1 in another way"),
        ([crd({"a": {"$ref": "Gone"}})], "refers to 'Gone', which none of the documents defines"),
        ([{"definitions": _CHAIN}], "more than a hundred levels deep"),
    ],
)
def test_bad_input_is_explained_and_nothing_is_printed(given, message):
    result = models("-", given=given)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


def test_names_read_as_python():
    keys = ["podIPs", "nonResourceURLs", "http01", "ipv6Only", "enableIPv6", "x-y", "class", "3des", "$", "TLSConfig"]
    wanted = "pod_ips non_resource_urls http01 ipv6_only enable_ipv6 x_y class_ field_3des field tls_config"
    names = field_names(keys, frozenset(["class"]))
    assert [names[key] for key in keys] == wanted.split()
    plurals = ["Rules", "Policies", "Matches", "Addresses", "Status", "Analysis", "Tls", "TLS", "Aliases"]
    assert list(map(singular, plurals)) == [
        *("Rule", "Policy", "Match", "Address", "Status", "Analysis", "Tls", "TLS", "Alias")
    ]
