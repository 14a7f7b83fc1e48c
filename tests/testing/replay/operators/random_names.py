"""Wrong on purpose: only the parent's status knows the name of its child."""

import tidewheel as tw


@tw.reconciler("replay.example.com/v1/Gadget", uses={"v1/ConfigMap": ["create"]})
async def gadget(body, ctx):
    if "child" not in body.get("status", {}):
        child = await ctx.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "part-"}})
        return {"child": child["metadata"]["name"]}
    return None
