"""Generated kinds in an operator, and on a real API server."""

import base64
import json
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pytest

import tidewheel as tw
from tests.k8s.generate import PACKAGE, wanted_files
from tests.reconcilers.operators import conditions, message, source
from tests.support import eventually
from tests.support.typed import install_crd
from tidewheel import Quantity
from tidewheel.k8s.apiextensions.v1 import CustomResourceDefinition
from tidewheel.k8s.apps.v1 import StatefulSet, StatefulSetSpec
from tidewheel.k8s.coordination.v1 import Lease, LeaseSpec
from tidewheel.k8s.core import v1 as core
from tidewheel.k8s.flowcontrol.v1 import FlowSchema
from tidewheel.k8s.meta.v1 import LabelSelector, ObjectMeta
from tidewheel.k8s.rbac.v1 import ClusterRole
from tidewheel.local._programs import KUBERNETES
from tidewheel.manifests.crds import crds_of
from tidewheel.manifests.kinds import BUILTIN_KINDS
from tidewheel.manifests.permissions import Permissions
from tidewheel.objects.codec import copy_without_nulls
from tidewheel.reconcilers.webhooks.configurations import webhook_routes
from tidewheel.registry import Registry
from tidewheel.runtime.webhook.server import Call

TEMPLATE = core.PodTemplateSpec(
    metadata=ObjectMeta(labels={"app": "db"}),
    spec=core.PodSpec(
        containers=[core.Container(name="db", image="db", resources=core.ResourceRequirements(limits={"cpu": "0.5"}))]
    ),
)


async def test_the_package_is_not_behind_the_api_server(api, cluster):
    if ".".join(map(str, api.version())) != KUBERNETES:
        pytest.skip(f"The package is generated from Kubernetes {KUBERNETES}.")
    wanted = await wanted_files(cluster.kubeconfig, sorted({each.group or "core" for each in BUILTIN_KINDS}))
    found = {each.relative_to(PACKAGE).as_posix(): each.read_text("utf-8") for each in PACKAGE.glob("*/*.py")}

    # A patch release may reword a description.
    def code(files):
        return {name: re.sub(r'(?s)\s*""".*?"""\n', "\n", text) for name, text in files.items()}

    assert code(found) == code(wanted), "Run `make k8s`."


