"""One attempt at a run, in the runner's main process: start the handler, serve its operations, and post its result.

All that a handler prints or returns passes through here, and is redacted before it is logged or posted.
"""

import itertools
import logging
import math
import os
import secrets
import select
import signal
import time
from collections.abc import Callable
from datetime import UTC, datetime
from urllib.parse import quote

from tidewheel.helpers import Json, Redactor, decode_json, dig, encode_json, format_timestamp
from tidewheel.lifecycle.protocol import MAX_LINE, Assignment, failure, truncate_result
from tidewheel.lifecycle.runner._client import ApiClient, Response, RunLease, retry_pause
from tidewheel.lifecycle.runner._fork_server import HandlerProcess
from tidewheel.lifecycle.runner._operations import Failed
from tidewheel.lifecycle.runner._output import MaskedLines, OutputSender, task_lines
from tidewheel.lifecycle.runner.settings import RunnerSettings
from tidewheel.objects.times import format_duration

logger = logging.getLogger("tidewheel.runner")

# How long a draining runner goes on offering a result to a server that gave it no lease.
_DRAIN_RETRY_SECONDS = 30
_MAX_BODY = 1 << 20
# If a proxy lets so many heartbeats through while it refuses another request, it objects to that request.
_HEARTBEATS_TO_BLOCK = 3


