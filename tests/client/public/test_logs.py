"""`Client.logs` and `Client.follow_logs`."""

from datetime import UTC, datetime, timedelta

import pytest

import tidewheel as tw
from tidewheel.client.public import logs

RUNNING, ENDED = {"running": {}}, {"terminated": {"exitCode": 0}}


def status(state, restarts=0, **more):
    container = {"name": "main", "image": "db", "imageID": "", "ready": False, "restartCount": restarts}
    return {"status": {"containerStatuses": [container | {"state": state, **more}]}}


async def test_the_options_reach_the_kubelet(direct, pods, kubelet):
    kubelet.log = b"one\n\xff\n"
    assert await direct.logs("db", tail=5, since=timedelta(minutes=1), timestamps=True) == "one\n\ufffd\n"
    await direct.logs("db", container="main", previous=True, since=datetime(2026, 1, 1, tzinfo=UTC))
    assert [dict(each.query) for each in kubelet.requests] == [
        {"tailLines": "5", "sinceSeconds": "60", "timestamps": "true"},
        {"previous": "true", "sinceTime": "2026-01-01T00:00:00Z"},
    ]


async def test_a_followed_log_ends_only_with_its_container(direct, pods, kubelet, monkeypatch):
    monkeypatch.setattr(logs, "_STATUS_DELAY", 0.1)
    kubelet.log, kubelet.last_line = "ääää\n\nlast".encode(), b"last"
    lines = []

    async def follow(**options):
        lines.clear()
        async for line in direct.follow_logs("db", **options):
            lines.append(line)

    pods.patch("db", status(RUNNING), "status")
    with pytest.raises(tw.Unreachable, match="was cut before its end"):
        await follow()
    assert lines == ["ääää", ""]
    kubelet.log_ending = "cut"
    with pytest.raises(tw.Unreachable):
        await follow()
    kubelet.log_ending = "hang"
    with pytest.raises(TimeoutError):
        await follow(timeout=0.2)

    kubelet.log_ending = "end"
    pods.patch("db", status({"running": None, **ENDED}), "status")
    await follow()
    assert lines == ["ääää", "", "last"]
    kubelet.last_line = b"One more line came after the cut.\n"
    with pytest.raises(tw.Unreachable, match="was cut before its end"):
        await follow()


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        (status(RUNNING, 1, lastState=ENDED), False),
        (status({"waiting": {}}, 1), False),
        ({}, False),
        (status(ENDED, 1), True),
        (status(RUNNING, 2), True),
        (status({"waiting": {}}, 1, lastState=ENDED), True),
        ({"status": {"phase": "Failed"}}, True),
        (status(RUNNING) | {"metadata": {"uid": "another"}}, True),
    ],
)
def test_whether_the_container_has_ended(now, expected):
    identity = {"metadata": {"uid": "1"}}
    assert logs.has_ended(identity | status(RUNNING, 1), identity | now, "main") is expected
