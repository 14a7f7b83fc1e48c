"""An operator with a finalizer, which runs a pod for a crate that names an image."""

import os
from dataclasses import dataclass

import tidewheel as tw

GROUP = os.environ["GROUP"]


@dataclass
class Spec:
    image: str = ""
    copy_to: str = ""


class Crate(tw.Resource[Spec, Spec], group=GROUP, version="v1"):
    pass


@tw.reconciler(Crate, owns=["v1/Pod"], uses={"v1/ConfigMap": ["create"]})
async def crate(crate, ctx):
    if crate.spec.copy_to:
        metadata = {"name": "copy", "namespace": crate.spec.copy_to}
        await ctx.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    if crate.spec.image:
        container = {"name": "main", "image": crate.spec.image, "command": ["sleep", "3600"]}
        spec = {"containers": [container], "terminationGracePeriodSeconds": 0}
        await ctx.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": crate.metadata.name}, "spec": spec})
    return crate.spec


@crate.cleanup
async def release(crate, ctx):
    pass
