"""The reconciler of AnarchyCommunes: each gets a lifecycle installation in its own namespace.

A commune chooses only the number and size of its runners. Images, permissions and the rest of each pod come from this
operator, and nothing is made or granted outside the commune's namespace.
"""

import copy
from collections.abc import Callable

import tidewheel as tw
from tidewheel.helpers import DNS_LABEL, Json, dig, omit_none
from tidewheel.lifecycle.names import SERVICE_ACCOUNT, account_name
from tidewheel.lifecycle.pods.containers import RUNNER_CONTAINER
from tidewheel.lifecycle.resources import mapping, mappings, text
from tidewheel.lifecycle.settings import Settings
from tidewheel.manifests.installation import Installation, generate_manifests
from tidewheel.registry import Registry

_NAME = "tidewheel-lifecycle"
_DEPLOYMENT, _ROLE = "apps/v1/Deployment", "rbac.authorization.k8s.io/v1/Role"
_INSTALLED = (SERVICE_ACCOUNT, _ROLE, f"{_ROLE}Binding", "v1/Service", _DEPLOYMENT)
_DEFAULT_RUNNERS = {
    "default": {
        "minReplicas": 1,
        "maxReplicas": 10,
        "runLimit": 100,
        "consecutiveFailureLimit": 10,
        "scaleUpThreshold": 20,
    }
}
_DEFAULT_RESOURCES = {"requests": {"cpu": "100m", "memory": "256Mi"}}
_RUNNER_GRACE_SECONDS = 600
_NO_IMAGE = "The commune operator has no image to install. Set its TIDEWHEEL_COMMUNE_IMAGE."

_Declare = Callable[[Settings], None]


def declare(settings: Settings, declare_installation: _Declare) -> None:
    """Register the reconciler. `declare_installation` declares the operator that each commune is to get."""
    # The order in which the installed operator releases them.
    finalized = (settings.subject_kind, settings.action_kind, settings.run_kind, settings.governor_kind)

    @tw.reconciler(
        settings.commune_kind,
        name="communes",
        conditions=True,
        finalizer=settings.finalizer,
        owns=[*_INSTALLED, settings.runner_kind],
        # With these two, it need not itself be able to read the Secrets of every namespace.
        uses={_ROLE: ["bind", "escalate"], **{kind: ["get", "list", "watch"] for kind in finalized}},
    )
    async def communes(commune: Json, ctx: tw.Context) -> Json:
        objects = _objects(settings, declare_installation, commune)
        await _stop_anarchy(ctx, commune)
        # One by one, so that a name which another installation has taken stops this before a second operator starts.
        children = [await ctx.apply(body, prune=True) for body in objects]
        identities = ({key: child["metadata"][key] for key in ("name", "uid")} for child in children)
        kinds = ({key: body[key] for key in ("apiVersion", "kind")} for body in objects)
        return {"resources": [kind | identity for kind, identity in zip(kinds, identities, strict=True)]}

    @communes.cleanup
    async def wait_for_subjects(commune: Json, ctx: tw.Context) -> None:
        """Keep the installation while an object has a finalizer that only its operator would remove."""
        # If the operator is orphaned, or is going with its namespace, waiting would be of no use.
        operator = await ctx.follow(_DEPLOYMENT, _NAME)
        if operator is None or not _is_child(operator, commune) or "deletionTimestamp" in operator["metadata"]:
            return
        ours = {settings.finalizer, settings.subject_finalizer}
        for kind in finalized:
            for listed in await ctx.read_all(kind):
                if not ours.isdisjoint(listed["metadata"].get("finalizers") or ()):
                    # This wakes us when the object changes. If it has done so already, we must look again soon.
                    followed = await ctx.follow(kind, name := listed["metadata"]["name"])
                    is_same = dig(followed, "metadata", "resourceVersion") == listed["metadata"]["resourceVersion"]
                    message = f"It goes when its subjects have been deleted. It waits for the {listed['kind']} {name}."
                    raise tw.Pending(message, reason="SubjectsRemain", retry_after=3600 if is_same else 1)


