import secrets
import uuid
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest

import tidewheel as tw
from tidewheel.registry import Registry


@dataclass
class OldSpec:
    address: str


@dataclass
class OldStatus:
    hits: int = 0


@dataclass
class Spec:
    host: str
    port: int
    owner: str | None = None
    token: uuid.UUID = field(default_factory=uuid.uuid4)


@dataclass
class Status:
    requests: int = 0


@pytest.fixture
def site():
    """An operator with two versions of a kind, and hooks on the newer."""
    group = f"g{secrets.token_hex(4)}.example.com"
    with Registry().collecting() as registry:

        class SiteV1(tw.Resource[OldSpec, OldStatus], group=group, version="v1", kind="Site"):
            pass

        class Site(tw.Resource[Spec, Status], group=group, version="v2", storage=True):
            pass

        @tw.conversion(SiteV1, Site)
        def up(old):
            host, port = old.spec.address.split(":")
            spec = Spec(host, int(port), old.metadata.annotations.pop("owner", None), uuid.UUID(int=0))
            return Site(old.metadata.name, spec, status=Status(old.status.hits))

        @tw.conversion(Site, SiteV1)
        def down(new):
            kept = {"owner": new.spec.owner} if new.spec.owner else {}
            spec = OldSpec(f"{new.spec.host}:{new.spec.port}")
            return SiteV1(new.metadata.name, spec, annotations=kept, status=OldStatus(new.status.requests))

        @tw.defaulter(Site)
        def own(site, admission):
            site.spec.owner = site.spec.owner or admission.user
            site.metadata.labels["example.com/host"] = site.spec.host

        @tw.validator(Site, operations=["CREATE", "UPDATE", "DELETE"])
        async def check(site, admission):
            if site.spec.port == 23:
                raise tw.Denied("Telnet is not allowed.")
            if admission.old and admission.old.spec.host != site.spec.host:
                raise tw.Denied("The host cannot change.")
            if admission.operation == "DELETE" and "keep" in site.metadata.labels:
                raise tw.Denied("It is to be kept.")
            if site.spec.port == 500:
                raise RuntimeError("a private detail")

    return SimpleNamespace(registry=registry, group=group, old=SiteV1, new=Site)
