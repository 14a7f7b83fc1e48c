"""A blocking client that shares no code with the product's, so that one cannot hide the other's mistakes."""

import base64
import json
import ssl
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import urllib3
import yaml


class ApiError(Exception):
    def __init__(self, method, path, response):
        self.status = response.status
        self.headers = response.headers
        self.body = _decode(response)
        self.reason = self.body.get("reason") if isinstance(self.body, dict) else None
        message = self.body.get("message") if isinstance(self.body, dict) else self.body
        super().__init__(f"{method} {path}: {self.status} {message}")


class Api:
    """Requests by path. Keyword arguments become the query; any status from 400 up raises `ApiError`."""

    def __init__(self, kubeconfig, *, token=None, timeout=60, **tls):
        config = yaml.safe_load(Path(kubeconfig).read_text())
        cluster = config["clusters"][0]["cluster"]
        token = config["users"][0]["user"]["token"] if token is None else token
        authority = base64.b64decode(cluster.get("certificate-authority-data", "")).decode()
        context = ssl.create_default_context(cadata=authority or None)
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._pool = urllib3.connection_from_url(
            cluster["server"], ssl_context=context, maxsize=16, retries=False, timeout=timeout, **tls
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pool.close()

    def request(self, method, path, body=None, *, content_type="application/json", **query):
        return _decode(self._send(method, path, body, content_type, query))

    def get(self, path, **query):
        return self.request("GET", path, **query)

    def list(self, path, **query):
        return self.get(path, **query)["items"]

    def create(self, path, body, **query):
        return self.request("POST", path, body, **query)

    def replace(self, path, body, **query):
        return self.request("PUT", path, body, **query)

    def patch(self, path, patch, **query):
        """Send a list as a JSON patch, and a dict as a merge patch."""
        style = "json" if isinstance(patch, list) else "merge"
        return self.request("PATCH", path, patch, content_type=f"application/{style}-patch+json", **query)

    def delete(self, path, options=None, **query):
        return self.request("DELETE", path, options, **query)

    def version(self):
        """The server's major and minor version."""
        return tuple(map(int, self.get("/version")["gitVersion"].removeprefix("v").split(".")[:2]))

    @contextmanager
    def watch(self, path, **query):
        """Open a watch, and give an iterator of its events."""
        response = self._send("GET", path, None, "application/json", {"watch": "true", **query})
        try:
            yield (json.loads(line) for line in _lines(response))
        finally:
            response.close()

    def _send(self, method, path, body, content_type, query):
        response = self._pool.urlopen(
            method,
            f"{path}?{urlencode(query)}" if query else path,
            body=None if body is None else json.dumps(body),
            headers={**self._headers, "Content-Type": content_type},
            preload_content=False,
        )
        if response.status >= 400:
            raise ApiError(method, path, response)
        return response


def _decode(response):
    is_json = response.headers.get("Content-Type", "").startswith("application/json")
    return json.loads(response.data) if is_json else response.data.decode()


def _lines(response):
    rest = b""
    for chunk in response.stream():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines
