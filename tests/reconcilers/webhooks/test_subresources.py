"""Writes through subresources, such as `kubectl scale`, call the hooks with the whole object."""

import re
import secrets
from contextlib import ExitStack
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import pytest

import tidewheel as tw
from tests.reconcilers.webhooks.serving import account_with, serving
from tests.support import ApiError, eventually
from tests.support.admission import review_of
from tests.support.kinds import CRDS
from tests.support.typed import install_crd
from tidewheel.k8s.apps.v1 import Deployment
from tidewheel.k8s.core.v1 import Pod
from tidewheel.manifests.crds import crds_of
from tidewheel.manifests.permissions import Permissions
from tidewheel.manifests.webhooks import webhook_permissions
from tidewheel.objects.codec import encode_json
from tidewheel.objects.records import Record
from tidewheel.reconcilers.webhooks.address import WebhookAddress
from tidewheel.reconcilers.webhooks.configurations import webhook_configurations
from tidewheel.reconcilers.webhooks.subresources import subresource_routes
from tidewheel.registry import Registry
from tidewheel.runtime.webhook.server import Call

BY_SIZE = tw.Scale(spec=".spec.size")
POD = {"containers": [{"name": "c", "image": "i", "resources": {"requests": {"cpu": "1"}}}]}


@dataclass
class Old:
    size: int = 0


@dataclass
class New:
    workers: int = 0
    spare: int = 0


@dataclass
class Status:
    replicas: int = 0


def external(group, kind, version="v1"):
    class External(tw.Resource[dict[str, Any], None], group=group, version=version, kind=kind, external=True):
        pass

    return External


def operator():
    """Hooks on a kind of its own that scales only in another version, on another project's kind, and on built-ins."""
    group, seen = f"g{secrets.token_hex(4)}.example.com", []
    with Registry().collecting() as registry:

        class FarmV1(tw.Resource[Old, Status], group=group, version="v1", kind="Farm", scale=BY_SIZE):
            pass

        class Farm(tw.Resource[New, Status], group=group, version="v2", storage=True):
            pass

        tw.conversion(FarmV1, Farm)(lambda old: Farm(old.metadata.name, New(old.spec.size)))
        tw.conversion(Farm, FarmV1)(lambda new: FarmV1(new.metadata.name, Old(new.spec.workers)))

        @tw.defaulter(Farm)
        def cap(farm, admission):
            if farm.spec.workers > 100:
                farm.spec.workers, farm.spec.spare = 8, 1

        @tw.validator(Farm)
        def check(farm, admission):
            seen.append((admission.old and admission.old.spec, farm.spec, admission.operation, admission.dry_run))
            admission.logger.info("Checked.")
            if farm.spec.workers == 13:
                raise tw.Denied("That is unlucky.")

        def limit(obj, admission):
            if "limited" in obj.metadata.labels and re.search(r"\b13\b", str(obj.to_body()["spec"])):
                raise tw.Denied("That is unlucky.")

        tw.validator(external(group, "Herd"))(limit)
        tw.validator(Deployment)(limit)
        tw.validator(Pod)(limit)

        @tw.defaulter(Deployment)
        def never_one(deployment, admission):
            if deployment.spec.replicas == 1:
                deployment.spec.replicas = 2

        @tw.validator(Pod, operations=["DELETE"])
        def keep(obj, admission):
            if "limited" in obj.metadata.labels:
                raise tw.Denied(f"It is kept, in a {'dry' if admission.dry_run else 'real'} run.")

    return SimpleNamespace(registry=registry, group=group, seen=seen)


def refusal(write, *arguments):
    try:
        write(*arguments)
    except ApiError as error:
        return str(error)
    return ""


def scale(kind, count, name="a", **query):
    return kind.api.patch(kind.path(name, "scale"), {"spec": {"replicas": count}}, **query)["spec"].get("replicas", 0)


def test_no_subresource_is_a_way_round_a_hook(
    api, cluster, namespace, made_kinds, make_kind, builtin, tmp_path, caplog
):
    caplog.set_level("INFO")
    made, limited = operator(), {"limited": "yes"}
    farms = install_crd(api, crds_of(made.registry)[0], namespace, made_kinds)
    herds, deployments, pods = (
        make_kind(kind="Herd", group=made.group),
        builtin("deployments", "apps/v1"),
        builtin("pods"),
    )
    [version] = api.get(f"{CRDS}/herds.{made.group}")["spec"]["versions"]
    version["subresources"]["scale"] = {"specReplicasPath": ".spec.of.cows", "statusReplicasPath": ".status.cows"}
    api.patch(f"{CRDS}/herds.{made.group}", {"spec": {"versions": [version]}})
    template = {"metadata": {"labels": {"a": "b"}}, "spec": POD}
    for name, labels in (("a", limited), ("free", None)):
        eventually(lambda: not refusal(lambda: pods.create(name, POD, labels=labels)))  # noqa: B023
        deployments.create(
            name, {"replicas": 0, "selector": {"matchLabels": {"a": "b"}}, "template": template}, labels=labels
        )
        herds.create(name, {"of": {"cows": 1}}, labels=labels)
    farms["v2"].create("a", {"workers": 1, "spare": 5})
    access = webhook_permissions(made.registry, WebhookAddress())
    access.cluster.extend(Permissions([], [], namespace).rules()[None])
    kubeconfig = account_with(api, access, namespace, cluster, tmp_path)

    def evict(name, **options):
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": options}
        return refusal(api.create, pods.path(name, "eviction"), body)

    with ExitStack() as stack:
        # Later tests must find the API server rid of the webhooks.
        stack.callback(eventually, lambda: not refusal(lambda: scale(deployments, 13, dryRun="All")))
        unconverted = {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
        stack.callback(api.patch, f"{CRDS}/farms.{made.group}", unconverted)
        stack.enter_context(serving(made.registry, kubeconfig))()
        # The API server may take up the webhooks before the conversion.
        whole = (New(1, 5), New(13, 5), "UPDATE", True)
        eventually(lambda: "unlucky" in refusal(lambda: scale(farms["v1"], 13, dryRun="All")) and whole in made.seen)
        assert (scale(farms["v1"], 0), made.seen[-1]) == (0, (New(1, 5), New(0, 5), "UPDATE", False))
        # The validator sees what is stored: the defaulter's count, and not its other change.
        eventually(lambda: scale(farms["v1"], 500, dryRun="All") == 8)
        assert (scale(farms["v1"], 500), made.seen[-1][1]) == (8, New(8, 5))
        assert farms["v2"].get("a")["spec"] == {"workers": 8, "spare": 5}
        logged = next(each for each in caplog.records if each.message == "Checked.")
        assert (logged.name, logged.k8s_ref["name"]) == (f"{__name__}.check", "a")

        for kind in (herds, deployments):
            eventually(lambda: "unlucky" in refusal(scale, kind, 13))  # noqa: B023
            assert (scale(kind, 13, "free"), scale(kind, 2), scale(kind, 0)) == (13, 2, 0)

        assert scale(deployments, 1) == 2

        debugger = {"spec": {"ephemeralContainers": [{"name": "d", "image": "i:13"}]}}
        assert "unlucky" in refusal(pods.patch, "a", debugger, "ephemeralcontainers")
        if api.version() >= (1, 33):
            [container] = pods.get("a")["spec"]["containers"]
            larger = {"spec": {"containers": [container | {"resources": {"requests": {"cpu": "13"}}}]}}
            assert "unlucky" in refusal(pods.patch, "a", larger, "resize")
        assert "kept, in a real run" in evict("a")
        assert "kept, in a dry run" in evict("a", dryRun=["All"])
        assert (evict("free"), "404" in evict("absent")) == ("", True)

        # A write that cannot be reviewed does not pass.
        role = f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{namespace}"
        api.patch(role, {"rules": [each for each in api.get(role)["rules"] if each["verbs"] != ["get"]]})
        eventually(lambda: "cannot read this Deployment" in refusal(lambda: scale(deployments, 3, dryRun="All")))
        assert "deployments/scale cannot be reviewed" in caplog.text


@pytest.mark.parametrize(
    ("group", "kind", "operations", "reviewed", "is_read"),
    [
        ("apps", "StatefulSet", ["UPDATE"], ["statefulsets/scale"], True),
        ("", "ReplicationController", ["UPDATE"], ["replicationcontrollers/scale"], True),
        ("apps", "StatefulSet", ["CREATE", "DELETE"], [], False),
        ("", "Secret", ["UPDATE", "DELETE"], [], False),
        ("", "Pod", ["UPDATE"], ["pods/ephemeralcontainers", "pods/resize"], False),
        ("", "Pod", ["DELETE"], ["pods/eviction"], True),
        ("example.com", "Herd", ["UPDATE"], ["herds/scale"], True),
        ("rbac.authorization.k8s.io", "Role", ["UPDATE"], ["roles/scale"], False),
    ],
)
def test_only_kinds_with_such_a_subresource_are_reviewed_there_and_read(group, kind, operations, reviewed, is_read):
    with Registry().collecting() as registry:
        tw.validator(external(group, kind), operations=operations)(lambda *_: None)
    address = WebhookAddress.parse("service:system/operator")
    [configuration] = webhook_configurations(registry, address.target)
    whole, *others = configuration["webhooks"]
    assert [rule["resources"][0] for each in others for rule in each["rules"]] == reviewed
    assert all(each.get("namespaceSelector") == whole.get("namespaceSelector") for each in others)
    assert any("get" in rule["verbs"] for rule in webhook_permissions(registry, address).cluster) == is_read


def test_a_hook_may_be_on_a_kind_that_was_declared_for_another_operator():
    with Registry().collecting():

        class Farm(tw.Resource[Old, Status], group="example.com", version="v1", scale=BY_SIZE):
            pass

    with Registry().collecting() as registry:
        tw.validator(Farm)(lambda *_: None)
    assert list(subresource_routes(registry, None)) == ["/validate/example.com/v1/farms/subresources"]


@pytest.mark.parametrize(
    ("strategy", "count", "answer"),
    [
        ("None", 2, "a defaulter's change of spec.note is left out"),
        ("None", 7, "cannot tell which field a scale changes"),
        ("Webhook", 2, "in v2, which has no scale subresource"),
    ],
)
async def test_the_sender_is_told_what_a_scale_through_another_version_cannot_do(strategy, count, answer):
    with Registry().collecting() as registry:
        tw.defaulter(external("example.com", "Herd", "v2"))(lambda herd, _: herd.spec.update(note="Scaled."))
    versions = [{"name": "v1", "subresources": {"scale": {"specReplicasPath": ".spec.cows"}}}, {"name": "v2"}]
    crd, metadata = {"conversion": {"strategy": strategy}, "versions": versions}, {"name": "a", "resourceVersion": "1"}

    async def read(resource, key):
        body = {"metadata": metadata, "spec": {"cows": count} if resource.plural == "herds" else crd}
        return Record(*key, "u", "1", False, encode_json(body))

    [route] = subresource_routes(registry, SimpleNamespace(read=read)).values()
    new, old = ({"metadata": metadata, "spec": {"replicas": each}} for each in (3, 2))
    herds = SimpleNamespace(group="example.com", version="v1", plural="herds")
    payload = review_of(herds, new, old, "UPDATE", subResource="scale", name="a")
    response = (await route(Call("", payload, {}, {})))["response"]
    assert (answer in str(response), response["allowed"], "patch" in response) == (True, "left out" in answer, False)
