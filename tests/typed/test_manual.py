"""The examples of docs/guides/resources.md, through the command line and through mypy."""

import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import yaml

from tests.k8s.test_manual import write_project
from tests.support import ApiError, eventually
from tests.support.typed import install_crd

ROOT = Path(__file__).parents[2]
EXAMPLES = "\n\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/resources.md").read_text(), re.DOTALL))

# Strict mypy reports an ignore that is not needed, so each of these must be the error that it names.
MISTAKES = """
from typing import assert_type

assert_type(shop.spec, SiteSpec)
assert_type(Site.from_body({}).status, SiteStatus)
assert_type(shop.metadata.labels, dict[str, str])
assert_type(shop.conditions[0], tw.Condition)
assert_type(upgrade(downgrade(shop)), Site)
Site("a", OldSpec("a"))  # type: ignore[arg-type]
shop.spec.hostName  # type: ignore[attr-defined]
tw.validator(SiteV1)(check_tier)  # type: ignore[arg-type]
tw.conversion(Site, SiteV1)(upgrade)  # type: ignore[arg-type]
tw.Watch(Site, labels="a", keys=lambda _, reader: [assert_type(each, Site).metadata.name for each in reader.list(Site)])
tw.Watch(Site, keys=lambda _, reader: reader.read_all(Site))  # type: ignore[attr-defined]

class Bare(tw.Resource[SiteSpec, None], group="example.com"):  # type: ignore[call-arg]
    pass
"""


def crds(folder, source):
    (folder / "sites.py").write_text(source)
    command = [sys.executable, "-m", "tidewheel", "crds", "sites.py"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_the_examples_pass_strict_mypy_and_mistakes_do_not(tmp_path):
    (tmp_path / "sites.py").write_text(EXAMPLES + MISTAKES)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", tmp_path / "sites.py"]
    command += write_project(tmp_path)
    cache = f"--cache-dir={ROOT / '.mypy_cache' / 'manual'}"
    result = subprocess.run([*command, cache], cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.usefixtures("admission_policies")
def test_the_examples_run_as_an_operator(tmp_path, api, namespace, made_kinds, run_operator, request):
    source = EXAMPLES.replace('group="example.com"', f'group="{namespace}.example.com"')
    crd, *policy = yaml.safe_load_all(crds(tmp_path, source).stdout)
    sites = install_crd(api, crd, namespace, made_kinds)
    for body, plural in zip(policy, ("validatingadmissionpolicies", "validatingadmissionpolicybindings"), strict=True):
        path = f"/apis/{body['apiVersion']}/{plural}"
        api.create(path, body, fieldValidation="Strict")
        request.addfinalizer(partial(api.delete, f"{path}/{body['metadata']['name']}"))

    def refusal():
        body = {"apiVersion": sites["v1"].api_version, "kind": "Site", "metadata": {"name": "a"}}
        try:
            return str(api.create(sites["v1"].path(), body | {"spec": {"address": "a:80"}}, dryRun="All"))
        except ApiError as error:
            return str(error)

    # Until the operator has started, only what needs no conversion may be written.
    eventually(lambda: "cannot be converted until its operator has started" in refusal())
    sites["v2"].create("early", {"hostName": "early.example.com"}, finalizers=["example.com/held"])
    with pytest.raises(ApiError, match="Start the operator"):
        sites["v1"].patch("early", {"spec": {"address": "a"}, "metadata": {"labels": {"a": "b"}}})
    sites["v2"].delete("early", force=True)

    unserved, operator = run_operator(source), run_operator(source, "--webhooks", "local")
    eventually(lambda: "Only the paid tier" in refusal())
    sites["v1"].create("a", {"address": "a.example.com"})
    spec = {"hostName": "a.example.com", "port": 443, "tier": "free", "headers": {}, "owner": "admin"}
    assert sites["v2"].get("a")["spec"] == spec
    sites["v2"].delete("a")
    assert operator.stop() == 0
    assert unserved.wait() != 0
    assert "needs --webhooks" in unserved.log()


def test_crds_prints_only_yaml_that_kubectl_reads_the_same(tmp_path, cluster):
    words = ["y", "n", "on", "1e3", "0o7", "1_0", ".5", "null", "a\nb"]
    source = f"""
import os, dataclasses, typing, kopf, tidewheel as tw
print("noise")
os.write(1, b"more noise")
kopf.on.create("things")(lambda **_: None)
@dataclasses.dataclass
class Spec:
    y: typing.Literal[*{words}]
class Point(tw.Resource[Spec, None], group="example.com", version="v1"): pass
"""
    result = crds(tmp_path, source)
    assert ("noise" in result.stdout, "more noise" in result.stderr) == (False, True)
    command = [cluster.kubectl, f"--kubeconfig={cluster.kubeconfig}", "create", "--dry-run=server", "-ojson", "-f-"]
    read = yaml.safe_load(
        subprocess.run(command, input=result.stdout, capture_output=True, text=True, check=True).stdout
    )
    spec = read["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    assert spec["properties"]["y"]["enum"] == words


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("", "declares no CRD"),
        (EXAMPLES.replace("@tw.conversion(Site, SiteV1)", ""), "Nothing converts Site from v2 to v1"),
        (
            EXAMPLES.replace("owner: str | None", "owner: complex | None"),
            "Site.spec.owner (SiteSpec.owner) has the type",
        ),
    ],
    ids=["empty", "unconverted", "inexpressible"],
)
def test_crds_prints_nothing_if_it_fails(tmp_path, source, complaint):
    result = crds(tmp_path, source)
    assert (result.returncode, result.stdout) == (1, "")
    assert complaint in result.stderr
