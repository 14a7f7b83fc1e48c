"""Hooks and conversions of a kind of its own, and a validator of Pods."""

import os
from dataclasses import dataclass

import tidewheel as tw


@dataclass
class OldSpec:
    address: str


@dataclass
class Spec:
    host: str
    port: int


class OldSite(tw.Resource[OldSpec, None], group=os.environ["GROUP"], version="v1", kind="Site", storage=True):
    pass


class Site(tw.Resource[Spec, None], group=os.environ["GROUP"], version="v2"):
    pass


class Pod(tw.Resource[None, None], group="", version="v1", external=True):
    pass


@tw.conversion(OldSite, Site)
def up(old):
    host, port = old.spec.address.split(":")
    return Site(old.metadata.name, Spec(host, int(port)))


@tw.conversion(Site, OldSite)
def down(new):
    return OldSite(new.metadata.name, OldSpec(f"{new.spec.host}:{new.spec.port}"))


@tw.defaulter(Site)
async def label(site, admission):
    site.metadata.labels["port"] = str(site.spec.port)


@tw.validator(Site)
async def check(site, admission):
    if site.spec.port == 23:
        raise tw.Denied("Telnet is not allowed.")


@tw.validator(Pod)
async def refuse_pods(pod, admission):
    raise tw.Denied("Pods are not allowed.")


# It reads a version that is not stored, so its first list needs the operator's own conversion.
@tw.reconciler(Site, labels={"reconciled": "yes"})
async def sites(site, ctx):
    pass
