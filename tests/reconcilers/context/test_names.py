"""Names that no object can have, as they may come from anybody's spec."""

from tests.reconcilers.operators import ready, source
from tests.support import eventually

OPERATOR = """
@tw.reconciler(Widget, owns=["v1/ConfigMap"])
async def names(widget, ctx):
    async def outcome(call):
        try:
            return await call
        except ValueError as error:
            return str(error)

    own = widget.metadata.namespace
    for name in ("", ".", "..", "../configmaps/there"):
        record("read", found=[await read("v1/ConfigMap", name) for read in (ctx.read, ctx.follow)])
    for namespace in ("..", f"{own}/configmaps/there"):
        record("read", found=[await read("v1/Pod", "a", namespace=namespace) for read in (ctx.read, ctx.follow)])
        new = config_map("a", "") | {"metadata": {"name": "a", "namespace": namespace}}
        record("refused", why=await outcome(ctx.read_all("v1/ConfigMap", namespace=namespace)))
        record("refused", why=await outcome(ctx.create(new)))
    record("refused", why=await outcome(ctx.apply(config_map("..", ""))))
    there = await ctx.read("v1/ConfigMap", "there")
    record("refused", why=await outcome(ctx.delete(there | {"metadata": there["metadata"] | {"name": ""}})))
    return Status()
"""


def test_no_request_reaches_another_path(widgets, builtin, run_operator):
    builtin("configmaps").create("there")
    operator = run_operator(source(OPERATOR))
    widgets.create("w", {})
    eventually(lambda: ready(widgets))
    assert operator.calls("read")[:6] == [{"found": [None, None]}] * 6
    assert ["is not a valid name" in call["why"] for call in operator.calls("refused")[:6]] == [True] * 6
