"""Messages between the processes of a replay: one JSON document a line, over a socket pair."""

import json
import socket
from collections.abc import Sequence
from typing import Any

_CHUNK = 2**16


def send(channel: socket.socket, message: object, descriptors: Sequence[int] = ()) -> None:
    line = json.dumps(message).encode() + b"\n"
    if descriptors:
        line = line[socket.send_fds(channel, [line], descriptors) :]
    if line:
        channel.sendall(line)


def receive(channel: socket.socket) -> tuple[Any, list[int]]:
    """The next message, which must be the only one under way. Raises `EOFError` if the other side has gone."""
    line, descriptors = b"", []
    while not line.endswith(b"\n"):
        try:
            chunk, more, _, _ = socket.recv_fds(channel, _CHUNK, 1)
        except ConnectionError as error:
            raise EOFError from error
        if not chunk:
            raise EOFError
        line += chunk
        descriptors += more
    return json.loads(line), descriptors
