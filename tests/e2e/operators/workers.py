"""A reconciler with children and a clean-up."""

import os
from dataclasses import dataclass

import tidewheel as tw

CONFINED = {
    "runAsNonRoot": True,
    "runAsUser": 65532,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


@dataclass
class WorkerSpec:
    image: str
    greeting: str


class Worker(tw.Resource[WorkerSpec, None], group=os.environ["GROUP"], version="v1"):
    pass


@tw.reconciler(Worker, owns=["v1/ConfigMap", "apps/v1/Deployment"])
async def workers(worker, ctx):
    metadata, labels = {"name": worker.metadata.name}, {"worker": worker.metadata.name}
    container = {"name": "main", "image": worker.spec.image, "command": ["sleep", "3600"], "securityContext": CONFINED}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [container], "terminationGracePeriodSeconds": 0}}
    data, spec = {"greeting": worker.spec.greeting}, {"selector": {"matchLabels": labels}, "template": pod}
    await ctx.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    await ctx.apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})


@workers.cleanup
async def clean_up(worker, ctx):
    ctx.event("CleanedUp", "The worker is gone.")
