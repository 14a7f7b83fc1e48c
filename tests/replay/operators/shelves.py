"""Kopf handlers as people write them, on the official client: a ConfigMap for each book, and a card in a catalogue."""

from contextlib import contextmanager

import kopf
import kubernetes

SHELVES = ("replay.example.com", "v1", "shelves")
# Without one, the client waits for ever on a silent connection.
PATIENCE = {"_request_timeout": 3}


@contextmanager
def tolerating(status):
    try:
        yield
    except kubernetes.client.ApiException as error:
        if error.status != status:
            raise


def core():
    return kubernetes.client.CoreV1Api()


def stock(name, namespace, books):
    for book in books:
        child = {"metadata": {"name": f"{name}-{book}"}, "data": {"title": book}}
        kopf.adopt(child)
        with tolerating(409):
            core().create_namespaced_config_map(namespace, child, **PATIENCE)
    return {"books": len(books)}


@kopf.on.create(*SHELVES)
def catalogue(name, namespace, **_):
    with tolerating(409):
        core().create_namespaced_config_map(namespace, {"metadata": {"name": f"card-{name}"}}, **PATIENCE)
    return {"card": f"card-{name}"}


@kopf.on.create(*SHELVES)
def fill(name, namespace, spec, **_):
    return stock(name, namespace, spec["books"])


@kopf.on.update(*SHELVES, field="spec.books")
def restock(name, namespace, old, new, **_):
    for book in sorted(set(old) - set(new)):
        with tolerating(404):
            core().delete_namespaced_config_map(f"{name}-{book}", namespace, **PATIENCE)
    return stock(name, namespace, new)


@kopf.on.delete(*SHELVES)
def withdraw(name, namespace, **_):
    with tolerating(404):
        core().delete_namespaced_config_map(f"card-{name}", namespace, **PATIENCE)
