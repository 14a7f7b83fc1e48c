"""What `tidewheel pool create` makes of its flags and files, and what it refuses, with no cluster."""

import base64
import json
import os

import pytest
import yaml

from tests.environments.sources import SHOP, body, chart, crd, job, workload, write
from tests.support.charts import RBAC
from tidewheel.environments.kinds import Chart, ClassSpec, EnvironmentClass
from tidewheel.environments.source.checks import check_class
from tidewheel.environments.source.errors import SourceError
from tidewheel.environments.source.helm import pack
from tidewheel.environments.source.rendering import Source
from tidewheel.environments.source.served import ServedKinds

SERVICE = body("Service", "web", spec={"ports": [{"name": "http", "port": 80}]})
ROLE = body("ClusterRole", "reader", f"{RBAC}/v1")
AS_SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "empty documents": lambda text: f"---\n# Nothing\n---\n{text}---\n\n---\n".encode(),
}


def ingress(host):
    rule = {"host": host, "http": {"paths": [{"path": "/"}]}}
    return body("Ingress", "web", "networking.k8s.io/v1", spec={"rules": [rule]})


def secret(text, namespace=None):
    return body("Secret", "url", namespace=namespace, data={"url": base64.b64encode(text.encode()).decode()})


@pytest.fixture
def dry_run(tidewheel):
    def run(*flags, name="shop"):
        return yaml.safe_load(tidewheel("pool", "create", name, "--dry-run", "-o", "yaml", *flags, stream="stdout"))

    return run


@pytest.fixture
def refusal(tidewheel):
    return lambda *flags, name="shop": " ".join(tidewheel("pool", "create", name, "--dry-run", *flags, code=2).split())


def test_the_flags_become_the_class(dry_run, tmp_path):
    policy = write(tmp_path / "policy", body("NetworkPolicy", "any", spec={"policyTypes": ["Egress"]}))
    flags = "--size=3 --max-per-namespace=2 --max-total=9 --lifespan=8h --max-lifespan=1d --sleep-after=90m --isolate"
    flags += " --time-zone=Asia/Tokyo --wake-at=@daily --quota=pods=5 --timeout=10m --export=WEB=service/web:http"
    flags += " --parameter=n=deployment/web:spec.replicas --parameter=tag=image:example.com:5000/web"
    printed = dry_run(
        "-f", write(tmp_path / "app.yaml", workload(), SERVICE), "--network-policy", policy, *flags.split()
    )
    assert (printed["apiVersion"], printed["metadata"]) == ("tidewheel.dev/v1", {"name": "shop"})
    assert printed["spec"] == {
        "manifests": [workload(), SERVICE],
        "parameters": {
            "n": {"target": "deployment/web:spec.replicas", "type": "integer"},
            "tag": {"target": "image:example.com:5000/web", "type": "string"},
        },
        "outputs": {"WEB": "service/web:http"},
        "size": 3,
        "limits": {"perNamespace": 2, "total": 9},
        "lifespan": {"default": "8h", "maximum": "24h"},
        "sleep": {"after": "1h30m", "wakeSchedule": "@daily", "timeZone": "Asia/Tokyo"},
        "timeout": "10m",
        "claimantRole": "edit",
        "podSecurity": "baseline",
        "quota": {"pods": "5"},
        "isolated": True,
        "networkPolicy": {"podSelector": {}, "policyTypes": ["Egress"]},
    }
    source = Source("shop", EnvironmentClass.from_body(printed).spec, "copy", {"n": 3, "tag": "$(TIDEWHEEL_NAMESPACE)"})
    spec = source.manifests(ServedKinds())[0]["spec"]
    assert spec["replicas"] == 3
    assert spec["template"]["spec"]["containers"][0]["image"] == "example.com:5000/web:$(TIDEWHEEL_NAMESPACE)"