def test_the_server_takes_what_is_written_and_its_own_objects_come_back_whole(api, builtin, widgets):
    claim = core.PersistentVolumeClaimSpec(
        access_modes=["ReadWriteOnce"], resources=core.VolumeResourceRequirements(requests={"storage": "1.5Gi"})
    )
    spec = StatefulSetSpec(
        selector=LabelSelector(match_labels={"app": "db"}),
        replicas=0,
        template=TEMPLATE,
        volume_claim_templates=[core.PersistentVolumeClaim("data", claim)],
    )
    made = {
        builtin("statefulsets", "apps/v1"): StatefulSet("db", spec),
        builtin("leases", "coordination.k8s.io/v1"): Lease(
            "db", LeaseSpec(renew_time=datetime(2030, 1, 1, tzinfo=UTC))
        ),
        builtin("secrets"): core.Secret("db", data={"a": b"\xff", "empty": b""}, string_data={"b": "é"}),
    }
    read = [(type(new), api.create(kind.path(), new.to_body(), fieldValidation="Strict")) for kind, new in made.items()]
    db, _, secret = (cls.from_body(body) for cls, body in read)
    assert db.spec.template.spec.containers[0].resources == TEMPLATE.spec.containers[0].resources
    assert repr(db.spec.volume_claim_templates[0].spec.resources.requests) == "{'storage': Quantity('1536Mi')}"
    assert secret.data == {"a": b"\xff", "empty": b"", "b": "é".encode()}

    for cls, path in [
        (CustomResourceDefinition, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"),
        (ClusterRole, "/apis/rbac.authorization.k8s.io/v1/clusterroles"),
        (FlowSchema, "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas"),
        (core.Service, "/api/v1/namespaces/default/services"),
    ]:
        read += [(cls, each) for each in api.list(path)]
    for cls, body in read:
        found = cls.from_body(body)
        assert (found.status is None) == ("status" not in body)
        # Older servers give a claim template a null creationTimestamp, and a new FlowSchema has an empty status.
        written, stored = ({"status": {}} | copy_without_nulls(each) for each in (found.to_body(), body))
        assert written == {
            "apiVersion": written["apiVersion"],
            "kind": cls.__name__,
            **stored,
            "metadata": written["metadata"],
        }


OPERATOR = """
from tidewheel.k8s.apps.v1 import Deployment, DeploymentSpec
from tidewheel.k8s.batch.v1 import Job, JobSpec
from tidewheel.k8s.core.v1 import *
from tidewheel.k8s.meta.v1 import LabelSelector, ObjectMeta

@tw.reconciler(Widget, owns=[Secret, Deployment, Job], watches=[tw.Watch(ConfigMap, labels="tier=a")])
async def shop(widget, ctx):
    resources = ResourceRequirements(limits={"cpu": "0.5"})
    pod = PodSpec(containers=[Container(name="web", image="web", resources=resources)])
    template = PodTemplateSpec(metadata=ObjectMeta(labels={"a": "b"}), spec=pod)
    selector = LabelSelector(match_labels={"a": "b"})
    web = await ctx.apply(Deployment("web", DeploymentSpec(replicas=0, selector=selector, template=template)))
    pod.restart_policy = "Never"
    job = await ctx.apply(Job("job", JobSpec(template=template, suspend=True, ttl_seconds_after_finished=0)))
    if widget.spec.fail:
        key = (await ctx.read(Secret, "key")).data["key"]
        raise ValueError(f"{key} and {ctx.get(Secret, 'db').data['password'].decode()} are refused")
    await ctx.apply(Secret("db", string_data={"password": "correct-horse"}))
    limits = web.spec.template.spec.containers[0].resources.limits
    record("seen", cpu=str(limits["cpu"]), ttl=job.spec.ttl_seconds_after_finished, typed=repr(ctx.list(ConfigMap)))
    return Status(text_length=web.status.available_replicas or 0)

@tw.reconciler(Service, owns=[ConfigMap])
async def describe(service, ctx):
    for name in service.metadata.labels:
        await ctx.apply(ConfigMap(name, data={"port": str(service.spec.ports[0].port)}, labels={"tier": "a"}))
    record("described", as_dict=[each["data"] for each in ctx.list("v1/ConfigMap")])
"""


def test_an_operator_treats_a_generated_kind_as_it_does_a_string(widgets, builtin, run_operator):
    services, maps = builtin("services"), builtin("configmaps")
    builtin("secrets").create("key", data={"key": base64.b64encode(b"\xfe\xffbattery\xfe").decode()})
    services.create("s", {"ports": [{"port": 80}], "clusterIP": "None"}, labels={"first": ""})
    widgets.create("w", {})
    operator = run_operator(source(OPERATOR))
    seen = eventually(lambda: [call for call in operator.calls("seen") if "ConfigMap" in call["typed"]])
    assert (seen[0]["cpu"], seen[0]["ttl"]) == ("500m", 0)
    [managed] = [
        each["fieldsV1"]
        for each in builtin("deployments", "apps/v1").get("web")["metadata"]["managedFields"]
        if each["operation"] == "Apply"
    ]
    assert managed["f:spec"].keys() == {"f:replicas", "f:selector", "f:template"}

    # The reconciler is named after its function, keeps no conditions, and prunes although it returns no status.
    assert maps.get("first")["metadata"]["labels"]["tidewheel.dev/reconciler"] == "describe"
    services.patch("s", {"metadata": {"labels": {"first": None, "second": ""}}})
    eventually(lambda: maps.get("second") and not maps.get("first"))
    assert services.get("s")["status"] == {"loadBalancer": {}}
    assert {"port": "80"} in eventually(
        lambda: [each for call in operator.calls("described") for each in call["as_dict"]]
    )

    widgets.patch("w", {"spec": {"fail": "yes"}})
    eventually(lambda: conditions(widgets.get("w")).get("Ready") == ("False", "Error"))
    assert message(widgets) == "b'[redacted]' and [redacted] are refused"
    assert not re.search("correct-horse|battery", json.dumps(widgets.get("w")) + operator.log())


@dataclass
class DatabaseSpec:
    template: core.PodTemplateSpec
    claims: list[core.PersistentVolumeClaim] = field(default_factory=list)
    size: tw.Quantity = tw.Quantity("1Gi")
    limits: dict[str, tw.Quantity] = field(default_factory=lambda: {"cpu": Quantity(2)})


def test_a_class_of_ones_own_may_have_quantities_and_generated_parts(api, namespace, made_kinds):
    with Registry().collecting() as registry:

        class Database(tw.Resource[DatabaseSpec, None], group=f"{namespace}.example.com", version="v1"):
            pass

    [crd] = crds_of(registry)
    assert len(json.dumps(crd)) < 200_000
    databases = install_crd(api, crd, namespace, made_kinds)["v1"]
    new = Database("a", DatabaseSpec(TEMPLATE, [core.PersistentVolumeClaim("data")], tw.Quantity("2Gi")))
    assert Database.from_body(api.create(databases.path(), new.to_body(), fieldValidation="Strict")).spec == new.spec
    assert databases.create("b", {"template": {}})["spec"] == {
        "template": {},
        "claims": [],
        "size": "1Gi",
        "limits": {"cpu": 2},
    }
    with pytest.raises(Exception, match=r"spec\.size.*should match"):
        databases.create("c", {"template": {}, "size": "1GB"})


async def test_a_defaulter_changes_only_what_it_sets():
    with Registry().collecting() as registry:

        @tw.defaulter(core.Pod)
        def pin(pod, _):
            pod.spec.containers[0].image += ":1"

    body = {"metadata": {"name": "p"}, "spec": {"new": 1, "containers": [{"name": "a", "image": "a", "new": 2}]}}
    body |= {"apiVersion": "v1", "kind": "Pod", "status": {}}
    resource = {"group": "", "version": "v1", "resource": "pods"}
    request = {"resource": resource, "userInfo": {}, "operation": "CREATE", "object": body}
    [route] = webhook_routes(registry).values()
    [change] = json.loads(base64.b64decode((await route(Call("", {"request": request}, {}, {})))["response"]["patch"]))
    assert (change["path"], change["value"]) in [
        ("/spec/containers/0/image", "a:1"),
        ("/spec/containers", [{"name": "a", "image": "a:1", "new": 2}]),
    ]


def test_permissions_follow_from_a_generated_class():
    class Mouse(tw.GeneratedResource[None, None], group="example.com", version="v1", plural="mice", scope="Cluster"):
        pass

    with Registry().collecting() as registry:

        @tw.reconciler(Mouse, watches=[tw.Watch(core.Secret, namespace="a")], uses={"v1/Secret": ["delete"]})
        def feed(mouse, ctx): ...

    permissions = Permissions(BUILTIN_KINDS, ["b"], "b")
    permissions.add_reconcilers(registry)
    rules = permissions.rules()
    assert any("mice" in rule["resources"] for rule in rules[None])
    assert rules["a"] == [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list", "watch", "delete"]}]
    assert (permissions.notes, crds_of(registry)) == ([], [])
