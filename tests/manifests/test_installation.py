"""`tidewheel manifests`: what it derives, and that a real server finds it enough."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import yaml

from tests.support import eventually
from tests.support.kinds import CRDS, backdate_crd, served_kind
from tidewheel.client.discovery import Discovery
from tidewheel.manifests.kinds import BUILTIN_KINDS

EXAMPLES = Path(__file__).parents[2] / "examples"
READ = {"get", "list", "watch"}
DISCOVERY = {
    "customresourcedefinitions.apiextensions.k8s.io": {"list", "watch"},
    "apiservices.apiregistration.k8s.io": {"list", "watch"},
}


def manifests(*arguments):
    command = [sys.executable, "-m", "tidewheel", "manifests", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def bodies(result, kind=None):
    assert result.returncode == 0, result.stderr
    return [each for each in yaml.safe_load_all(result.stdout) if kind in (None, each["kind"])]


def granted(result, namespace=None):
    """The verbs for each resource, in a namespace's Role or in the ClusterRole."""
    roles = bodies(result, "Role" if namespace else "ClusterRole")
    return {
        f"{resource}.{rule['apiGroups'][0]}".rstrip("."): set(rule["verbs"])
        for role in roles
        if role["metadata"].get("namespace") == namespace
        for rule in role["rules"]
        for resource in rule["resources"]
    }


@pytest.fixture
def write(tmp_path):
    def write(source):
        (tmp_path / "my_operator.py").write_text(textwrap.dedent(source))
        return tmp_path / "my_operator.py"

    return write


