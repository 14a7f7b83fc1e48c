"""The examples of docs/guides/types.md. tests/typed/test_manual.py takes them through mypy, with its own."""

import re
from pathlib import Path

from click.testing import CliRunner

from tidewheel.cli import main
from tidewheel.registry import Registry

ROOT = Path(__file__).parents[2]
EXAMPLES = "\n\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/types.md").read_text(), re.DOTALL))

# Strict mypy reports an ignore that is not needed, so each of these must be the error that it names.
MISTAKES = """
from typing import assert_type

from gadgets import Gadget, GadgetSpec
from tidewheel.k8s.apps.v1 import DeploymentStatus
from tidewheel.k8s.core.v1 import Namespace

async def mistakes(shop: Shop, ctx: tw.Context) -> None:
    web = await ctx.apply(deployment(shop))
    assert_type(web.status, DeploymentStatus)
    assert_type(ctx.get(Secret, "a"), Secret | None)
    assert_type(ResourceRequirements(limits={"cpu": "1"}).limits, dict[str, tw.Quantity] | None)
    assert_type(Gadget("a", GadgetSpec(from_="a", limits={"cpu": 1}), labels_=["a"]).spec.port, int | str | None)
    Namespace("a", labels={"a": "b"})
    web.status.availble_replicas  # type: ignore[attr-defined]
    web.spec.replica = 1  # type: ignore[attr-defined]
    Container(name="a", imag="b")  # type: ignore[call-arg]
    Container(image="b")  # type: ignore[call-arg]
    Container(name="a", image_pull_policy="always")  # type: ignore[arg-type]
    Secret("a", stringData={})  # type: ignore[call-arg]
    Secret("a", data={"a": "b"})  # type: ignore[dict-item]
    Secret("a").dat  # type: ignore[attr-defined]
    Deployment("a", PodSpec(containers=[]))  # type: ignore[arg-type]
    await ctx.apply(Secret("a")) + 1  # type: ignore[operator]

async def wrong(shop: Shop, ctx: tw.Context) -> DeploymentStatus:
    return DeploymentStatus()

def plain(web: Deployment, ctx: tw.SyncContext) -> DeploymentStatus | None:
    return None

async def nothing(secret: Secret, ctx: tw.Context) -> None: ...

tw.reconciler(Shop)(wrong)  # type: ignore[arg-type]
assert_type(tw.reconciler(Deployment)(plain), tw.Reconciler[Deployment])
assert_type(tw.reconciler(Secret)(nothing), tw.Reconciler[Secret])
"""


def write_project(folder):
    """Write the examples, the mistakes and a generated module, and return their paths."""
    generated = CliRunner().invoke(main, ["models", str(ROOT / "tests/generator/gadgets.yaml")])
    (folder / "gadgets.py").write_bytes(generated.stdout_bytes)
    (folder / "shops.py").write_text(EXAMPLES + MISTAKES)
    return folder / "gadgets.py", folder / "shops.py"


def test_the_examples_run():
    with Registry().collecting():
        exec(EXAMPLES, names := {"__name__": __name__})
    web = names["deployment"](names["Shop"]("a", names["ShopSpec"]("b"))).to_body()
    assert web["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] == {"memory": "512Mi"}
