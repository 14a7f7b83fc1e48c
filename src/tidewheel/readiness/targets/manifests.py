"""Targets from manifests: each object that `kubectl apply -f` would write, by name."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tidewheel.objects.documents import MAX_BYTES, DocumentError, parse_documents
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.selectors import all_hold, parse_labels
from tidewheel.readiness.targets.target import Target, TransientTarget
from tidewheel.readiness.targets.transient import verdict_if_absent

_API_VERSION = re.compile(r"[a-z0-9][-a-z0-9.]*/[a-z][-a-z0-9]*|v1")
_KIND = re.compile(r"[A-Za-z][-A-Za-z0-9]*")
_SUFFIXES = (".json", ".yaml", ".yml")
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_KUSTOMIZE_API = "kustomize.config.k8s.io/"


def read_documents(
    paths: Iterable[str], *, recursive: bool = True, refuse_kustomizations: bool = True
) -> Iterator[tuple[str, Any]]:
    """Yield the location and value of each document in these files and folders. `-` is standard input."""
    for path in paths:
        if path.startswith(("http://", "https://")):
            raise DocumentError("A URL is not read. Fetch it, and pipe it in with `-` as the file.")
        for file in _files_in(path, recursive) if os.path.isdir(path) else [path]:  # noqa: PTH112
            source = "standard input" if file == "-" else file
            for location, document in _numbered(_read(file, source), source):
                if refuse_kustomizations and _is_kustomization(file, document):
                    folder = "its folder" if file == "-" else Path(file).parent
                    raise DocumentError(f"Cannot use {source}. It is an input of Kustomize: give {folder} to -k.")
                yield location, document


def kustomize(folders: Iterable[str]) -> Iterator[tuple[str, Any]]:
    """Yield the location and value of each document that `kubectl apply -k` would apply."""
    if (kubectl := shutil.which("kubectl")) is None:
        raise TidewheelError("-k needs kubectl on PATH. Install it, or pipe the output of `kustomize build` to `-f -`.")
    for folder in folders:
        command = [kubectl, "kustomize", "--", folder]
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        except OSError as error:
            raise TidewheelError(f"Cannot run {kubectl}: {error.strerror}.") from None
        if done.returncode:
            output = done.stderr.decode(errors="replace").strip()[-2000:]
            raise DocumentError(f"Cannot build {folder}. `kubectl kustomize` exited with {done.returncode}: {output}")
        yield from _numbered(done.stdout, f"the build of {folder}")


def _numbered(data: bytes, source: str) -> Iterator[tuple[str, Any]]:
    for number, document in enumerate(parse_documents(data, source), 1):
        yield f"{source}, document {number}", document


def _is_kustomization(file: str, document: Any) -> bool:
    """Whether this is an input of Kustomize. Its `apiVersion` is optional, and Flux has real objects of that name."""
    if not isinstance(document, dict):
        return False
    api_version = document.get("apiVersion")
    return str(api_version).startswith(_KUSTOMIZE_API) if api_version else Path(file).name in _KUSTOMIZATIONS


def _files_in(folder: str, recursive: bool) -> list[str]:
    def on_error(error: OSError) -> None:
        raise DocumentError(f"Cannot read {error.filename}: {error.strerror}.")

    files: list[str] = []
    for parent, _, names in os.walk(folder, onerror=on_error):
        files += (os.path.join(parent, name) for name in names if name.endswith(_SUFFIXES))  # noqa: PTH118
        if not recursive:
            break
    if not files:
        raise DocumentError(f"The folder {folder} has no file whose name ends in {', '.join(_SUFFIXES)}.")
    # A kustomization comes first, so that it is what an error names, and not one of its patches.
    return sorted(files, key=lambda file: (Path(file).name not in _KUSTOMIZATIONS, file))


def _read(file: str, source: str) -> bytes:
    try:
        if file != "-":
            with Path(file).open("rb") as stream:
                return stream.read(MAX_BYTES + 1)
        return sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b""
    except OSError as error:
        raise DocumentError(f"Cannot read {source}: {error.strerror}.") from None


def manifest_targets(
    documents: Iterable[tuple[str, Any]], *, namespace: str | None = None, labels: str | None = None
) -> list[Target]:
    """A target for each object that has the labels. As in kubectl, no object may contradict a given namespace."""
    requirements = parse_labels(labels or "")
    targets = []
    for start, document in documents:
        for location, body in objects_in(start, document):
            try:
                target = _target(body, namespace)
            except TidewheelError as error:
                raise DocumentError(f"Cannot use {location}. {error}") from None
            own = body["metadata"].get("labels")
            if all_hold(requirements, own if isinstance(own, dict) else {}):
                targets.append(target)
    return targets


def parse_objects(data: bytes, source: str) -> list[dict[str, Any]]:
    """Return the objects in YAML or JSON, with each List replaced by its items. Each has a kind and a name."""
    return checked_objects(_numbered(data, source))


def checked_objects(documents: Iterable[tuple[str, Any]]) -> list[dict[str, Any]]:
    """Return the objects in documents that come with their locations, as `parse_objects` does."""
    bodies = []
    for start, document in documents:
        for location, body in objects_in(start, document):
            try:
                _kind_of(body)
                _text(body["metadata"] if isinstance(body.get("metadata"), dict) else {}, "name", "metadata.")
            except TidewheelError as error:
                raise DocumentError(f"Cannot use {location}. {error}") from None
            bodies.append(body)
    return bodies


def objects_in(location: str, document: Any) -> Iterator[tuple[str, Any]]:
    """Yield the location and value of each item of a list, or else of the document itself."""
    kind = document.get("kind") if isinstance(document, dict) else None
    if isinstance(document, list):
        items, inherited = document, {}
    elif isinstance(kind, str) and kind.endswith("List") and ("items" in document or kind == "List"):
        items = document.get("items") or []
        # The items of a PodList, as the server gives it, do not say what they are.
        inherited = {"apiVersion": document.get("apiVersion"), "kind": kind[:-4]} if kind != "List" else {}
        if not isinstance(items, list):
            raise DocumentError(f"Cannot use {location}. Its `items` must be a list.")
    else:
        yield location, document
        return
    for number, item in enumerate(items, 1):
        yield from objects_in(f"{location}, item {number}", inherited | item if isinstance(item, dict) else item)


def _kind_of(body: Any) -> str:
    if not isinstance(body, dict):
        raise TidewheelError("It is not a Kubernetes object, which is a mapping with apiVersion, kind and metadata.")
    api_version, kind = _text(body, "apiVersion"), _text(body, "kind")
    if not _API_VERSION.fullmatch(api_version):
        raise TidewheelError(f"Its `apiVersion`, {api_version[:80]!r}, must be like v1 or apps/v1.")
    if not _KIND.fullmatch(kind):
        raise TidewheelError(f"Its `kind`, {kind[:80]!r}, must be one word of ASCII letters and digits.")
    return f"{api_version}/{kind}"


def _target(body: Any, namespace: str | None) -> Target:
    kind = _kind_of(body)
    metadata = body["metadata"] if isinstance(body.get("metadata"), dict) else {}
    if metadata.get("generateName") and not metadata.get("name"):
        raise TidewheelError("The server chooses its name. Pipe the output of `kubectl create -o yaml` to `-f -`.")
    name = _text(metadata, "name", "metadata.")
    own = None if metadata.get("namespace") in (None, "") else _text(metadata, "namespace", "metadata.")
    if own and namespace and own != namespace:
        raise TidewheelError(f"Its namespace is {own!r}, but {namespace!r} was asked for. Drop one of the two.")
    if verdict := verdict_if_absent(body):
        return TransientTarget(kind, name, namespace=own or namespace, if_absent=verdict)
    return Target(kind, name, namespace=own or namespace)


def _text(parent: dict[str, Any], key: str, prefix: str = "") -> str:
    value = parent.get(key)
    if value is None or value == "":
        raise TidewheelError(f"It has no `{prefix}{key}`.")
    if not isinstance(value, str):
        raise TidewheelError(f"Its `{prefix}{key}` must be text. Put it in quotes.")
    return value
