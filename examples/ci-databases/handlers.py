"""A database is made ahead of time, gets a password when it is claimed, and is dropped when it is released.

Whatever a subject holds is copied to its claim's status. So the password goes straight to a Secret, and the subject
holds only that Secret's name.
"""

import base64
import secrets

import databases
from kubernetes import config
from kubernetes.client import ApiException, CoreV1Api

from tidewheel.lifecycle.runner import Run, handler


@handler
def prepare(run: Run) -> None:
    """Do what the subject's status does not show as done, so that a repeat never wipes a database that is in use."""
    url, name, status = run.vars["admin"]["url"], database_name(run), run.subject.get("status", {})
    if "database" not in status:
        host, port = databases.create(url, name)
        run.update_subject(status={"database": name, "host": host, "port": port})
    if (namespace := run.vars["claim_namespace"]) and "secret" not in status:
        databases.admit(url, name, stored_password(namespace, secret_name(run)))
        run.update_subject(status={"secret": secret_name(run)})


@handler
def destroy(run: Run) -> None:
    databases.drop(run.vars["admin"]["url"], database_name(run))
    if namespace := run.vars["claim_namespace"]:
        try:
            core_api().delete_namespaced_secret(secret_name(run), namespace)
        except ApiException as error:
            if error.status != 404:
                raise


def stored_password(namespace: str, name: str) -> str:
    """Put a new password in the Secret, or return the one that an earlier attempt put there."""
    api, password = core_api(), secrets.token_urlsafe(24)
    try:
        api.create_namespaced_secret(namespace, {"metadata": {"name": name}, "stringData": {"password": password}})
    except ApiException as error:
        if error.status != 409:
            raise
        return base64.b64decode(api.read_namespaced_secret(name, namespace).data["password"]).decode()
    return password


def database_name(run: Run) -> str:
    """A UID is never used again, not even by another cluster that shares the server."""
    return "ci_" + run.subject["uid"].replace("-", "")


def secret_name(run: Run) -> str:
    return f"postgres-{run.subject['uid']}"


def core_api() -> CoreV1Api:
    return CoreV1Api(config.new_client_from_config())