class Attempt:
    """Drives one handler's process from its assignment to its result."""

    def __init__(
        self, settings: RunnerSettings, assignment: Assignment, api: ApiClient, process: HandlerProcess, ansible: bool
    ) -> None:
        self._settings, self._assignment, self._api, self._process = settings, assignment, api, process
        self._received = time.monotonic()
        self._name = assignment.name
        self._lease = RunLease(assignment, self._received, api, process.supervisor)
        tokens = [settings.token, dig(assignment.action, "spec", "callbackToken") or ""]
        self._redactor = Redactor([*assignment.terms.secrets, *tokens])
        self._subject = assignment.subject
        self._subject_path = f"/run/subject/{quote(assignment.subject['metadata']['name'], safe='')}"
        attempt = assignment.terms.attempt or secrets.token_hex(8)
        self._keys = (f"{attempt}-{number}" for number in itertools.count(1))
        self._directives: Json = {}
        """What the handler has asked to happen if the run succeeds."""
        self._plays: list[Json] | None = [] if ansible else None
        self._output: MaskedLines | None = MaskedLines(self._redactor, assignment.terms.secrets)
        self._sender = OutputSender(api, self._lease, is_wanted=assignment.terms.keeps_output)

    def run(self, is_draining: Callable[[], bool]) -> None:
        """Make the attempt. Return once the handler's processes are gone, so that they never overlap the next one's."""
        try:
            self._process.channel.send({"assignment": self._assignment, "runnerVars": self._runner_vars()})
            logger.info("[%s] Started.", self._name)
            result = self._serve() or self._result_without_report()
            self._wait_for_min_duration()
            self._sender.close()
            if result is None or self._lease.revoked:
                cause = "is no longer this runner's" if self._lease.revoked else "could not be renewed in time"
                logger.warning("[%s] The run %s. Its play was stopped, and no result is posted.", self._name, cause)
                self._sender.send()
            else:
                self._post(self._final_result(result), is_draining)
            self._lease.release()
            self._process.supervisor.receive()
        finally:
            self._sender.close()
            self._lease.release()
            self._process.close()

    def _runner_vars(self) -> Json:
        domain = self._assignment.terms.domain or self._settings.domain
        return {
            "anarchy_domain": domain,
            "anarchy_operator_domain": domain,
            "anarchy_run_timestamp": format_timestamp(datetime.now(UTC)),
            "anarchy_url": self._settings.url,
            "anarchy_runner_name": self._settings.runner,
            "anarchy_run_pod_name": self._settings.pod,
            "anarchy_runner_token": self._settings.token,
        }

    def _serve(self) -> Json | None:
        """Serve the handler until it ends. Return its result, or None if it gave none or was stopped."""
        channel, result = self._process.channel, None
        while True:
            # Checked first, so that all that the handler sent before it ended is read below.
            is_over = not self._pause(0)
            channel.read()
            self._relay_output()
            while channel.inbox:
                if "result" in (message := channel.inbox.popleft()):
                    # A handler that returns after SIGTERM has not done all its work.
                    result = message["result"] if message["at"] < self._lease.stop_at else None
                elif "operation" not in message:
                    self._record_progress(message)
                elif not is_over:
                    channel.send(self._answer(message))
            if result is not None or is_over:
                self._relay_output(last=True)
                return result
            sources = [self._process.supervisor.fileno(), *([] if channel.ended else [channel.fileno()])]
            if self._pause(0):
                select.select([*sources, *([self._process.output] if self._output else [])], [], [])

    def _pause(self, seconds: float) -> bool:
        """Wait, but not beyond the handler's end. Return whether it is still running."""
        supervisor = self._process.supervisor
        if not (supervisor.inbox or supervisor.ended) and select.select([supervisor], [], [], seconds)[0]:
            supervisor.read()
        return not (supervisor.inbox or supervisor.ended)

    def _relay_output(self, last: bool = False) -> None:
        if self._output is None:
            return
        try:
            data = os.read(self._process.output, 1 << 20)
        except BlockingIOError:
            if not last:
                return
            data = b""
        last = last or not data
        for line in self._output.feed(data, last=last):
            self._sender.add(line)
            if line:
                logger.info("[%s] %s", self._name, line[:MAX_LINE])
        if last:
            self._output = None

    def _record_progress(self, message: Json) -> None:
        """Add to the record of Ansible's tasks, which is kept here so that it outlives a handler that is killed."""
        if self._plays is None:
            return
        if "play" in message:
            self._plays.append({**message["play"], "tasks": []})
        elif "stats" in message and self._plays:
            self._plays[-1]["stats"] = message["stats"]
        elif "task" in message:
            self._plays[-1]["tasks"].append(message["task"])
            line = f"Task: {self._redactor.text(message['task']['name'])}"
            logger.info("[%s] %s", self._name, line)
            self._sender.add(line)
        elif "outcome" in message:
            self._plays[-1]["tasks"][-1].update(message["outcome"])
            for line in task_lines(self._redactor.data(self._plays[-1]["tasks"][-1])):
                self._sender.add(line)

    def _result_without_report(self) -> Json | None:
        supervisor = self._process.supervisor
        code = supervisor.inbox[0]["exit"] if supervisor.inbox else None
        if not self._lease.is_held:
            return None
        if code is not None:
            how = f"exited with code {code}" if code >= 0 else f"was ended by a signal ({signal.strsignal(-code)})"
            return failure(f"The handler's process {how} before it gave a result.")
        if self._lease.is_over_time:
            limit = format_duration(self._assignment.terms.time_limit_seconds or 0)
            return failure(f"The run was stopped at its time limit of {limit}.")
        return failure("The play was stopped, or could not be started. The runner's log may say why.")

    def _wait_for_min_duration(self) -> None:
        end = self._received + self._assignment.terms.min_run_seconds
        while (left := end - time.monotonic()) > 0 and self._lease.is_held:
            time.sleep(min(left, 0.1))

    def _final_result(self, result: Json) -> Json:
        if result["status"] == "successful":
            # These are instructions, which redaction would change.
            result |= self._directives
        else:
            result["statusMessage"] = self._redactor.text(result["statusMessage"])
        if self._plays is not None:
            result["ansibleRun"] = {"plays": self._redactor.data(self._plays)}
        return truncate_result(result)

    def _post(self, result: Json, is_draining: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _DRAIN_RETRY_SECONDS

        def pause(seconds: float, last: Response) -> bool:
            may_count = self._lease.is_held if self._assignment.terms.lease_seconds else time.monotonic() < deadline
            # A proxy may put its own page in place of the API's 400, which would then never be recognised.
            if self._lease.revoked or ((is_draining() or last.status == 400) and not may_count):
                return False
            time.sleep(seconds)
            return True

        body = {"result": result, **self._sender.body()}
        while True:
            response, is_blocked = self._repeat("post the result", "POST", self._lease.path, body, {}, pause)
            if not is_blocked:
                break
            # To give up would have the handler executed again. A size limit or a firewall may let the outcome pass.
            self._warn("The result is refused on its way, and is sent again without its details", response)
            body = {"result": _outcome_only(result)}
        if not response.is_success:
            self._warn("The result was not accepted", response)
        elif result["status"] == "successful":
            logger.info("[%s] Succeeded.", self._name)
        else:
            logger.warning("[%s] Failed: %s", self._name, result["statusMessage"][:MAX_LINE])

    def _answer(self, request: Json) -> Json:
        """Carry out an operation that the handler asks for."""
        operations = {"schedule": self._schedule, "update": self._update, "record": self._record_directive}
        try:
            return {"id": request["id"], "answer": operations[request["operation"]](request["body"])}
        except Failed as error:
            return {"id": request["id"], "error": str(error)}

    def _record_directive(self, body: Json) -> Json:
        self._directives |= body
        return {}

    def _schedule(self, body: Json) -> Json:
        headers = {"Idempotency-Key": next(self._keys)}
        action = self._send("schedule the action", "POST", f"{self._subject_path}/actions", body, headers)
        self._redactor.add([dig(action, "spec", "callbackToken") or ""])
        return action

    def _update(self, patch: Json) -> Json:
        # The API refuses an empty patch, which a task may well come to once its templates are evaluated.
        if patch:
            self._subject = self._send("update the subject", "PATCH", self._subject_path, {"patch": patch}, {})
        return self._subject

    def _send(self, purpose: str, method: str, path: str, body: Json, headers: dict[str, str]) -> Json:
        """Send a handler's request, for as long as the handler lives, and return the object in the answer."""
        if len(encode_json(body)) > _MAX_BODY:
            raise Failed(f"Could not {purpose}: the request is larger than the API's limit of 1 MiB.")
        response, _ = self._repeat(purpose, method, path, body, headers, lambda seconds, _: self._pause(seconds))
        if not response.is_success:
            raise Failed(f"Could not {purpose}: {response}")
        try:
            return dig(decode_json(response.body), "result") or {}
        except ValueError:
            raise Failed(f"Could not {purpose}: the API's answer is not JSON.") from None

    def _repeat(
        self, purpose: str, method: str, path: str, body: Json, headers: Json, pause: Callable[[float, Response], bool]
    ) -> tuple[Response, bool]:
        """Send a request until the API answers it, a proxy blocks it, or `pause` returns False instead of waiting.

        Return the last response, and whether the request is blocked.
        """
        blocked_at = math.inf
        for failures in itertools.count(1):
            # Read first, since heartbeats that get through during the request may only show that an outage has ended.
            acknowledged = self._lease.acknowledged
            response = self._api.request(method, path, body, headers=self._lease.headers | headers)
            if response.is_decisive and (response.is_from_api or acknowledged >= blocked_at):
                return response, not response.is_from_api
            blocked_at = min(blocked_at, acknowledged + _HEARTBEATS_TO_BLOCK) if response.is_decisive else math.inf
            if failures == 1:
                self._warn(f"Trying again to {purpose}", response)
            if not pause(retry_pause(failures), response):
                break
        return response, False

    def _warn(self, message: str, response: Response) -> None:
        logger.warning("[%s] %s: %s", self._name, message, self._redactor.text(str(response)))


def _outcome_only(result: Json) -> Json:
    """A result without its record of tasks and its message, which hold whatever the handler's commands printed."""
    stand_ins = {
        "ansibleRun": {"plays": [], "truncated": True},
        "statusMessage": "The run failed, and a proxy refused its message. The runner's log has it.",
    }
    return {key: stand_ins.get(key, value) for key, value in result.items()}
