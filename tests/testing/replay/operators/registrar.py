"""Right, but it keeps a cluster-scoped object of a fixed name, with a finalizer, and tells its process id."""

import os

import tidewheel as tw

ROLE = "rbac.authorization.k8s.io/v1/ClusterRole"


@tw.reconciler("replay.example.com/v1/Gadget", uses={ROLE: ["get", "create"]})
async def gadget(body, ctx):
    if await ctx.read(ROLE, "replay-registrar") is None:
        metadata = {"name": "replay-registrar", "finalizers": ["example.com/held"]}
        await ctx.create({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": metadata})
    return {"home": os.environ["HOME_NAMESPACE"], "process": os.getpid()}
