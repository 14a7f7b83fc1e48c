"""Kopf handlers that make an adopted child with a client of their own."""

import json
import os
import ssl
import urllib.request
from pathlib import Path

import kopf

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@kopf.on.create(os.environ["GROUP"], "v1", "notes", backoff=2)
def created(name, namespace, **_):
    child = {"metadata": {"name": name}}
    kopf.adopt(child)
    url = f"https://kubernetes.default.svc/api/v1/namespaces/{namespace}/configmaps"
    headers = {"Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}", "Content-Type": "application/json"}
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(ACCOUNT / "ca.crt")
    urllib.request.urlopen(urllib.request.Request(url, json.dumps(child).encode(), headers), context=tls).close()
    return "done"


@kopf.on.delete(os.environ["GROUP"], "v1", "notes")
def deleted(body, **_):
    kopf.info(body, reason="CleanedUp", message="The note is gone.")


@kopf.on.probe()
def alive(**_):
    return True
