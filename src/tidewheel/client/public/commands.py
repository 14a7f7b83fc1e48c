"""Running a command in a container. Only an exit status from the server counts as the command's end."""

import asyncio
import io
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from tidewheel.client.api import RestClient
from tidewheel.client.errors import Unreachable, api_error
from tidewheel.client.public.waiting import first_to_end
from tidewheel.client.transport.messages import V4, V5
from tidewheel.objects.codec import decode_json, encode_json
from tidewheel.objects.errors import TidewheelError

if TYPE_CHECKING:
    from tidewheel.client.transport.websocket import Channels

_STDIN, _STDOUT, _STDERR, _STATUS, _CLOSE = 0, 1, 2, 3, 255
_CHUNK = 2**16
_MOST_COLLECTED = 256 * 2**20
# How long a command that cannot be told of the end of its input may then stay silent.
_SILENCE_AFTER_INPUT = 60.0
# An API server that cannot reach the kubelet quotes the URL, and with it the arguments. JSON may escape each `&`.
_QUERY = re.compile(rb"\?command=(?:[\w%+.~=&-]|\\u0026)*")


class Readable(Protocol):
    """A file that is open for reading bytes."""

    def read(self, size: int, /) -> bytes: ...


class Writable(Protocol):
    """A file that is open for writing bytes."""

    def write(self, data: bytes, /) -> object: ...


@dataclass(frozen=True)
class CommandResult:
    """What a command that `Client.exec` ran has left."""

    exit_code: int
    """Zero for success."""
    stdout: bytes = field(repr=False)
    """Its standard output, unless that went to a file."""
    stderr: bytes = field(repr=False)
    """Its standard error."""


class CommandFailed(TidewheelError):
    """Raised by `Client.exec` if the command ended with an exit code other than zero.

    `result` has the code and the output. The message has neither the output nor the arguments, which may hold secrets.
    """

    def __init__(self, text: str, result: CommandResult) -> None:
        super().__init__(text)
        self.result = result


async def run_command(
    rest: RestClient,
    pod_path: str,
    command: Sequence[str],
    container: str | None,
    stdin: bytes | str | Readable | None,
    stdout: Writable | None,
    has_timeout: bool,
) -> CommandResult:
    """Run a command once, and return its result whatever its exit code."""
    if isinstance(command, str) or not command or not all(isinstance(each, str) for each in command):
        raise TypeError('A command is a list of strings, such as ["ls", "/data"]. No shell splits it.')
    if isinstance(stdin, io.TextIOBase) or isinstance(stdout, io.TextIOBase):
        raise TypeError("A file for stdin= or stdout= must be open in binary mode.")
    read = _reader(stdin)
    params = [("command", each) for each in command] + [("stdout", "true"), ("stderr", "true")]
    params += [("container", container)] if container else []
    params += [("stdin", "true")] if read else []
    # Only v5 can end the input. But the API server translates it for the kubelet, and reports success if that
    # connection is closed with no status. With v4, the status comes from the container runtime itself.
    path, protocols = f"{pod_path}/exec", [V5, V4] if read else [V4]
    async with aclosing(await rest.upgrade(path, params, protocols)) as channels:
        result = _collect(channels, path, stdout)
        return await (first_to_end(result, _feed(channels, read, has_timeout)) if read else result)


def _reader(stdin: bytes | str | Readable | None) -> Callable[[], Awaitable[bytes]] | None:
    if stdin is None or stdin in (b"", ""):
        return None
    if not isinstance(stdin, str | bytes | bytearray | memoryview):
        return partial(asyncio.to_thread, stdin.read, _CHUNK)
    buffer = io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin)

    async def read() -> bytes:
        return buffer.read(_CHUNK)

    return read


async def _feed(channels: "Channels", read: Callable[[], Awaitable[bytes]], has_timeout: bool) -> Any:
    """Send the input, and then wait to be cancelled."""
    # A command may end without reading all of its input. Its exit status is then on the way.
    while (data := await read()) and await channels.send(_STDIN, data):
        pass
    if channels.protocol == V5:
        await channels.send(_CLOSE, bytes([_STDIN]))
    elif not has_timeout:
        await channels.wait_for_silence(_SILENCE_AFTER_INPUT)
        raise TimeoutError(
            f"The command has been silent for {_SILENCE_AFTER_INPUT:g} s since its input was sent. It may be waiting "
            "for more, since Kubernetes before 1.30 cannot end a command's input. Have it read a known length, as "
            "`head -c LENGTH` does, or give it longer with timeout=."
        )
    await asyncio.Event().wait()


async def _collect(channels: "Channels", path: str, stdout: Writable | None) -> CommandResult:
    outputs = {_STDOUT: io.BytesIO(), _STDERR: io.BytesIO()}
    cut = f"GET {path} ended before the command's exit status came. The command may have run, or may still be running."
    while True:
        try:
            message = await channels.receive()
        except Unreachable as error:
            raise Unreachable(cut) from error
        if message is None:
            raise Unreachable(cut)
        channel, data = message
        if channel == _STATUS:
            return CommandResult(exit_code(data, path), outputs[_STDOUT].getvalue(), outputs[_STDERR].getvalue())
        if channel == _STDOUT and stdout is not None:
            await asyncio.to_thread(stdout.write, data)
        elif channel in outputs:
            outputs[channel].write(data)
            if outputs[channel].tell() > _MOST_COLLECTED:
                raise TidewheelError(
                    f"The command of GET {path} has printed more than {_MOST_COLLECTED // 2**20} MiB, which is too "
                    "much to hold. Give stdout= a file for its standard output."
                )


def exit_code(content: bytes, path: str) -> int:
    """Read the Status that ends a command. Raises `ApiError` if it has no exit code, as when nothing could be run."""
    content = _QUERY.sub(b"", content)
    try:
        status = decode_json(content)
    except ValueError:
        status = None
    status = status if isinstance(status, dict) else {}
    if status.get("status") == "Success":
        return 0
    for cause in (status.get("details") or {}).get("causes") or ():
        if cause.get("reason") == "ExitCode" and (code := str(cause.get("message"))).removeprefix("-").isdecimal():
            return int(code) or 1
    failure = encode_json(status | {"kind": "Status"}) if status else content
    raise api_error("GET", path, status.get("code") or 500, failure, {}, "these credentials")
