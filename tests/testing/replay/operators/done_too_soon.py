"""Wrong on purpose: it notes that the child is made, and then makes it."""

import tidewheel as tw


@tw.reconciler("replay.example.com/v1/Gadget", uses={"v1/ConfigMap": ["create"]})
async def gadget(body, ctx):
    if not body.get("status", {}).get("made"):
        await ctx.patch(body, {"status": {"made": True}}, status=True)
        await ctx.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "part"}})
