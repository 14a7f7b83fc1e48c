"""A reconciler with an effect, a child that is replaced, and a cluster-scoped child that holds the effect's result."""

import tidewheel as tw

PRIORITY = tw.Watch("scheduling.k8s.io/v1/PriorityClass", cross_namespace=True)


@tw.reconciler("replay.example.com/v1/Stage", owns=["v1/Secret", "v1/ConfigMap", PRIORITY], conditions=True)
async def stage(body, ctx):
    play = body["spec"]["play"]

    async def print_poster(key):
        # The poster has the key of the first attempt, so a repeat can tell whether it was given the same one.
        metadata = {"name": f"poster-{play}", "annotations": {"key": key}}
        try:
            poster = await ctx.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
        except tw.Conflict:
            poster = await ctx.read("v1/ConfigMap", metadata["name"])
        return poster["metadata"]["annotations"]["key"] == key

    kept_its_key = await ctx.once("poster", print_poster, input=play)
    script = {"immutable": True, "data": {"play": play, "keptItsKey": str(kept_its_key)}}
    await ctx.require({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "script"}, **script}, replace=True)
    metadata = {"name": body["metadata"]["namespace"]}
    await ctx.apply({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": metadata})
