"""Runs a web application: its settings, its pods and its address. A change of its Secret replaces the pods."""

from dataclasses import dataclass, field
from typing import Annotated

import tidewheel as tw


@dataclass
class WebAppSpec:
    image: str
    secret_name: str
    replicas: Annotated[int, tw.Field(ge=0)] = 1
    port: Annotated[int, tw.Field(ge=1, le=65535)] = 8080
    settings: dict[str, str] = field(default_factory=dict)


@dataclass
class WebAppStatus:
    url: str = ""


class WebApp(tw.Resource[WebAppSpec, WebAppStatus], group="example.com", version="v1"):
    """A container that serves HTTP, with its settings and a Secret as its environment."""


@tw.reconciler(WebApp, owns=["apps/v1/Deployment", "v1/Service", "v1/ConfigMap", "v1/Secret"])
async def serve(app: WebApp, ctx: tw.Context) -> WebAppStatus:
    name, spec = app.metadata.name, app.spec
    metadata, labels = {"name": name}, {"example.com/webapp": name}
    sources = [{"configMapRef": {"name": name}}, {"secretRef": {"name": spec.secret_name}}]
    port = {"ports": [{"containerPort": spec.port}], "readinessProbe": {"tcpSocket": {"port": spec.port}}}
    container = {"name": "web", "image": spec.image, "envFrom": sources, **port}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    deployment = {"replicas": spec.replicas, "selector": {"matchLabels": labels}, "template": pod}
    service = {"selector": labels, "ports": [{"port": 80, "targetPort": spec.port}]}

    await ctx.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": spec.settings})
    await ctx.apply(
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment}, roll=True
    )
    await ctx.apply({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service})
    return WebAppStatus(url=f"http://{name}.{app.metadata.namespace}.svc")
