"""What the chart renders, with no cluster."""

import json
import subprocess
import sys
from importlib.metadata import version

import pytest
import yaml

from tests.support.charts import CHART, Helm

MONITORED = {each: {"enabled": True} for each in ("serviceMonitor", "prometheusRule", "dashboard")}
SECRETS = {"apiGroups": [""], "resources": ["secrets"]}


@pytest.fixture(scope="module")
def helm(tmp_path_factory):
    return Helm(tmp_path_factory.mktemp("helm"), "home")


@pytest.fixture(scope="module")
def usual(helm):
    return helm.render(MONITORED)


def generated(part):
    return list(yaml.safe_load_all((CHART / f"generated/{part}.yaml").read_text()))


def rules(objects, kind, name):
    """By namespace."""
    return {each["metadata"].get("namespace"): each["rules"] for each in objects.get((kind, name), ())}


@pytest.mark.parametrize("part", ["pools", "environments", "lifecycle"])
def test_the_generated_files_are_what_the_code_declares(part):
    command = [sys.executable, "-m", "tidewheel", "manifests", "-m", f"tidewheel.{part}", "--namespace=tidewheel"]
    command += ["--env=TIDEWHEEL_RUNNERS_CONFIGMAP=runners"]
    command += [
        f"--kind=Resource{each}.poolboy.gpte.redhat.com=resource{each.lower()}s" for each in ("Pool", "Provider")
    ]
    printed = subprocess.run(command, env={}, capture_output=True, text=True, check=True)
    assert printed.stderr == ""
    assert list(yaml.safe_load_all(printed.stdout)) == generated(part), "Run `make chart`."


def test_the_commune_operator_is_off_by_default_and_is_what_the_code_declares(helm, usual):
    assert "commune" not in str(usual).lower()
    command = [sys.executable, "-m", "tidewheel", "manifests", "-m", "tidewheel.lifecycle", "--namespace=tidewheel"]
    printed = subprocess.check_output([*command, "--env=ANARCHY_COMPONENT=commune-operator"], env={})
    assert list(yaml.safe_load_all(printed)) == generated("communes"), "Run `make chart`."
    objects = helm.render({**MONITORED, "communes": {"enabled": True}})
    crds = {name: bodies for (kind, name), bodies in objects.items() if kind == "CustomResourceDefinition"}
    assert {len(bodies) for bodies in crds.values()} == {1}
    assert "anarchycommunes.anarchy.gpte.redhat.com" in crds
    assert "secrets" not in str(rules(objects, "ClusterRole", "tw-communes.home")[None])


def test_it_passes_lint_and_has_the_version_of_the_package(helm):
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=MONITORED)
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version("tidewheel")


@pytest.mark.parametrize("part", ["pools", "environments", "lifecycle"])
def test_an_operator_is_as_its_manifests_say(usual, part):
    own = {each["kind"]: each for each in generated(part)}
    for crd in (each for each in generated(part) if each["kind"] == "CustomResourceDefinition"):
        assert usual[crd["kind"], crd["metadata"]["name"]][0]["spec"] == crd["spec"]
    (granted,), declared = rules(usual, "ClusterRole", f"tw-{part}.home").values(), own["ClusterRole"]["rules"]
    added = {"pools": [["environments"], ["secrets"]], "environments": [["*"]], "lifecycle": []}
    assert granted[: len(declared)] == declared
    assert [each["resources"] for each in granted[len(declared) :]] == added[part]
    more = [each for each in rules(usual, "Role", f"tw-{part}.home")["home"] if each not in own["Role"]["rules"]]
    assert [each["resources"] for each in more] == ([["anarchysubjects"]] if part == "pools" else [])

    (deployment,) = usual["Deployment", f"tw-{part}"]
    pod, expected = (each["spec"]["template"]["spec"] for each in (deployment, own["Deployment"]))
    assert deployment["spec"]["replicas"] == 2
    assert pod["securityContext"] == expected["securityContext"]
    for key in expected["containers"][0].keys() - {"args", "env", "image"}:
        assert pod["containers"][0][key] == expected["containers"][0][key]
    assert f"--leader-elect=home/tw-{part}" in pod["containers"][0]["args"]
    assert usual["PodDisruptionBudget", f"tw-{part}"][0]["spec"]["selector"] == deployment["spec"]["selector"]


