"""What a handler prints, on its way to the API: masked, cut to its end, and sent while the handler goes on.

It has a request of its own, so a proxy that objects to some text cannot cost the run its heartbeats.
"""

import json
import threading
from collections.abc import Iterable, Iterator

from tidewheel.helpers import Json, Redactor, backoff
from tidewheel.lifecycle.protocol import HEARTBEAT_SECONDS, MAX_OUTPUT, Output
from tidewheel.lifecycle.resources import mapping
from tidewheel.lifecycle.runner._channel import LineSplitter
from tidewheel.lifecycle.runner._client import ApiClient, RunLease

# A Secret is no larger.
_MAX_HELD = 1 << 20
_FIRST_PAUSE = 0.5


class MaskedLines:
    """Turns a stream into lines without secrets, wherever its chunks end.

    A line is masked only when it is whole. One that may begin or continue a secret of several lines waits for the next.
    """

    def __init__(self, redactor: Redactor, secrets: Iterable[str]) -> None:
        self._redactor, self._splitter = redactor, LineSplitter()
        self._held: list[str] = []
        self._held_size = 0
        inner = {line for secret in secrets for line in secret.strip().split("\n")[:-1]}
        self._inner_lines, self._has_empty = tuple(inner - {""}), "" in inner

    def feed(self, data: bytes, *, last: bool = False) -> Iterator[str]:
        """Yield the lines that this chunk completes, and with `last` all that are left."""
        lines = self._splitter.feed(data)
        for line in [*lines, *filter(None, self._splitter.feed(b"\n") if last else ())]:
            self._held.append(text := line.decode(errors="replace"))
            self._held_size += len(line) + 1
            may_go_on = text.endswith(self._inner_lines) if text else self._has_empty
            if not may_go_on or self._held_size > _MAX_HELD:
                yield from self._release()
        if last and self._held:
            yield from self._release()

    def _release(self) -> list[str]:
        text, self._held, self._held_size = "\n".join(self._held), [], 0
        return [line.removesuffix("\r") for line in self._redactor.text(text).split("\n")]


def task_lines(task: Json) -> Iterator[str]:
    """What to show of an Ansible task that has ended: its outcome, and what it said. The task is redacted already."""
    is_debug = str(task.get("action")).rpartition(".")[2] == "debug"
    for host in map(mapping, mapping(task.get("hosts")).values()):
        result = mapping(host.get("result"))
        outcome = next((each for each in ("failed", "skipped") if host.get(each)), None)
        for values in [*(mapping(item.get("result")) for item in host.get("items") or ()), result]:
            keys = ["stdout", "stderr", *(["msg"] if outcome == "failed" or is_debug else [])]
            if is_debug and (variable := mapping(host.get("args")).get("var")):
                keys.append(str(variable))
            for value in (values[key] for key in keys if values.get(key) not in (None, "")):
                shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                yield from (f"  {line}" for line in shown.splitlines())
        yield f"  {outcome or ('changed' if result.get('changed') else 'ok')}"


class OutputSender:
    """Keeps the end of an attempt's output, and sends it from a thread. A failure to send never affects the run.

    Each request is a write to the cluster, so the pause between two grows to that between heartbeats. A handler that
    ends within the first pause costs none, since its output goes with its result.
    """

    def __init__(self, api: ApiClient, lease: RunLease, *, is_wanted: bool) -> None:
        self._api, self._lease, self._is_wanted = api, lease, is_wanted
        self._output, self._size = Output([]), 0
        self._lock = threading.Lock()
        self._has_news, self._closed = threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None

    def add(self, line: str) -> None:
        """Add a line that has been masked."""
        if not self._is_wanted:
            return
        with self._lock:
            self._output.lines.append(line)
            self._size += len(line) + 1
            if self._size > MAX_OUTPUT:
                self._output, self._size = self._output.tail(), 0
        self._has_news.set()
        if self._thread is None:
            self._thread = threading.Thread(target=self._send_loop, name="output", daemon=True)
            self._thread.start()

    def body(self) -> Json:
        """The output as part of a request's body, which is empty if there is none."""
        with self._lock:
            return {"output": self._output.tail()._asdict()} if self._output.total else {}

    def send(self) -> bool:
        """Send the output so far. Return False if it should be sent again."""
        if not (body := self.body()):
            return True
        api, path = self._api.clone(), f"{self._lease.path}/output"
        response = api.request("POST", path, body, headers=self._lease.headers, timeout=HEARTBEAT_SECONDS)
        api.close()
        return response.is_decisive

    def close(self) -> None:
        """Let the thread end."""
        self._closed.set()
        self._has_news.set()

    def _send_loop(self) -> None:
        sent = 0
        while not self._closed.wait(backoff(sent + 1, _FIRST_PAUSE, HEARTBEAT_SECONDS)):
            self._has_news.wait()
            if self._closed.is_set():
                return
            self._has_news.clear()
            sent += 1
            if not self.send():
                self._has_news.set()
