"""The library against a real API server."""

import asyncio
import math
import time

import pytest

from tests.readiness.helpers import FAILED, READY, UNREADY, conditions, limited_user
from tests.support import eventually_async
from tests.support.kinds import remove_kind
from tidewheel.client.errors import ApiError, Forbidden
from tidewheel.objects.errors import TidewheelError
from tidewheel.readiness import Rules, Target, Verdict, wait, wait_blocking


def test_the_blocking_wait_lists_each_objects_verdict(pods, cluster, namespace):
    pods.add("a"), pods.add("b", FAILED)
    options = {"kubeconfig": str(cluster.kubeconfig)}
    assert wait_blocking(Target("pod", "a", namespace=namespace), **options)
    result = wait_blocking([Target("po", labels={"app": "x"}, namespace=namespace)], **options)
    assert (bool(result), result.outcome) == (False, "failed")
    assert [(str(each), each.namespace, each.verdict.state) for each in result.findings] == [
        ("pod/a", namespace, "ready"),
        ("pod/b", namespace, "failed"),
    ]
    assert result.findings[1].body["status"]["phase"] == "Failed"


async def test_misuse_is_refused_before_any_cluster_is_looked_for():
    with pytest.raises(TidewheelError, match="await wait"):
        wait_blocking([])
    with pytest.raises(TidewheelError, match="must be a Target"):
        await wait("deployment/web")
    with pytest.raises(TidewheelError, match="The timeout must be"):
        await wait([], timeout=float("nan"))


async def test_a_set_is_followed_with_one_list_and_one_watch(start, pods, proxy, namespace):
    for name in "abc":
        pods.add(name, UNREADY)
    running = start(Target("pods", labels="app=x", namespace=namespace))
    await running.until_reason("c", "NotReady")
    pods.add("late", UNREADY)
    pods.set("a", READY)
    pods.kind.delete("b")
    pods.kind.patch("c", {"metadata": {"labels": {"app": "other"}}})
    pods.set("late", READY)
    assert [finding.name for finding in (await running.result()).findings] == ["a", "late"]
    assert [request.path for request in proxy.requests(watch=False)] == ["/api", "/apis", pods.kind.path()]
    assert {request.query["labelSelector"] for request in proxy.requests(watch=True)} == {"app=x"}


async def test_ready_objects_cost_one_request_however_many_they_are(start, builtin, proxy, namespace):
    maps = builtin("configmaps")
    for number in range(200):
        maps.create(f"m{number}")
    result = await start(*(Target("v1/ConfigMap", f"m{n}", namespace=namespace) for n in range(200))).result()
    assert (result.outcome, len(result.findings)) == ("ready", 200)
    assert [request.path for request in proxy.requests()] == ["/api", "/apis", maps.path()]


async def test_secrets_content_is_not_even_fetched(start, builtin, namespace):
    builtin("secrets").create("s", stringData={"key": "value"})
    (finding,) = (await start(Target("secret", "s", namespace=namespace)).result()).findings
    assert (finding.body["kind"], "data" in finding.body) == ("Secret", False)


@pytest.mark.parametrize("names", ["a", "abcde"])
async def test_a_user_who_may_see_only_these_names_can_wait_for_them(api, builtin, proxy, namespace, names):
    rule = {"resources": ["configmaps"], "verbs": ["list", "watch"], "resourceNames": list(names)}
    kubeconfig = limited_user(api, builtin, proxy, rule)
    targets = [Target("configmap", name, namespace=namespace) for name in names]
    waiting = asyncio.create_task(wait(targets, kubeconfig=kubeconfig))
    await eventually_async(lambda: waiting.done() or len(proxy.requests(watch=True)) >= len(names))
    for name in names:
        builtin("configmaps").create(name)
    assert await waiting
    with pytest.raises(Forbidden, match="Grant the verb 'list'"):
        await wait([*targets, Target("configmap", "other", namespace=namespace)], kubeconfig=kubeconfig)


async def test_namespaces_default_span_or_do_not_apply(start, builtin, namespace, make_namespace):
    other = make_namespace()
    for each in (namespace, other):
        builtin("configmaps").within(each).create("m", labels={"test": namespace})
    result = await start(
        Target("cm", labels={"test": namespace}, all_namespaces=True),
        Target("namespace", other, namespace="ignored"),
        Target("services", fields="metadata.name=kubernetes"),
    ).result()
    assert [finding.namespace for finding in result.findings] == [*sorted([namespace, other]), None, "default"]