def test_files_as_people_save_them_give_the_same_class(dry_run, tmp_path):
    manifests = write(
        tmp_path / "app.yaml", body("ConfigMap", "a", data={"text": "Grüße\nzwei\n", "n": "1e3"}), SERVICE
    )
    manifests.write_text(yaml.safe_dump_all(yaml.safe_load_all(manifests.read_text()), allow_unicode=True))
    (values := tmp_path / "values.yaml").write_text("greeting: |\n  Grüße\n  zwei\ndatabase: {storage: null}\n")
    helm = ("--helm", SHOP / "chart", "--parameter=n=web.replicas", "--values")
    clean = dry_run("-f", manifests), dry_run(*helm, values)
    assert clean[1]["spec"]["chart"]["values"] == [{"greeting": "Grüße\nzwei\n", "database": {"storage": None}}]
    assert clean[1]["spec"]["parameters"] == {"n": {"target": "web.replicas", "type": "integer"}}
    for save in AS_SAVED.values():
        for flags, file, expected in ((("-f",), manifests, clean[0]), (helm, values, clean[1])):
            (saved := tmp_path / "saved.yaml").write_bytes(save(file.read_text()))
            assert dry_run(*flags, saved) == expected


@pytest.mark.parametrize(
    ("bodies", "flags", "words"),
    [
        ([], "", "app.yaml has no objects"),
        ([SERVICE, SERVICE], "", "Service web is in the manifests 2 times"),
        ([{"kind": "Service"}], "", "app.yaml, document 1. It has no `apiVersion`"),
        (
            [ROLE, body("StorageClass", "fast", "storage.k8s.io/v1")],
            "",
            "ClusterRole. StorageClass fast is cluster-scoped",
        ),
        ([body("Namespace", "prod"), workload(namespace="prod")], "", "Namespace prod is cluster-scoped"),
        ([body("Namespace", "other"), SERVICE], "--allow-cluster-scoped=Namespace", "only the one namespace"),
        ([workload(namespace="a"), workload("db", namespace="b")], "", "Deployment web in a, Deployment db in b"),
        ([body("ConfigMap", "a", namespace="prod", data={"u": "db.prod.svc"})], "", "names a Service in the namespace"),
        ([secret("postgres://db.prod.svc.cluster.local/shop", "prod")], "", "Secret url names a Service"),
        ([SERVICE, secret("http://web.default.svc")], "", "names a Service in the namespace default"),
        ([SERVICE, body("ConfigMap", "a", namespace="prod", data={"u": "//web.prod:80"})], "", "names a Service in"),
        ([ingress("shop.example.com")], "", "Ingress web has the same address shop.example.com/ in every copy"),
        ([body("Service", "a", spec={"ports": [{"nodePort": 30001}]})], "", "Service a has the same nodePort 30001"),
        ([ROLE | {"rules": ["$(TIDEWHEEL_NAMESPACE)"]}], "--allow-cluster-scoped=clusterrole", "its own ClusterRole"),
        (
            [SERVICE, job("has-no-role")],
            "--export=A=service/db",
            "the Service db, which the source does not have. Its Services are: web",
        ),
        ([SERVICE], "--export=A=service/web:https", "the port https of the Service web"),
        ([SERVICE], "--export=A=secret/db", "Give secret/NAME:KEY"),
        ([SERVICE], "--export=namespace=service/web", "has the output namespace already"),
        ([SERVICE], "--export=a']}}=service/web", "cannot name an output"),
        ([workload()], "--parameter=tag=image:nginx", "The images are: example.com:5000/web"),
        ([workload()], "--parameter=n=Deployment/db:spec.replicas", "there is no Deployment db"),
        ([workload()], "--parameter=n=Deployment/web:spec.replcas", "has no such field"),
        ([workload()], "--parameter=n=Deployment/web:spec..replicas", "is not a path"),
        ([workload()], "--parameter=n=Deployment/web:metadata.name", "may not choose which object"),
        ([workload()], "--parameter=n=Deployment/web:spec", "not a single value"),
        ([workload()], "--parameter=n=replicas", "KIND/NAME:PATH or image:REPOSITORY"),
        ([workload()], "--parameter=n:list=Deployment/web:spec.replicas", "cannot be 'list'"),
        ([workload()], "--parameter=sleep=Deployment/web:spec.replicas", "kept for `tidewheel sleep`"),
        ([SERVICE], "--sleep-at=never", "is not a cron expression"),
        ([SERVICE], "--timeout=0s", "timeout must be at least 1s"),
        ([SERVICE], "--quota=cpu=lots", "The quota of cpu is not valid"),
        ([body("ConfigMap", "big", data={"a": "x" * 10**6})], "", "the limit is 1,000,000"),
    ],
)
def test_bad_manifests_and_flags_are_refused_by_name(refusal, tmp_path, bodies, flags, words):
    (path := tmp_path / "app.yaml").write_text("\n".join(map(json.dumps, bodies)))
    assert words in refusal("-f", path, *flags.split())