@pytest.fixture
def deploy(cluster, api, proxy, make_namespace, made_kinds, namespace, tmp_path):
    """Apply an operator's manifests, then run its container's command with its ServiceAccount's token."""
    home = make_namespace(labels={f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")})
    log, processes = tmp_path / "log", []

    def kubectl(*arguments, text=None):
        command = [cluster.kubectl, "--kubeconfig", cluster.kubeconfig, "--cache-dir", tmp_path / "cache", *arguments]
        result = subprocess.run(command, input=text, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def deploy(file, *arguments, extra=()):
        result = manifests(file, "--name=op", f"--namespace={home}", *arguments)
        kubectl("apply", "--server-side", "--force-conflicts", "--warnings-as-errors", "-f", "-", text=result.stdout)
        for crd in bodies(result, "CustomResourceDefinition"):
            eventually(lambda crd=crd: backdate_crd(api, crd["metadata"]["name"]))
        eventually(lambda: api.list(f"/api/v1/namespaces/{home}/pods"))
        token = kubectl("create", "token", "op", "-n", home).strip()
        (container,) = bodies(result, "Deployment")[0]["spec"]["template"]["spec"]["containers"]
        flags = [each.replace("=:8080", "=127.0.0.1:0") for each in container["args"]]
        with log.open("wb") as output:
            environment = {"KUBECONFIG": str(proxy.kubeconfig_for({"token": token})), "HOME": str(tmp_path)}
            environment["OPERATOR_NAMESPACE"] = home
            command = [sys.executable, "-m", *container["command"], *flags, *extra]
            processes.append(subprocess.Popen(command, env=environment, stdout=output, stderr=output))
        return result

    deploy.home = home
    yield deploy
    for process in processes:
        process.kill()
        process.wait()
        print(log.read_text())


def refusals(proxy):
    assert proxy.requests(watch=True)
    return [(each.method, each.path) for each in proxy.requests() if each.status in (401, 403)]


@pytest.mark.parametrize("scope", ["namespace", "pattern"])
def test_the_web_application_runs_with_its_own_permissions(deploy, proxy, tw_client, nodes, scope):
    served = tw_client.namespace + "*" * (scope == "pattern")
    deploy(EXAMPLES / "webapp/webapp.py", f"--serve={served}")
    for body in yaml.safe_load_all((EXAMPLES / "webapp/shop.yaml").read_text()):
        eventually(lambda body=body: tw_client.create(body))
    tw_client.wait_ready("example.com/v1/WebApp", "shop")
    tw_client.patch("example.com/v1/WebApp", "shop", {"spec": {"replicas": 1}})
    tw_client.delete("v1/Service", "shop")
    tw_client.wait_ready("example.com/v1/WebApp", "shop")
    eventually(lambda: tw_client.exists("v1/Service", "shop"))
    assert refusals(proxy) == []


def test_remote_children_and_effects_need_no_further_permissions(
    deploy, proxy, write, widgets, builtin, namespace, make_namespace
):
    other = make_namespace()
    file = write(f"""
        import tidewheel as tw

        kinds = ["v1/ConfigMap", "scheduling.k8s.io/v1/PriorityClass"]

        @tw.reconciler("{widgets.group}/v1/Widget", owns=[tw.Watch(kind, cross_namespace=True) for kind in kinds])
        async def spread(widget, ctx):
            metadata = {{"name": "{other}", "namespace": "{other}"}}
            await ctx.apply({{"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": metadata}})
            await ctx.apply({{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}})

        @tw.reconciler("scheduling.k8s.io/v1/PriorityClass", owns=["v1/Secret"], fields="metadata.name={other}")
        async def announce(priority, ctx):
            await ctx.once("announce", lambda key: None)
        """)
    deploy(file, f"--serve={namespace}", f"--serve={other}", f"--kind=Widget.{widgets.group}=widgets")
    maps, priorities = builtin("configmaps").within(other), builtin("priorityclasses", "scheduling.k8s.io/v1")
    widgets.create("w", {})
    eventually(lambda: maps.get(other) and proxy.requests(method="PATCH", path=f"{deploy.home}/secrets/"))
    widgets.delete("w")
    eventually(lambda: not (widgets.get("w") or maps.get(other) or priorities.get(other)))
    assert refusals(proxy) == []


def test_a_kopf_operator_runs_with_its_own_permissions(deploy, proxy, write, make_kind, builtin, api, namespace):
    widgets = make_kind(namespaced=False)
    file = write(f"""
        import kopf

        @kopf.index("cm")
        def maps(name, **_):
            return name

        @kopf.on.create("{widgets.group}", "v1", "widgets")
        def created(body, maps, **_):
            kopf.info(body, reason="Made", message="Made.")
            return list(maps[None])

        @kopf.on.delete("widgets.{widgets.group}")
        def deleted(**_):
            pass

        @kopf.on.event("v1", "secrets")
        def seen(patch, **_):
            patch.metadata.labels["seen"] = "yes"
    """)
    builtin("configmaps").create("m")
    builtin("secrets").create("s")
    deploy(file, f"--serve={namespace}", f"--kind=Widget.{widgets.group}=widgets:Cluster")
    uid = widgets.create("w")["metadata"]["uid"]
    assert "m" in eventually(lambda: widgets.get("w")["status"]["created"])
    eventually(lambda: builtin("secrets").get("s")["metadata"]["labels"]["seen"])
    eventually(lambda: api.list("/api/v1/namespaces/default/events", fieldSelector=f"involvedObject.uid={uid}"))
    widgets.delete("w")
    eventually(lambda: widgets.get("w") is None)
    assert refusals(proxy) == []


def test_hooks_and_a_clean_up_run_with_their_own_permissions(deploy, proxy, write, api, tw_client, made_kinds, request):
    group = f"{tw_client.namespace}.example.com"
    file = write(f"""
        import tidewheel as tw

        class Old(tw.Resource[None, None], group="{group}", version="v1beta1", kind="Thing"): pass
        class Thing(tw.Resource[None, None], group="{group}", version="v1", storage=True): pass

        tw.conversion(Old, Thing)(lambda old: Thing(old.metadata.name, None))
        tw.conversion(Thing, Old)(lambda new: Old(new.metadata.name, None))
        tw.validator(Thing, operations=["DELETE"])(lambda thing, admission: None)

        class Pod(tw.Resource[None, None], group="", version="v1", external=True): pass
        class ReplicaSet(tw.Resource[None, None], group="apps", version="v1", external=True): pass

        # Nothing answers at the Service here, and the operator's pods are made all the same.
        tw.validator(Pod)(lambda pod, admission: None)
        tw.validator(ReplicaSet)(lambda replica_set, admission: None)

        @tw.reconciler(Thing)
        async def things(thing, ctx): pass

        @things.cleanup
        async def clean(thing, ctx): pass
    """)
    configuration = ("admissionregistration.k8s.io/v1/ValidatingWebhookConfiguration", f"op.{deploy.home}")
    request.addfinalizer(lambda: tw_client.delete(*configuration))
    result = deploy(file, extra=["--webhooks-listen=127.0.0.1:0"])
    made_kinds.append(eventually(lambda: served_kind(api, f"{group}/v1", "things", tw_client.namespace)))
    assert f"Writes of Pod are not reviewed in the namespaces kube-system, {deploy.home}," in result.stderr
    [validating] = bodies(result, "ValidatingWebhookConfiguration")
    assert [each["name"] for each in validating["webhooks"] if "namespaceSelector" in each] == [
        "pods.v1.core",
        "subresources.pods.v1.core",
        "replicasets.v1.apps",
        "subresources.replicasets.v1.apps",
    ]
    assert len(validating["webhooks"]) == 5
    assert [each["spec"]["replicas"] for each in bodies(result, "Deployment")] == [2]
    assert bodies(result, "PodDisruptionBudget")
    assert bodies(result, "Service")[0]["spec"]["ports"][0]["targetPort"] == 9443
    eventually(lambda: tw_client.get(*configuration)["webhooks"][0]["clientConfig"]["caBundle"])
    eventually(lambda: api.get(f"{CRDS}/things.{group}")["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"])
    tw_client.create({"apiVersion": f"{group}/v1", "kind": "Thing", "metadata": {"name": "t"}})
    assert tw_client.wait_ready(f"{group}/v1/Thing", "t")["metadata"]["finalizers"] == ["tidewheel.dev/thing"]
    assert refusals(proxy) == []


def test_a_reconciler_gets_what_it_declares_and_no_more(write):
    file = write("""
        import tidewheel as tw

        class Box(tw.Resource[None, None], group="example.com", version="v1"): pass

        @tw.reconciler(
            Box,
            owns=["networking.k8s.io/v1/Ingress"],
            watches=["v1/Node", "zoo.example/v1/Mouse", "zoo.example/v1/Fly"],
            uses={"v1/Pod": ["delete", "eviction:create", "exec:create", "portforward:get", "log:get"]},
        )
        async def box(box, ctx): pass
    """)
    result = manifests(file, "--serve=a", "--serve=b", "--kind=Mouse.zoo.example=mice:Cluster")
    assert granted(result) == {**DISCOVERY, "nodes": READ, "mice.zoo.example": READ}
    assert granted(result, "a") == granted(result, "b")
    assert granted(result, "a") == {
        "boxes.example.com": READ | {"patch"},
        "resourcequotas": {"list", "watch"},
        "boxes/status.example.com": {"patch"},
        "boxes/finalizers.example.com": {"update"},
        "ingresses.networking.k8s.io": READ | {"create", "patch", "delete"},
        "flies.zoo.example": READ,
        "pods": {"delete"},
        "pods/eviction": {"create"},
        "pods/exec": {"get", "create"},
        "pods/portforward": {"get", "create"},
        "pods/log": {"get"},
        "events": {"create", "patch"},
    }
    assert result.stderr.count("Note:") == 1
    assert "--kind Fly.zoo.example=PLURAL" in result.stderr
    (deployment,) = bodies(result, "Deployment")
    assert deployment["metadata"]["name"] == "my-operator"
    assert deployment["spec"]["replicas"] == 1


def test_a_service_gets_its_ports_and_permissions_in_its_namespace(write):
    file = write("""
        import tidewheel as tw

        @tw.service(
            namespace="home",
            watches=["v1/ConfigMap", tw.Watch("v1/Pod", namespace="away")],
            uses={"route.openshift.io/v1/Route": ["get"], "user.openshift.io/v1/User": ["get"], "v1/Pod": ["patch"]},
            exposes={"front": {"http": 8000}},
        )
        async def front(ctx): pass
    """)
    result, events = manifests(file), {"events": {"create", "patch"}}
    assert result.stderr == ""
    assert granted(result) == {**DISCOVERY, "users.user.openshift.io": {"get"}}
    assert granted(result, "home") == {"configmaps": READ, "routes.route.openshift.io": {"get"}, **events}
    assert granted(result, "away") == {"pods": READ | {"patch"}, **events}
    (service,), pod = bodies(result, "Service"), bodies(result, "Deployment")[0]["spec"]["template"]
    assert service["metadata"]["name"] == "front"
    ports = [{"name": "http", "port": 8000, "targetPort": "http"}]
    assert service["spec"] == {"selector": pod["metadata"]["labels"], "ports": ports}
    assert {"name": "http", "containerPort": 8000} in pod["spec"]["containers"][0]["ports"]


def test_a_port_that_the_pod_has_already_is_refused(write):
    file = write("""
        import tidewheel as tw

        @tw.service(exposes={"front": {"http": 8080}})
        async def front(ctx): pass
    """)
    result = manifests(file)
    assert (result.returncode, result.stdout) == (1, "")
    assert "exposes 'http' on 8080, and the pod has 'metrics' on 8080" in result.stderr


def test_a_vague_selector_gets_no_permissions_and_a_note(write):
    file = write("""
        import kopf

        def handler(**_): pass

        kopf.on.event("deploy")(handler)
        kopf.timer("example.com", "v1", "things", interval=1)(handler)
        kopf.on.event("widgets", id="no-group")(handler)
        kopf.on.event(category="all", id="category")(handler)
        kopf.on.event(kopf.EVERYTHING, id="everything")(handler)
        kopf.on.event(lambda resource: True, id="function")(handler)
    """)
    result = manifests(file)
    assert granted(result) == {
        **DISCOVERY,
        "deployments.apps": {"list", "watch"},
        "deployments/finalizers.apps": {"update"},
        "things/finalizers.example.com": {"update"},
        "things.example.com": READ | {"patch"},
        "things/status.example.com": {"patch"},
        "events": {"create", "patch"},
    }
    for name in ("no-group", "category", "everything", "function"):
        assert f"'{name}' gets NO PERMISSIONS" in result.stderr
    assert "clients of their own" in result.stderr


@pytest.mark.parametrize("flag", ["--name=1st", "--serve=Team", "--kind=mice"])
def test_a_bad_flag_is_named(flag):
    result = manifests(EXAMPLES / "webapp/webapp.py", flag)
    assert (result.returncode, result.stdout) == (2, "")
    assert flag.partition("=")[0] in result.stderr


async def test_the_table_of_built_in_kinds_is_the_servers(client, api):
    def facts(kind):
        return kind.group, kind.kind, kind.plural, kind.namespaced, "status" in kind.subresources, kind.shortcuts

    groups = {each.group for each in BUILTIN_KINDS}
    served = [each for each in await Discovery(client).refresh() if each.group in groups]
    known, found = set(map(facts, BUILTIN_KINDS)), set(map(facts, served))
    assert found - known == set()
    if api.version() >= (1, 34):  # An older server lacks the latest kinds.
        assert known - found == set()


@pytest.mark.parametrize("command", ["manifests", "crds"])
def test_an_operator_with_no_kopf_handler_does_not_load_the_kopf_layer(command):
    program = "import sys; sys.modules['tidewheel.kopf'] = None; from tidewheel.cli import main; main()"
    arguments = [sys.executable, "-c", program, command, EXAMPLES / "webapp/webapp.py"]
    assert bodies(subprocess.run(arguments, capture_output=True, text=True), "CustomResourceDefinition")
