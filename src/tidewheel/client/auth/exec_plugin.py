"""One run of an exec plugin, the program that a kubeconfig names to get a token or a certificate.

A run ends in bounded time and leaves no process behind if it is cut short. The plugin's standard error is ours, since
that is where it prompts and explains. Its standard output is never quoted.
"""

import asyncio
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec

from tidewheel.client.auth.credentials import CredentialsError, ExecPlugin
from tidewheel.client.programs import find_windows_program
from tidewheel.objects.documents import DocumentError, parse_documents

TIME_LIMIT = 60.0
INTERACTIVE_TIME_LIMIT = 300.0
_MAX_OUTPUT = 2**20


@dataclass(frozen=True, slots=True)
class ExecCredential:
    """The token or client certificate that a plugin returned."""

    token: str | None = field(repr=False)
    certificate: bytes | None = field(repr=False)
    key: bytes | None = field(repr=False)
    expires: float | None
    """In seconds since the epoch."""


class _Status(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _Reply(msgspec.Struct, rename="camel"):
    api_version: str
    kind: str
    status: _Status


async def run_plugin(plugin: ExecPlugin, environ: Mapping[str, str], origin: str) -> ExecCredential:
    """Run the plugin once. `origin` names the kubeconfig entry in errors."""
    subject = f"The exec plugin {plugin.command!r} of {origin}"
    interactive = plugin.interactive_mode != "Never" and _has_terminal()
    if plugin.interactive_mode == "Always" and not interactive:
        raise CredentialsError(
            f"{subject} needs a terminal (interactiveMode: Always), and standard input is not one. "
            "Run in a terminal, or use credentials that need none."
        )
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.cluster is not None:
        spec["cluster"] = plugin.cluster
    request = msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
    try:
        starting = asyncio.create_subprocess_exec(
            _program(plugin.command, environ),
            *plugin.args,
            env={**environ, **plugin.env, "KUBERNETES_EXEC_INFO": request.decode()},
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            # A group of its own can be killed whole, but cannot read the terminal.
            start_new_session=not interactive,
        )
        process = await _started(asyncio.ensure_future(starting), whole_group=not interactive)
    except FileNotFoundError:
        hint = plugin.install_hint or "Install it, or give its full path."
        raise CredentialsError(f"{subject} was not found. {hint}") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "its arguments or variables are not valid"
        raise CredentialsError(f"{subject} cannot be started: {cause}.") from None
    return _parse(await _finish(process, interactive, subject), plugin.api_version, subject)


def _program(command: str, environ: Mapping[str, str]) -> str:
    if (found := find_windows_program(command, environ) if sys.platform == "win32" else command) is None:
        raise FileNotFoundError(command)
    return found


async def _started(
    starting: asyncio.Future[asyncio.subprocess.Process], *, whole_group: bool
) -> asyncio.subprocess.Process:
    """Wait for a process to start. If that is cancelled, asyncio would kill the process but not its children."""
    try:
        return await asyncio.shield(starting)
    except asyncio.CancelledError:
        with suppress(OSError, ValueError):
            await _kill(await starting, whole_group=whole_group)
        raise


def _has_terminal() -> bool:
    try:
        return sys.stdin is not None and sys.stdin.isatty()
    except ValueError:  # It was closed.
        return False


async def _finish(process: asyncio.subprocess.Process, interactive: bool, subject: str) -> bytes:
    assert process.stdout is not None
    limit = INTERACTIVE_TIME_LIMIT if interactive else TIME_LIMIT
    output = b""
    status = None
    try:
        async with asyncio.timeout(limit):
            while chunk := await process.stdout.read(_MAX_OUTPUT):
                output += chunk
                if len(output) > _MAX_OUTPUT:
                    raise CredentialsError(f"{subject} printed more than 1 MiB, which is no ExecCredential.")
            status = await process.wait()
    except TimeoutError:
        raise CredentialsError(f"{subject} did not finish in {limit:g} s. Run it yourself to see why.") from None
    finally:
        if status is None:
            await _kill(process, whole_group=not interactive)
    if status != 0:
        raise CredentialsError(
            f"{subject} failed with exit status {status}. See what it wrote to standard error; "
            "you may need to log in again."
        )
    return output


async def _kill(process: asyncio.subprocess.Process, *, whole_group: bool) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if whole_group and sys.platform != "win32":
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()
    # The pipe closes only once it is drained, and a child of the plugin may hold it open for ever.
    with suppress(TimeoutError):
        await asyncio.wait_for(process.communicate(), 1)


def _parse(output: bytes, api_version: str, subject: str) -> ExecCredential:
    try:
        documents = parse_documents(output, "its output")
        reply = msgspec.convert(documents[0] if documents else None, _Reply)
    except (DocumentError, msgspec.ValidationError) as error:
        raise CredentialsError(f"{subject} did not print an ExecCredential. {str(error).rstrip('.')}.") from None
    if reply.kind != "ExecCredential":
        raise CredentialsError(f"{subject} did not print an ExecCredential, but an object of another kind.")
    if reply.api_version != api_version:
        raise CredentialsError(
            f"{subject} answered in {reply.api_version!r}, but the kubeconfig asks for {api_version!r}. "
            "Update the plugin, or change that apiVersion."
        )
    status = reply.status
    if not (status.token or status.client_certificate_data or status.client_key_data):
        raise CredentialsError(f"{subject} gave neither a token nor a client certificate.")
    return ExecCredential(
        token=status.token or None,
        certificate=status.client_certificate_data.encode() if status.client_certificate_data else None,
        key=status.client_key_data.encode() if status.client_key_data else None,
        expires=epoch_seconds(status.expiration_timestamp) if status.expiration_timestamp else None,
    )


def epoch_seconds(moment: datetime) -> float:
    """Return the seconds since the epoch. A time without a zone is taken as UTC."""
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
