"""Writes a kubeconfig that reaches the cluster which we reach, with another's token and none of our own credentials."""

import base64

from tidewheel.client.auth.credentials import CredentialsError, Endpoint
from tidewheel.objects.codec import encode_json, omit_none


def token_kubeconfig(endpoint: Endpoint, token: str, namespace: str) -> str:
    """Return the text of a kubeconfig whose one context is named after `namespace`, and has it as its default."""
    if endpoint.session is not None:
        raise CredentialsError("A kubeconfig cannot describe the connections of a session that a login handler made.")
    cluster = {
        "server": endpoint.server,
        "certificate-authority-data": endpoint.ca and base64.b64encode(endpoint.ca).decode(),
        "insecure-skip-tls-verify": endpoint.insecure or None,
        "tls-server-name": endpoint.server_name,
        "proxy-url": endpoint.proxy,
    }
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": namespace,
        "clusters": [{"name": namespace, "cluster": omit_none(cluster)}],
        "users": [{"name": namespace, "user": {"token": token}}],
        "contexts": [{"name": namespace, "context": {"cluster": namespace, "user": namespace, "namespace": namespace}}],
    }
    return encode_json(config).decode()