async def test_a_kind_is_awaited_and_then_its_object(start, make_kind, namespace, clock):
    running = start(Target("gizmos", "g", namespace=namespace))
    await running.until_reason("g", "KindNotServed")
    gizmos = make_kind(kind="Gizmo")
    await eventually_async(lambda: clock.tick(2) or running.reasons() == {"g": "NotFound"})
    gizmos.create("g")
    gizmos.patch("g", {"status": conditions(Ready=True)}, "status")
    assert [str(each) for each in (await running.result()).findings] == [f"gizmo.{gizmos.group}/g"]


async def test_a_kind_that_is_slow_to_come_is_watched_for_and_not_polled(start, make_kind, namespace, clock):
    running = start(Target("gadgets", "g", namespace=namespace), timeout=math.inf)
    await eventually_async(lambda: clock.tick(10) or any(each.when > clock.monotonic() + 60 for each in clock.alarms))
    pause_ends = max(each.when for each in clock.alarms)
    make_kind(kind="Gadget")
    await eventually_async(lambda: clock.tick(0.05) or running.reasons() == {"g": "NotFound"})
    assert clock.monotonic() < pause_ends


async def test_a_mistyped_kind_is_awaited_with_a_hint(start):
    result = await start(Target("deploymnets", "web"), timeout=0).result()
    assert (result.outcome, "did you mean deployments.apps?" in result.explanation) == ("timeout", True)


@pytest.mark.parametrize("kind", ["pdos", "v1/Deployment", "extensions/v1beta1/Deployment"])
async def test_a_misspelt_kind_does_not_pass_for_a_deletion(start, kind):
    assert (await start(Target(kind, "web"), until=["delete"], timeout=0).result()).outcome == "timeout"


async def test_a_kind_that_goes_takes_its_objects_with_it(start, widgets, namespace):
    widgets.create("w")
    target = Target(f"{widgets.api_version}/Widget", "w", namespace=namespace)
    running = start(target, until=["delete"])
    await running.until_reason("w", "Exists")
    remove_kind(widgets)
    assert await running.result(step=1)
    assert await start(target, until=["delete"]).result(step=1)


async def test_discovery_and_the_options_reach_the_verdict(start, make_kind, namespace):
    async def state(kind, **options):
        target = Target(f"{kind.plural}.{kind.group}", "w", namespace=namespace)
        return (await start(target, timeout=0, **options).result()).findings[0].verdict.state

    with_status, without = make_kind(), make_kind(status=False)
    with_status.create("w"), without.create("w")
    assert (await state(with_status), await state(without)) == ("progressing", "ready")
    with_status.patch("w", {"status": {"colour": "blue"}}, "status")
    assert (await state(with_status), await state(with_status, strict=True)) == ("ready", "progressing")
    rules = Rules({f"Widget.{with_status.group}": lambda _: Verdict("failed", "Blue")})
    assert await state(with_status, rules=rules) == "failed"


@pytest.mark.parametrize(
    ("target", "error", "message"),
    [
        (Target("pods", all=True, min_ready=1), TidewheelError, "does not apply to pods"),
        (Target("all", "web"), TidewheelError, "several kinds"),
        (Target("pod", "a", all_namespaces=True), TidewheelError, "in all namespaces"),
        (Target("pods", fields="spec.colour=red"), ApiError, "spec.colour"),
    ],
)
async def test_a_target_that_does_not_fit_its_kind_is_an_error(start, target, error, message):
    with pytest.raises(error, match=message):
        await start(target).result()


async def test_settling_and_the_deadline_run_on_the_monotonic_clock(start, pods, namespace, clock, monkeypatch):
    pods.add("a")
    settling = start(Target("pod", "a", namespace=namespace), settle=30)
    hopeless = start(Target("pod", "b", namespace=namespace), timeout=60)
    await settling.until_reason("a", "Ready")
    await hopeless.until_reason("b", "NotFound")
    tomorrow = time.time() + 86_400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    await clock.advance(29)
    assert not settling.task.done()
    clock.tick(1)
    assert (await settling.result()).elapsed == 30
    clock.tick(30)
    result = await hopeless.result()
    assert (result.outcome, result.elapsed) == ("timeout", 60)


async def test_cancelling_a_wait_or_failing_in_its_callback_leaves_no_task(proxy):
    def fail(progress):
        raise KeyError(progress.total)

    before, options = asyncio.all_tasks(), {"kubeconfig": str(proxy.kubeconfig)}
    with pytest.raises(KeyError):
        await wait(Target("pod", "absent"), on_progress=fail, **options)
    waiting = asyncio.create_task(wait(Target("pod", "absent"), **options))
    await eventually_async(lambda: proxy.requests(watch=True))
    waiting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await waiting
    assert asyncio.all_tasks() == before
