"""The thing that is provisioned: a web server on loopback for one folder. Starting and stopping are safe to repeat.

A server holds the lock on its folder's file `lock`, and serves for as long as the file `wanted` exists. So nothing
depends on a process number, and no server outlives its folder.
"""

import fcntl
import socket
import subprocess
import sys
from contextlib import suppress
from functools import partial
from http.client import HTTPConnection
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit


def build(folder, text):
    (folder / "public").mkdir(parents=True, exist_ok=True)
    (folder / "public" / "index.html").write_text(text)


def start(folder):
    """Return the server's address once it answers. A site keeps its port, unless that was taken meanwhile."""
    (folder / "wanted").touch()
    port = folder / "port"
    with (folder / "lock").open("w") as lock, suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            listener = socket.create_server(("127.0.0.1", int(port.read_text())))
        except (OSError, ValueError):
            listener = socket.create_server(("127.0.0.1", 0))
        with listener:
            port.write_text(str(listener.getsockname()[1]))
            # Without a session of its own, the server would end with the run that starts it.
            subprocess.Popen(
                [sys.executable, "-I", __file__, folder, str(listener.fileno())],
                pass_fds=[lock.fileno(), listener.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
    url = f"http://127.0.0.1:{port.read_text()}/"
    fetch(url)
    return url


def stop(folder):
    """Return once no server runs for the folder."""
    (folder / "wanted").unlink(missing_ok=True)
    with suppress(FileNotFoundError), (folder / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)


def fetch(url):
    connection = HTTPConnection(urlsplit(url).netloc, timeout=60)
    try:
        connection.request("GET", "/")
        return connection.getresponse().read().decode()
    finally:
        connection.close()


def _serve(folder, listener):
    handler = partial(SimpleHTTPRequestHandler, directory=folder / "public")
    server = ThreadingHTTPServer(listener.getsockname(), handler, bind_and_activate=False)
    server.socket, server.timeout = listener, 0.1
    while (folder / "wanted").exists():
        server.handle_request()


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])))
