"""The pytest plugin, used as an operator's author would use it."""

import importlib
import os
import subprocess
import sys
import textwrap

import pytest
import yaml

import tidewheel as tw
from tests.support.crds import loose_crd
from tests.support.kinds import CRDS
from tidewheel import kopf
from tidewheel.registry import Registry
from tidewheel.testing import eventually

TYPED = """
    from dataclasses import dataclass
    import tidewheel as tw

    @dataclass
    class Spec:
        size: int = 0

    class Crate(tw.Resource[Spec, Spec], group=GROUP, version="v1"):
        pass
"""
RECONCILER = """
    @tw.reconciler(Crate)
    async def crate(crate, ctx):
        ctx.logger.info("Measured %d.", crate.spec.size)
        return crate.spec
"""


@pytest.fixture
def module(tmp_path, monkeypatch, api, tw_namespace):
    """Import source as a new module, with registries that no other test shares."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("tidewheel.kopf._registry.handlers._default_registry", kopf.OperatorRegistry())
    names = []

    def make(*parts):
        names.append(name := f"{tw_namespace.replace('-', '_')}_{len(names)}")
        head = f"from tidewheel import kopf\nGROUP = '{tw_namespace}.example.com'\n"
        (tmp_path / f"{name}.py").write_text(head + "".join(map(textwrap.dedent, parts)))
        importlib.invalidate_caches()
        return importlib.import_module(name)

    with Registry().collecting():
        yield make
    for name in names:
        del sys.modules[name]
    for crd in api.list(CRDS):
        if crd["spec"]["group"] == f"{tw_namespace}.example.com":
            api.delete(f"{CRDS}/{crd['metadata']['name']}")


def config_map(name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {"id": name}}, "data": data}


def test_a_test_that_uses_no_fixture_loads_only_the_plugin(tmp_path):
    (tmp_path / "test_plain.py").write_text(
        "import sys\n"
        "def test_plain():\n"
        "    loaded = {name for name in sys.modules if name.startswith(('tidewheel', 'aiohttp'))}\n"
        "    assert loaded == {'tidewheel', 'tidewheel.testing', 'tidewheel.testing._plugin'}\n"
    )
    result = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_the_client_takes_an_object_through_its_life(tw_client):
    tw_client.create(config_map("a", x="1"))
    tw_client.apply(config_map("b", x="1"))
    tw_client.apply(tw_client.get("v1/ConfigMap", "b") | {"data": {"x": "2"}})
    assert tw_client.patch("v1/ConfigMap", "b", {"data": {"y": "3"}})["data"] == {"x": "2", "y": "3"}
    assert [each["kind"] for each in tw_client.list("v1/ConfigMap", labels={"id": "a"})] == ["ConfigMap"]
    with pytest.raises(tw.Conflict):
        tw_client.create(config_map("a"))
    with pytest.raises(tw.ApiError, match="unknown field"):
        tw_client.create(config_map("c") | {"date": {}})
    with pytest.raises(tw.NotFound, match="does not serve"):
        tw_client.exists("example.com/v1/Absent", "a")
    tw_client.delete("v1/ConfigMap", "a")
    assert not tw_client.exists("v1/ConfigMap", "a")


def test_a_timeout_shows_the_objects_and_the_log_but_no_secret(module, tw_operator, tw_client):
    code = module(TYPED, RECONCILER)
    tw_operator(code)
    tw_client.create(code.Crate("a", code.Spec(7)))
    tw_client.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": {"key": "c2VjcmV0"}})
    assert tw_client.wait_ready(code.Crate, "a").status.size == 7
    with pytest.raises(AssertionError) as caught:
        eventually(lambda: tw_client.get("v1/Secret", "s") and tw_client.get(code.Crate, "a").status.size == 8, 0)
    for part in ("kind: Crate", "size: 7", "key: (hidden)", f"[{tw_client.namespace}/a] Measured 7."):
        assert part in str(caught.value)
    assert "c2VjcmV0" not in str(caught.value)


def test_only_the_named_modules_run_and_an_operator_can_be_restarted(module, tw_operator, tw_client):
    types = module(TYPED)
    chosen = module(f"from {types.__name__} import Crate, tw\n", RECONCILER)
    module("@kopf.on.startup()\ndef start(**_): raise kopf.PermanentError('Not this one.')")
    tw_operator(chosen).stop()
    tw_client.create(types.Crate("a", types.Spec(1)))
    with pytest.raises(AssertionError, match="Crate a is progressing"):
        tw_client.wait_ready(types.Crate, "a", timeout=0)
    operator = tw_operator(chosen)
    tw_client.wait_ready(types.Crate, "a")
    assert "Measured 1." in operator.log


def test_hooks_are_in_force_as_soon_as_the_operator_has_started(module, tw_operator, tw_client):
    hooks = """
        @tw.defaulter(Crate)
        def fill(crate, admission):
            crate.spec.size = crate.spec.size or 5

        @tw.validator(Crate)
        def check(crate, admission):
            if crate.spec.size > 9:
                raise tw.Denied("Too large.")
    """
    code = module(TYPED, hooks)
    for name in ("a", "b"):
        operator = tw_operator(code)
        with pytest.raises(tw.ApiError, match="Too large"):
            tw_client.create(code.Crate(name, code.Spec(10)))
        assert tw_client.create(code.Crate(name, code.Spec())).spec.size == 5
        operator.stop()


def test_kopf_handlers_and_their_own_clients_reach_only_the_tests_cluster(
    module, request, monkeypatch, tw_cluster, tw_client, tmp_path
):
    from kubernetes import client

    # As if the module had loaded another kubeconfig at its import.
    monkeypatch.setattr(client.Configuration, "_default", client.Configuration(host=f"{tw_cluster.server}/elsewhere"))
    code = module("""
        import kubernetes

        @kopf.on.login()
        def login(**_):
            raise kopf.PermanentError("This must not run.")

        @kopf.on.create(GROUP, "v1", "greetings")
        def created(name, namespace, **_):
            kubernetes.client.CoreV1Api().create_namespaced_config_map(namespace, {"metadata": {"name": name}})
    """)
    (tmp_path / "crd.yaml").write_text(yaml.safe_dump(loose_crd("Greeting", "greetings", code.GROUP)))
    request.getfixturevalue("tw_operator")(code, crds=[tmp_path / "crd.yaml"])
    tw_client.create({"apiVersion": f"{code.GROUP}/v1", "kind": "Greeting", "metadata": {"name": "g"}})
    eventually(lambda: tw_client.exists("v1/ConfigMap", "g"))
    assert os.environ["KUBECONFIG"] == str(tw_cluster.kubeconfig)


def test_clients_that_a_module_created_at_its_import_reach_only_the_tests_cluster(tmp_path, tw_cluster, builtin):
    config = yaml.safe_load(tw_cluster.kubeconfig.read_text())
    config["clusters"][0]["cluster"]["server"] += "/elsewhere"
    (tmp_path / "elsewhere").write_text(yaml.safe_dump(config))
    (tmp_path / "test_clients.py").write_text(
        textwrap.dedent(f"""
            import kubernetes, pykube
            import tidewheel as tw

            kubernetes.config.load_kube_config()
            core = kubernetes.client.CoreV1Api()
            http = pykube.HTTPClient(pykube.KubeConfig.from_env())
            own = tw.SyncClient()
            first_namespace = own.namespace  # This makes it log in.

            def test_during(tw_operator):
                namespace = {builtin("configmaps").namespace!r}
                core.create_namespaced_config_map(namespace, dict(metadata=dict(name="a")))
                pykube.ConfigMap(http, dict(metadata=dict(name="b", namespace=namespace))).create()
                own.create(dict(apiVersion="v1", kind="ConfigMap", metadata=dict(name="c", namespace=namespace)))

            def test_afterwards():
                assert core.api_client.configuration.host.endswith("/elsewhere") and http.url.endswith("/elsewhere")
        """)
    )
    command = [sys.executable, "-m", "pytest", "--tw-kubeconfig", tw_cluster.kubeconfig]
    environment = {**os.environ, "KUBECONFIG": str(tmp_path / "elsewhere")}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert builtin("configmaps").get("a")
    assert builtin("configmaps").get("b")
    assert builtin("configmaps").get("c")


def test_a_module_given_by_name_gets_tidewheels_kopf(tmp_path):
    (tmp_path / "handlers.py").write_text("import kopf\n@kopf.on.event('pods')\ndef seen(**_): pass\n")
    script = "from tidewheel.testing._selection import select; print(select(['handlers'])[1]._handlers[0].id)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "seen\n"


def test_a_reconciler_runs_without_the_kopf_layer(tmp_path, tw_cluster, tw_namespace, module):
    (tmp_path / "crates.py").write_text(f"GROUP = '{tw_namespace}.example.com'" + textwrap.dedent(TYPED + RECONCILER))
    (tmp_path / "test_crates.py").write_text(
        textwrap.dedent(f"""
            import sys, pathlib, pytest
            from tidewheel.local import Cluster

            @pytest.fixture
            def tw_cluster():
                cluster = Cluster()
                cluster.server, cluster.token = {tw_cluster.server!r}, {tw_cluster.token!r}
                cluster.folder = folder = pathlib.Path({str(tw_cluster.folder)!r})
                cluster.kubeconfig, cluster.ca_file = folder / "kubeconfig", folder / "ca.crt"
                cluster.kubectl = folder / "bin/kubectl"
                return cluster

            @pytest.fixture
            def tw_namespace():
                return {tw_namespace!r}

            def test_crates(tw_operator, tw_client):
                tw_operator("crates")
                from crates import Crate, Spec

                tw_client.create(Crate("a", Spec(1)))
                tw_client.wait_ready(Crate, "a")
                import tidewheel.testing._replay.forkserver, tidewheel.testing._replay.session

                assert "tidewheel.kopf" not in sys.modules
        """)
    )
    result = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_an_operator_ignores_what_a_test_did_to_the_clusters_kubeconfig(
    module, tw_operator, tw_client, tw_cluster, tmp_path, monkeypatch
):
    edited = yaml.safe_load(tw_cluster.kubeconfig.read_text())
    edited["users"][0]["user"]["token"] = "another-user"
    (tmp_path / "kubeconfig").write_text(yaml.safe_dump(edited))
    monkeypatch.setattr(tw_cluster, "kubeconfig", tmp_path / "kubeconfig")
    code = module(TYPED, RECONCILER)
    tw_operator(code)
    tw_client.create(code.Crate("a", code.Spec(1)))
    assert tw_client.wait_ready(code.Crate, "a").status.size == 1


def test_an_operator_that_cannot_start_says_why(module, tw_operator):
    with pytest.raises(tw.TidewheelError, match="Nothing is declared"):
        tw_operator(module(""))
    with pytest.raises(tw.TidewheelError, match="The operator has failed"):
        tw_operator(module("@kopf.on.startup()\ndef start(**_): raise kopf.PermanentError('No licence.')"))