@pytest.mark.parametrize(
    ("bodies", "flags"),
    [
        ([ingress("$(TIDEWHEEL_NAMESPACE).example.com")], ""),
        ([SERVICE, body("ConfigMap", "a", namespace="prod", data={"web.prod.yaml": "settings.prod"})], ""),
        ([ROLE], "--allow-cluster-scoped=ClusterRole"),
        ([body("Namespace", "prod"), workload(namespace="prod")], "--allow-cluster-scoped=Namespace"),
        ([secret("https://kubernetes.default.svc", "default")], ""),
        ([SERVICE, secret("http://shared-web.default.svc")], ""),
        ([job("makes-it"), body("RoleBinding", "may", f"{RBAC}/v1")], "--export=A=secret/db:password"),
    ],
)
def test_what_copies_can_each_have_is_accepted(dry_run, tmp_path, bodies, flags):
    assert dry_run("-f", write(tmp_path / "app.yaml", *bodies), *flags.split())["spec"]["manifests"] == bodies


@pytest.mark.parametrize(
    ("template", "flags", "words"),
    [
        ("a: {{ .Values.absent.tag }}", "", "Helm cannot render the chart: test/templates/0.yaml:1"),
        (ROLE, "", "ClusterRole reader is cluster-scoped"),
        (ROLE, "--allow-cluster-scoped=ClusterRole", "Each copy needs its own ClusterRole reader"),
        (workload(namespace="kube-system"), "", "Deployment web is in the namespace kube-system"),
        (crd("example.com"), "--allow-cluster-scoped=CustomResourceDefinition", "only one release can own"),
        (SERVICE, "--parameter=tag=image.tga", "the chart has no such value"),
    ],
)
def test_a_bad_chart_is_refused(refusal, tmp_path, template, flags, words):
    assert words in refusal("--helm", chart(tmp_path, template, image={"tag": 1}), *flags.split())


async def test_a_chart_is_checked_for_the_cluster_s_version(tidewheel, tmp_path):
    with (chart(tmp_path, SERVICE) / "Chart.yaml").open("a") as file:
        file.write("kubeVersion: <1.30.0-0\n")
    wanted = EnvironmentClass("shop", ClassSpec(Chart(await pack(str(tmp_path)))))
    await check_class(wanted, ServedKinds(kube_version="v1.29.3-eks-1"))
    with pytest.raises(SourceError, match="kubeVersion"):
        await check_class(wanted, ServedKinds(kube_version="v1.30.1"))


def test_manifests_that_name_no_namespace_bind_their_own_accounts_and_not_those_in_default():
    subjects = [{"kind": "ServiceAccount", "name": "web", "namespace": each} for each in ("default", "monitoring")]
    spec = ClassSpec(manifests=[body("RoleBinding", "web", f"{RBAC}/v1", subjects=subjects)])
    (binding,) = Source("shop", spec, "copy").manifests(ServedKinds())
    assert [each["namespace"] for each in binding["subjects"]] == ["copy", "monitoring"]


def test_what_is_missing_is_named(refusal, tmp_path):
    (values := tmp_path / "values.yaml").write_text("a: [1\nb: 2\n")
    assert "values.yaml, line 2" in refusal("--helm", SHOP / "chart", "--values", values)
    assert "is a Helm chart. Give it to --helm" in refusal("-f", SHOP / "chart")
    assert "There is no chart at ./absent" in refusal("--helm", "./absent")
    assert "neither a chart's folder nor" in refusal("--helm", values)
    assert "cannot name a class" in refusal("-f", write(values, SERVICE), name="Shop")
    os.environ["PATH"] = ""
    assert "needs helm on PATH" in refusal("--helm", SHOP / "chart")
