"""A Kopf admission handler behind a Service, with a certificate that each pod makes for itself."""

import os

import kopf


async def behind_service(review):
    namespace = os.environ["HOME_NAMESPACE"]
    async for config in kopf.WebhookServer(addr="0.0.0.0", port=9443, host=f"op.{namespace}.svc")(review):
        yield {"caBundle": config["caBundle"], "service": {"namespace": namespace, "name": "op", "port": 9443}}


@kopf.on.startup()
def configure(settings, **_):
    settings.admission.server = behind_service
    settings.admission.managed = os.environ["GROUP"]


@kopf.on.validate(os.environ["GROUP"], "v1", "ports", operations=["CREATE", "UPDATE"])
async def check(spec, **_):
    if spec["port"] == 23:
        raise kopf.AdmissionError("Telnet is not allowed.")