@pytest.mark.parametrize("part", ["pools", "environments", "lifecycle"])
def test_a_monitor_scrapes_its_operator_under_the_job_that_the_alerts_name(usual, part):
    (monitor,), (deployment,) = usual["ServiceMonitor", f"tw-{part}"], usual["Deployment", f"tw-{part}"]
    wanted = monitor["spec"]["selector"]["matchLabels"].items()
    services = [bodies[0] for (kind, _), bodies in usual.items() if kind == "Service"]
    (service,) = (each for each in services if wanted <= each["metadata"]["labels"].items())
    assert service["metadata"]["labels"][monitor["spec"]["jobLabel"]] == f"tidewheel-{part}"
    assert service["spec"]["selector"] == deployment["spec"]["selector"]["matchLabels"]
    assert service["spec"]["ports"][0]["name"] == monitor["spec"]["endpoints"][0]["port"]


def test_the_alerts_keep_to_their_namespace_and_the_dashboard_is_whole(usual):
    groups = usual["PrometheusRule", "tw"][0]["spec"]["groups"]
    names = ["tidewheel", "tidewheel-pools", "tidewheel-environments", "tidewheel-lifecycle"]
    assert [each["name"] for each in groups] == names
    for rule in (rule for group in groups for rule in group["rules"]):
        assert rule["expr"].count("{") == rule["expr"].count('{namespace="home", ') > 0
    stored = usual["ConfigMap", "tw-dashboard"][0]["data"]["tidewheel.json"]
    assert json.loads(stored) == json.loads((CHART / "monitoring/dashboard.json").read_text())


@pytest.mark.parametrize(("off", "left"), [("environments", ["pools", "lifecycle"]), ("pools", ["lifecycle"])])
def test_an_operator_that_is_not_installed_has_no_alerts(helm, off, left):
    groups = helm.render({**MONITORED, off: {"enabled": False}})["PrometheusRule", "tw"][0]["spec"]["groups"]
    assert [each["name"] for each in groups] == ["tidewheel", *(f"tidewheel-{part}" for part in left)]


def test_permissions_go_where_the_values_say(helm, usual):
    everywhere = {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["create"]}
    objects = helm.render(
        {
            "pools": {"rights": [SECRETS | {"namespaces": ["a", "1"]}, everywhere | {"clusterWide": True}]},
            "lifecycle": {"callbackBaseUrl": "https://example.com"},
            "runners": {"default": None, "big": {"rights": [SECRETS | {"namespaces": ["a"], "verbs": ["get"]}]}},
            "podSecurityContext": {"runAsUser": None},
        }
    )
    pooled = [SECRETS | {"verbs": ["get", "list", "watch", "create", "patch", "delete"]}]
    assert rules(objects, "Role", "tw-pools.home") == {
        **rules(usual, "Role", "tw-pools.home"),
        "a": pooled,
        "1": pooled,
    }
    (before,) = rules(usual, "ClusterRole", "tw-pools.home").values()
    assert rules(objects, "ClusterRole", "tw-pools.home") == {None: [*before, everywhere]}
    assert "routes" in str(usual["Role", "tw-lifecycle.home"])
    assert "routes" not in str(objects["Role", "tw-lifecycle.home"])
    assert rules(objects, "Role", "tw-runner-big.home") == {"a": [SECRETS | {"verbs": ["get"]}]}
    listed = objects["ConfigMap", "tw-runners"][0]["data"]
    assert listed.keys() == {"big"}
    pod = yaml.safe_load(listed["big"])["podTemplate"]["spec"]
    assert pod["automountServiceAccountToken"]
    assert "runAsUser" not in pod["securityContext"]


@pytest.mark.parametrize(("off", "words"), [("pools", ["pools", "claim"]), ("lifecycle", ["lifecycle", "anarchy"])])
def test_either_operator_can_be_left_out(helm, off, words):
    left_out = {each: {"enabled": False} for each in (off, "environments")}
    objects = helm.render({**MONITORED, **left_out, "dashboard": {}, "crds": {"install": False}})
    assert [kind for kind, _ in objects if kind in ("Deployment", "CustomResourceDefinition")] == ["Deployment"]
    assert [word for word in (*words, "environment") if word in str(objects)] == []


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"image": {}}, "Set image.repository"),
        ({"pools": {"replica": 3}}, "'replica' not allowed"),
        ({"pools": {"domain": "pools"}}, "/pools/domain"),
        ({"pools": {"rights": [SECRETS]}}, "missing property 'namespaces'"),
        ({"runners": {"default": {"rights": [SECRETS | {"clusterWide": True}]}}}, "missing property 'verbs'"),
        ({"lifecycle": {"env": [{"name": "ANARCHY_DOMAIN", "value": "a.b"}]}}, "sets ANARCHY_DOMAIN itself"),
    ],
)
def test_a_bad_value_is_named(helm, values, words):
    result = helm.attempt("template", "tw", CHART, values=values)
    assert result.returncode == 1
    assert words in result.stderr
