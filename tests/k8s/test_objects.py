"""Generated classes, with no cluster."""

import copy
import pickle
import pprint
import subprocess
import sys
from datetime import UTC, datetime

import pytest

import tidewheel as tw
from tests.k8s.generate import PACKAGE
from tidewheel.k8s.apiextensions.v1 import JSONSchemaProps
from tidewheel.k8s.apps.v1 import Deployment, DeploymentSpec, DeploymentStatus, StatefulSet
from tidewheel.k8s.authentication.v1 import TokenRequestStatus
from tidewheel.k8s.coordination.v1 import LeaseSpec
from tidewheel.k8s.core import v1 as core
from tidewheel.k8s.discovery.v1 import EndpointSlice
from tidewheel.k8s.meta.v1 import LabelSelector
from tidewheel.objects.codec import plain_copy
from tidewheel.typed.resource import status_fields


def deployment(**container):
    pod = core.PodSpec(containers=[core.Container(name="web", **container)])
    return Deployment("web", DeploymentSpec(selector=LabelSelector(), template=core.PodTemplateSpec(spec=pod)))


def test_only_what_was_set_is_written():
    resources = core.ResourceRequirements(limits={"cpu": "100m", "pods": 2})
    web = deployment(image=None, ports=[core.ContainerPort(container_port=80, host_ip="::1")], resources=resources)
    assert web.status.available_replicas is None
    container = {
        "name": "web",
        "ports": [{"containerPort": 80, "hostIP": "::1"}],
        "resources": {"limits": {"cpu": "100m", "pods": 2}},
    }
    assert web.to_body() == {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web"},
        "spec": {"selector": {}, "template": {"spec": {"containers": [container]}}},
    }
    assert str(resources.limits["cpu"] * 3) == "300m"
    assert plain_copy({"a": [resources]}) == {"a": [container["resources"]]}
    assert core.Namespace("a").to_body() == {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a"}}
    lease = LeaseSpec(renew_time=datetime(2030, 1, 2, tzinfo=UTC))
    assert lease.to_body() == {"renewTime": "2030-01-02T00:00:00.000000Z"}


NEWER = {
    "apiVersion": "apps/v1",
    "kind": "StatefulSet",
    "metadata": {"name": "db", "namespace": "a"},
    "beside": [1],
    "spec": {
        "podManagementPolicy": "Sideways",
        "template": {
            "metadata": {"creationTimestamp": None},
            "spec": {"containers": [{"name": "a", "new": {"x": None}}, {"name": "b", "new": 2}]},
        },
        "volumeClaimTemplates": [
            {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "metadata": {"name": "data"},
                "spec": {"resources": {"requests": {"storage": "1024Mi"}}, "new": 3},
                "status": {"phase": "Pending"},
            }
        ],
    },
    "status": {
        "observedGeneration": 4,
        "new": 5,
        "conditions": [{"type": "A", "status": "True", "lastTransitionTime": "2030-01-02T03:04:05.123456789+00:00"}],
    },
}


def test_a_newer_or_incomplete_object_is_read_and_written_back_whole():
    db = StatefulSet.from_body(NEWER)
    assert (db.spec.pod_management_policy, db.spec.selector.match_labels) == ("Sideways", None)
    assert (db.status.replicas, db.status.observed_generation, db.status.conditions[0].type) == (0, 4, "A")
    assert db.spec.volume_claim_templates[0].spec.resources.requests == {"storage": tw.Quantity("1Gi")}
    assert db.to_body() == copy.deepcopy(db).to_body() == pickle.loads(pickle.dumps(db)).to_body() == NEWER

    first, second = db.spec.template.spec.containers
    db.spec.template.spec.containers = [second.__replace__(image="c"), first]
    db.spec.pod_management_policy = None
    db.spec.selector.match_labels = {"a": "b"}
    db.status.conditions[0].last_transition_time = datetime(2031, 1, 1, tzinfo=UTC)
    wanted = copy.deepcopy(NEWER)
    wanted["spec"]["template"]["spec"]["containers"] = [
        {"name": "b", "new": 2, "image": "c"},
        {"name": "a", "new": {"x": None}},
    ]
    del wanted["spec"]["podManagementPolicy"]
    wanted["spec"]["selector"] = {"matchLabels": {"a": "b"}}
    wanted["status"]["conditions"][0]["lastTransitionTime"] = "2031-01-01T00:00:00Z"
    assert db.to_body() == wanted
    assert first != core.Container(name="a") == core.Container(name="a", image=None)

    empty = EndpointSlice.from_body({"metadata": {"name": "e"}, "addressType": "IPv4", "endpoints": None})
    assert (empty.endpoints, empty.spec, empty.to_body()["endpoints"]) == ([], None, None)


def test_a_class_may_contain_itself():
    body = {"not": {"properties": {"a": {"$ref": "b", "items": [{}], "maximum": 1, "x-new": 1}}}}
    schema = JSONSchemaProps.from_body(body)
    assert schema.not_.properties["a"].ref == "b"
    assert schema.to_body() == body
    schema.not_ = schema
    with pytest.raises(tw.InvalidObject, match="contains itself"):
        schema.to_body()


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: deployment(imag="a"), TypeError, "Container has no field 'imag'. Did you mean 'image'?"),
        (lambda: core.Secret("a", stringData={}), TypeError, "Did you mean 'string_data'?"),
        (lambda: core.Secret(metadata={"name": "a"}), TypeError, "Secret takes its name first, and namespace="),
        (lambda: core.Secret("a", metadata={}), TypeError, "in place of metadata=."),
        (lambda: core.Container(image="a"), TypeError, "Container needs name."),
        (lambda: setattr(deployment().spec, "replica", 1), AttributeError, "Did you mean 'replicas'?"),
        (lambda: deployment().status.availble_replicas, AttributeError, "Did you mean 'available_replicas'?"),
        (
            lambda: deployment(env=[core.EnvVar(name="PORT", value=80)]).to_body(),
            tw.InvalidObject,
            "Deployment web is invalid: spec.template.spec.containers[0].env[0].value: Expected str, got int",
        ),
        (lambda: deployment(args="a b").to_body(), tw.InvalidObject, "args: Expected list, got str"),
        (lambda: core.ResourceRequirements(limits={"memory": "1GB"}), tw.InvalidObject, "limits[memory]: Expected a q"),
        (lambda: LeaseSpec(renew_time=datetime.min).to_body(), tw.InvalidObject, "with a time zone"),  # noqa: DTZ901
        (lambda: Deployment("a", core.PodSpec(containers=[])).to_body(), tw.InvalidObject, "DeploymentSpec, got PodS"),
        (lambda: Deployment.from_body({"spec": {"replicas": True}}), tw.InvalidObject, "replicas: Expected int"),
        (lambda: Deployment.from_body({"metadata": {"name": 1}}), tw.InvalidObject, "metadata.name: Expected `str`"),
        (lambda: Deployment.from_body({"status": "Up"}).status, tw.InvalidObject, "status: Expected dict, got str"),
        (lambda: status_fields(Deployment, {}), TypeError, "of Deployment must be DeploymentStatus, not dict."),
        (lambda: status_fields(core.Secret, {}), TypeError, "The status of Secret must be None, not dict."),
        (lambda: status_fields(Deployment, DeploymentStatus(replicas="1")), tw.InvalidObject, "status.replicas: Exp"),
    ],
)
def test_a_mistake_is_named(act, error, message):
    with pytest.raises(error) as raised:
        act()
    assert message in str(raised.value)