async def _stop_anarchy(ctx: tw.Context, commune: Json) -> None:
    """Delete the Deployments that Anarchy made for this commune, or two operators would serve the namespace."""
    for entry in mappings(dig(commune, "status", "resources")):
        if entry.get("kind") == "Deployment" and (name := text(entry.get("name"))) not in ("", _NAME):
            found = await ctx.read(_DEPLOYMENT, name)
            if found is not None and _is_child(found, commune):
                await ctx.delete(found)
                ctx.event("Replaced", f"The Deployment {name} is deleted, since {_NAME} takes its place.")


def _is_child(body: Json, commune: Json) -> bool:
    return any(owner["uid"] == commune["metadata"]["uid"] for owner in body["metadata"].get("ownerReferences") or ())


def _objects(settings: Settings, declare_installation: _Declare, commune: Json) -> list[Json]:
    """The objects of a commune's installation, in the order in which to apply them."""
    if settings.commune_image is None:
        raise tw.TerminalError(_NO_IMAGE, reason="NoImage")
    *objects, deployment = _operator(settings, declare_installation, commune["metadata"]["namespace"])
    template = deployment["spec"]["template"]
    template["spec"] = omit_none(template["spec"] | settings.commune_pod_spec)
    runners = []
    for name, spec in sorted((mapping(commune["spec"].get("runners")) or _DEFAULT_RUNNERS).items()):
        if not DNS_LABEL.fullmatch(name):
            message = f"{name!r:.80} cannot name a runner. Use up to 63 lower-case letters, digits and hyphens."
            raise tw.TerminalError(message, reason="InvalidSpec")
        runners.append(runner := _runner(settings, name, mapping(spec), template["spec"]))
        # As a child, so that a runner cannot be named for the sake of an account that exists already.
        objects.append({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account_name(runner)}})
    return [*objects, deployment, *runners]


def _operator(settings: Settings, declare_installation: _Declare, namespace: str) -> list[Json]:
    """What `tidewheel manifests` prints for an operator that serves this namespace, with its Deployment last.

    The ClusterRole is left out. It only lets an operator notice kinds that are installed after its start.
    """
    installed = Settings(domain=settings.domain, version=settings.version, namespace=namespace, local_runners=0)
    env = {"ANARCHY_DOMAIN": settings.domain, "ANARCHY_VERSION": settings.version, "OPERATOR_NAMESPACE": namespace}
    installation = Installation(
        name=_NAME,
        namespace=namespace,
        image=settings.commune_image or "",
        code=["--module=tidewheel.lifecycle"],
        served=[namespace],
        kinds=(),
        env=env,
        replicas=1,
        shards=1,
    )
    with Registry().collecting() as registry:
        declare_installation(installed)
    objects, _ = generate_manifests(installation, registry, with_kopf=False)
    return [body for body in objects if body["metadata"].get("namespace") == namespace]


def _runner(settings: Settings, name: str, spec: Json, operator_pod: Json) -> Json:
    """An AnarchyRunner whose pods are confined as the operator's is, under an account without permissions."""
    pod = copy.deepcopy(operator_pod)
    del pod["serviceAccountName"]
    container = {
        "name": RUNNER_CONTAINER,
        "image": settings.runner_image or settings.commune_image,
        "env": [{"name": "HOME", "value": "/tmp"}, {"name": "RUNNER_DIR", "value": "/tmp/runner"}],
        "resources": spec.get("resources") or _DEFAULT_RESOURCES,
        **{key: pod["containers"][0][key] for key in ("securityContext", "volumeMounts")},
    }
    pod = {"terminationGracePeriodSeconds": _RUNNER_GRACE_SECONDS, **pod, "containers": [container]}
    fields = {key: value for key, value in spec.items() if key != "resources"} | {"podTemplate": {"spec": pod}}
    return {"apiVersion": settings.api_version, "kind": "AnarchyRunner", "metadata": {"name": name}, "spec": fields}
