import json

import pytest

from tidewheel.client.errors import ApiError, Conflict, Expired, Forbidden, NotFound, Unauthorized, api_error

DENIED = 'User "ada" cannot list resource "jobs" in API group "batch"'


def error(code, message="", headers=None):
    content = json.dumps({"kind": "Status", "message": message, "reason": "Because"}).encode()
    return api_error("GET", "/path", code, content, headers or {}, "the context 'dev'")


@pytest.mark.parametrize(
    ("code", "message", "kind", "transient"),
    [
        (400, "", ApiError, False),
        (401, "", Unauthorized, True),
        (403, DENIED, Forbidden, True),
        (403, "exceeded quota", Forbidden, False),
        (404, "", NotFound, False),
        (409, "", Conflict, True),
        (410, "", Expired, False),
        (413, "", ApiError, False),
        (422, "", ApiError, False),
        (429, "", ApiError, True),
        (500, "etcdserver: leader changed", ApiError, True),
        (500, "etcdserver: request is too large", ApiError, False),
        (503, "", ApiError, True),
        (504, "Timeout", ApiError, True),
        (504, "Timeout: Too large resource version: 9, current: 1", Expired, True),
    ],
)
def test_what_a_caller_should_do(code, message, kind, transient):
    made = error(code, message)
    assert (type(made), made.transient, made.code, made.reason) == (kind, transient, code, "Because")


@pytest.mark.parametrize(
    ("code", "message", "ending"),
    [
        (401, "Unauthorized", "does not accept the context 'dev': renew the token or log in again."),
        (403, DENIED, "Grant the verb 'list' on the resource 'jobs' of the API group 'batch' in a ClusterRole."),
        (403, f'{DENIED} in the namespace "ns"', "in a Role in the namespace 'ns'."),
        (500, "", "GET /path failed with 500: no reason given."),
    ],
)
def test_the_message_names_the_fix(code, message, ending):
    assert str(error(code, message)).endswith(ending)


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), ("", 0), ("-1", 0), ("Tue, 01 Jan 2030 00:00:00 GMT", 0)])
def test_retry_after(header, seconds):
    assert error(429, headers={"retry-after": header}).retry_after == seconds


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"<p>\n  Bad gateway\n</p>", "<p> Bad gateway </p>"),
        (b"[1]", "[1]"),
        (b"\xff" + b"x" * 999, "\ufffd" + "x" * 299),
    ],
    ids=["html", "json", "binary"],
)
def test_a_body_that_is_no_status_is_quoted_briefly(content, said):
    assert str(api_error("GET", "/", 502, content, {}, "")) == f"GET / failed with 502: {said}."


def refusal(path, code, message, causes=()):
    content = json.dumps({"kind": "Status", "message": message, "details": {"causes": list(causes)}}).encode()
    return api_error("PATCH", f"/api/v1/namespaces/ns/{path}/it", code, content, {}, "")


@pytest.mark.parametrize("code", [400, 404, 409, 422])
def test_a_webhooks_denial_is_kept_whatever_its_code(code):
    denial = 'admission webhook "a.example.com" denied the request: no hunter2 here'
    assert (type(made := refusal("pods", code, denial)), made.denial) == (ApiError, denial)


def test_a_refused_secret_is_not_quoted():
    cause = {"field": "data[key]", "message": 'Invalid value: "hunter2": is not JSON: hunter2'}
    for message in ('Secret "it" is invalid: "hunter2"', 'admission webhook "a" denied the request: hunter2'):
        made = refusal("secrets", 422, message, [cause])
        assert made.causes == [("data[key]", "Invalid value")]
        assert "hunter2" not in f"{made} {made.status}"


@pytest.mark.parametrize("said", ["exceeded quota: small, requested: pods=1", "status unknown for quota: small, x"])
def test_a_quota_is_named(said):
    assert refusal("pods", 403, f'pods "it" is forbidden: {said}').quota == ("ns", "small")
