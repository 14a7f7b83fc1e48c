"""Runs the real `helm`. Apart from fetching a chart, it sees neither the user's nor the operator's configuration."""

import asyncio
import gzip
import io
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from tidewheel.environments.source.errors import SourceError
from tidewheel.environments.source.served import ServedKinds
from tidewheel.helpers import Json, decode_json, encode_json
from tidewheel.objects.documents import parse_documents
from tidewheel.readiness.targets.manifests import objects_in

_NO_CLUSTER = "apiVersion: v1\nkind: Config\n"
_major_versions: dict[str, int] = {}


class Release(NamedTuple):
    """What Helm has installed, or would install."""

    objects: list[Json]
    hooks: list[Json]


async def pack(chart: str, version: str | None = None) -> bytes:
    """Return the archive of a chart's folder, archive, URL or name in a repository. Equal charts give equal bytes."""
    with tempfile.TemporaryDirectory(prefix="tidewheel-chart-") as folder:
        if (path := Path(chart)).exists() and version:
            raise SourceError(f"{chart} is a local chart, so there is no version to choose.")
        if path.is_dir():
            await _run(f"package {chart}", ["package", "--destination", folder, str(path.absolute())], os.environ)
        elif not path.exists():
            if chart.startswith((".", "-")) or path.is_absolute() or "/" not in chart:
                raise SourceError(f"There is no chart at {chart}. Give a folder, an archive, a URL or REPOSITORY/NAME.")
            chosen = [f"--version={version}"] if version else []
            await _run(f"fetch {chart}", ["pull", "--destination", folder, *chosen, chart], os.environ)
        try:
            return _without_times(next(Path(folder).glob("*.tgz"), path))
        except (OSError, EOFError, tarfile.TarError):
            raise SourceError(f"{chart} is neither a chart's folder nor a readable archive of one.") from None


def _without_times(archive: Path) -> bytes:
    packed = io.BytesIO()
    with (
        tarfile.open(archive, "r:gz") as source,
        gzip.GzipFile(fileobj=packed, mode="wb", mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as target,
    ):
        for member in sorted((each for each in source if each.isfile()), key=lambda each: each.name):
            entry = tarfile.TarInfo(member.name)
            entry.size = member.size
            target.addfile(entry, source.extractfile(member))
    return packed.getvalue()


@dataclass(frozen=True)
class Helm:
    """One release of one chart. Without a `kubeconfig`, which is the text of one, it reaches no cluster."""

    release: str
    namespace: str
    archive: bytes
    values: Sequence[Json]
    kubeconfig: str = _NO_CLUSTER

    async def template(self, served: ServedKinds, *, with_crds_folder: bool = True) -> list[Json]:
        """Return all that an installation on that cluster would create, with the hooks."""
        flags = ["--skip-tests", *(f"--api-versions={each}" for each in served.api_versions or ())]
        flags += ["--include-crds"] if with_crds_folder else []
        flags += [f"--kube-version={served.kube_version}"] if served.kube_version else []
        return _objects(await self._run_with_chart("render the chart", "template", flags))

    async def install(self, timeout: timedelta, *, dry_run: bool = False) -> Release:
        """Install or upgrade the release, and run its hooks. This does not wait for anything else to be ready."""
        # A claimant can write to Helm's record of the release, so no value is taken from there.
        flags = ["--install", "--reset-values", "--output=json", f"--timeout={timeout.total_seconds():.0f}s"]
        # Helm 4 would overwrite the cluster's CRDs with those in the chart's folder, so the installer creates them.
        flags += ["--skip-crds", *["--dry-run=server"] * dry_run]
        # Helm 4 applies on the server, where a field that a sleep or a claimant has changed is a conflict. It
        # refuses to force that for a release of Helm 3, unless it is told to apply on the server.
        flags += ["--server-side=true", "--force-conflicts"] if await _major_version() >= 4 else []
        release = decode_json(await self._run_with_chart("install the chart", "upgrade", flags))
        hooks = (body for hook in release.get("hooks") or () for body in _objects(hook["manifest"].encode()))
        return Release(_objects((release.get("manifest") or "").encode()), list(hooks))

    async def uninstall(self, timeout: timedelta) -> None:
        """Run the release's delete hooks, and delete its objects."""
        flags = ["--ignore-not-found", f"--timeout={timeout.total_seconds():.0f}s", f"--namespace={self.namespace}"]
        with self._home() as (_, environment):
            await _run("uninstall the chart", ["uninstall", self.release, *flags], environment)

    async def _run_with_chart(self, what: str, verb: str, flags: list[str]) -> bytes:
        with self._home() as (folder, environment):
            (folder / "chart.tgz").write_bytes(self.archive)
            for number, values in enumerate(self.values):
                (folder / f"values-{number}.json").write_bytes(encode_json(values))
                flags.append(f"--values=values-{number}.json")
            arguments = [verb, self.release, "./chart.tgz", f"--namespace={self.namespace}", *flags]
            return await _run(what, arguments, environment, folder)

    @contextmanager
    def _home(self) -> Iterator[tuple[Path, dict[str, str]]]:
        """A private folder, and the variables that keep Helm to it. In a pod, it would fall back to the pod's token."""
        with tempfile.TemporaryDirectory(prefix="tidewheel-helm-") as name:
            (kubeconfig := Path(name, "kubeconfig")).touch(0o600)
            kubeconfig.write_text(self.kubeconfig, encoding="utf-8")
            kept = {key: text for key, text in os.environ.items() if not key.startswith(("HELM_", "KUBE", "XDG_"))}
            yield Path(name), {**kept, "HOME": name, "KUBECONFIG": str(kubeconfig)}


def _objects(manifest: bytes) -> list[Json]:
    documents = parse_documents(manifest, "what Helm has rendered")
    # A template may leave only comments or an empty mapping.
    return [body for document in documents if document for _, body in objects_in("the chart", document)]


async def _major_version() -> int:
    if (program := _program()) not in _major_versions:
        version = await _run("tell its version", ["version", "--template={{.Version}}"], os.environ)
        _major_versions[program] = int(version.lstrip(b"v").partition(b".")[0])
    return _major_versions[program]


def _program() -> str:
    if (program := shutil.which("helm")) is None:
        raise SourceError("A chart needs helm on PATH, both for `tidewheel pool create` and for the operator.")
    return program


async def _run(what: str, arguments: list[str], environment: Mapping[str, str], folder: Path | None = None) -> bytes:
    pipe, closed = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    process = await asyncio.create_subprocess_exec(
        _program(), *arguments, stdin=closed, stdout=pipe, stderr=pipe, env=dict(environment), cwd=folder
    )
    try:
        output, errors = await process.communicate()
    except asyncio.CancelledError:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        raise
    if process.returncode:
        raise HelmFailed(what, errors.decode(errors="replace") or f"It ended with the status {process.returncode}.")
    return output


class HelmFailed(SourceError):
    """Helm has ended with an error. The text is whole, so that a secret in it can be masked before it is shortened."""

    def __init__(self, what: str, errors: str) -> None:
        # Warnings come first, and advice on flags that our users cannot pass comes last.
        cause = errors[max(errors.find("Error: "), 0) :].removeprefix("Error: ").partition("\nUse --debug flag")[0]
        super().__init__(f"Helm cannot {what}: {cause.strip()}")
