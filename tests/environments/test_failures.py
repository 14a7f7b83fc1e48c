"""What follows failures that a cluster cannot be made to show quickly. The context and Helm are stand-ins."""

from datetime import UTC, datetime, timedelta
from unittest.mock import AsyncMock, Mock

import pytest

import tidewheel as tw
from tests.environments.sources import body
from tidewheel.environments.copy import controller, removal
from tidewheel.environments.copy.installer import Installer
from tidewheel.environments.copy.snapshot import Snapshot
from tidewheel.environments.kinds import Chart, ClassSpec, Environment, digest
from tidewheel.environments.source.errors import SourceError
from tidewheel.environments.source.helm import Helm, Release
from tidewheel.environments.source.rendering import Source
from tidewheel.environments.source.served import ServedKinds
from tidewheel.readiness import Verdict

NOW = datetime(2030, 1, 1, tzinfo=UTC)
SECRET = body("Secret", "db", stringData={"password": "the-password"})


def environment(deleted_at=None, **status):
    made = body("Environment", "shop-a", "tidewheel.dev/v1", spec={"className": "shop"}, status=status)
    made["metadata"] |= {"uid": "1", "generation": 1, "deletionTimestamp": deleted_at and deleted_at.isoformat()}
    return Environment.from_body(made)


@pytest.fixture
def ctx():
    namespace = {"metadata": {"name": "shop-a", "ownerReferences": [{"uid": "1"}]}}
    plain = {name: Mock() for name in ("event", "set_condition", "requeue_after")}
    return AsyncMock(now=lambda: NOW, get=Mock(return_value=namespace), **plain)


async def reconciled(found, ctx):
    return await controller._Reconcile(found, ctx, "home", Snapshot(ClassSpec(), "revision", "salt")).run()


async def test_a_refused_upgrade_of_a_copy_that_has_just_woken_is_not_taken_for_a_late_start(ctx, monkeypatch):
    monkeypatch.setattr(controller._Reconcile, "_await_start", AsyncMock())
    failed = {"phase": "Starting", "handedOverAt": NOW.isoformat(), "failure": "Refused.", "failedGeneration": 1}
    await reconciled(environment(installedParameters=digest({}), **failed), ctx)
    ctx.set_condition.assert_not_called()
    await reconciled(environment(installedParameters=digest({"tag": "old"}), **failed), ctx)
    ctx.set_condition.assert_any_call("Ready", False, "Failed", "Refused.")


async def test_a_copy_that_is_installed_anew_has_its_outputs_read_again_once_it_has_started(ctx, monkeypatch):
    monkeypatch.setattr(controller._Reconcile, "_install", AsyncMock(side_effect=controller._NotReady("Starting", "")))
    ctx.get.return_value = ctx.read.return_value = None
    ctx.view = lambda *_, **__: Mock(of=lambda _: [])
    status = await reconciled(environment(phase="Resetting", startedParameters=digest({})), ctx)
    assert status.started_parameters is None


async def test_a_namespace_that_holds_up_a_reset_is_reported(ctx):
    ctx.get.return_value["metadata"] |= {"deletionTimestamp": "2029-12-31T23:00:00Z", "finalizers": ["example.com/a"]}
    await reconciled(environment(phase="Resetting"), ctx)
    *_, reason, message = ctx.set_condition.call_args.args
    assert reason == "NamespaceStuck"
    assert "example.com/a" in message


async def test_a_running_copy_s_message_has_no_secret(ctx):
    ctx.client.list.return_value = [SECRET]
    ctx.assess.return_value = Verdict("failed", "Error", "Cannot log in with the-password")
    objects = [{"apiVersion": "v1", "kind": "Pod", "name": "web"}]
    await reconciled(environment(phase="Running", installedParameters=digest({}), objects=objects), ctx)
    ctx.set_condition.assert_called_once_with("Ready", False, "NotReady", "Pod web: Cannot log in with [redacted].")


@pytest.mark.parametrize(
    ("error", "minutes", "is_deleted"),
    [
        (tw.Forbidden("No.", 403, {"message": 'cannot get resource "secrets" in API group ""'}), 0, True),
        (tw.ApiError("Down.", 503, {}), 0, False),
        (tw.ApiError("Down.", 503, {}), 3, True),
    ],
)
async def test_no_error_of_the_delete_hooks_holds_a_namespace_for_ever(ctx, monkeypatch, error, minutes, is_deleted):
    monkeypatch.setattr(removal, "_finish_with_helm", AsyncMock(side_effect=error))
    with pytest.raises(tw.Pending if is_deleted else tw.ApiError):
        await removal.remove_environment(environment(NOW - timedelta(minutes=minutes)), ctx, "home")
    assert ctx.delete.called == is_deleted


async def test_a_secret_counts_as_regenerated_if_the_trial_upgrade_fails(monkeypatch):
    monkeypatch.setattr(Helm, "install", AsyncMock(side_effect=[Release([SECRET], []), SourceError("Timed out.")]))
    installer = Installer(environment(), Source("shop", ClassSpec(Chart(b"")), "shop-a"), Mock(), Mock())
    assert (await installer.install(ServedKinds(), [], is_new=True)).regenerated_secrets == ["db"]