def test_a_returned_status_changes_only_the_fields_that_were_set():
    status = DeploymentStatus(replicas=1, ready_replicas=None)
    assert status_fields(Deployment, status) == {"replicas": 1, "readyReplicas": None}


def test_a_secret_shows_no_values():
    made = core.Secret("db", string_data={"user": "hunter2"})
    made.data = {"key": b"hunter2\xff"}
    assert made.to_body()["data"] == {"key": "aHVudGVyMv8="}
    read = core.Secret.from_body(made.to_body())
    assert (read.data, read.string_data) == ({"key": b"hunter2\xff"}, {"user": "hunter2"})
    shown = [TokenRequestStatus(token="hunter2", expiration_timestamp=None)]
    for each in (made, read, copy.deepcopy(read)):
        shown += [each, vars(each), each.data, each.string_data, each.data.copy(), each.data | {}, each.data.items()]
        shown += [each.string_data.values()]
    for bad in (
        core.Secret("db", data={"key": "hunter2"}).to_body,
        lambda: read.from_body({"data": {"key": "hunter2"}}),
    ):
        with pytest.raises(tw.InvalidObject, match=r"data\[key\]: Expected b") as raised:
            bad()
        shown += [raised.value, raised.value.__context__]
    assert "hunter2" not in f"{shown} {pprint.pformat(shown, width=10)} {list(map(str, shown))}"


def test_modules_load_only_when_asked_for_and_declare_nothing():
    modules = [f"tidewheel.k8s.{each.parent.name}.{each.stem}" for each in PACKAGE.glob("*/v*.py")]
    source = f"""
import importlib, sys, tidewheel as tw
tw.Resource, tw.reconciler
assert not [name for name in sys.modules if "k8s" in name or "generat" in name and "tidewheel" in name]
import tidewheel.k8s.apps.v1
assert "tidewheel.k8s.batch" not in sys.modules
modules = [importlib.import_module(name) for name in {modules}]
bases = (tw.GeneratedModel, tw.GeneratedResource)
classes = [each for base in bases for each in base.__subclasses__()]
assert len(classes) > 400 and not any(vars(each).get("_analysed") for each in classes)
for each in classes:
    each.from_body({{}}).to_body()
assert not tw.registry.current_registry().declarations
"""
    subprocess.run([sys.executable, "-c", source], check=True)
