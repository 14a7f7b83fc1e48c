"""The renewal of the certificate that replicas share."""

import math
from datetime import UTC, datetime, timedelta

from tests.support.tls import strict_handshake
from tidewheel.client.pem import merge_bundles
from tidewheel.reconcilers.webhooks.address import WebhookAddress
from tidewheel.reconcilers.webhooks.certificates import ServingCertificate, renew_secret_data

HOST = "operator.system.svc"


def test_a_certificate_is_trusted_an_hour_before_it_is_served_and_long_before_the_old_one_expires():
    now = datetime.now(UTC)
    first = renew_secret_data({}, HOST, now)
    assert renew_secret_data(first, HOST, now + timedelta(days=240)) == first
    now += timedelta(days=250)
    staged = renew_secret_data(first, HOST, now)
    assert staged["tls.crt"] == first["tls.crt"]
    assert staged["ca.crt"].startswith(first["ca.crt"])
    assert renew_secret_data(staged, HOST, now + timedelta(minutes=59)) == staged
    assert renew_secret_data(staged, HOST, now + timedelta(minutes=61)) == {
        "ca.crt": staged["ca.crt"],
        "tls.crt": staged["next.crt"],
        "tls.key": staged["next.key"],
    }


def test_an_unusable_certificate_is_replaced_at_once():
    now = datetime.now(UTC)
    good, other = renew_secret_data({}, HOST, now), renew_secret_data({}, "other.svc", now)
    spoilt = [other, *(good | {key: value} for key in good for value in (other[key], b"junk"))]
    for data, when in [*((each, now) for each in spoilt), (good, now + timedelta(days=400))]:
        fresh = renew_secret_data(data, HOST, when)
        assert fresh["tls.crt"] != data["tls.crt"]
        assert renew_secret_data(fresh, HOST, now) == fresh


def test_replicas_with_different_files_settle_on_one_bundle():
    one, two, three = (renew_secret_data({}, HOST, datetime.now(UTC))["ca.crt"] for _ in range(3))
    both = merge_bundles(merge_bundles(b"", one), two)
    assert merge_bundles(both, one) == merge_bundles(both, two) == two + one
    assert merge_bundles(both, three) == three + two


async def test_after_the_secret_is_emptied_every_replica_stays_trusted_and_the_old_authority_goes():
    secret, stored = {}, b""
    replicas = [ServingCertificate(WebhookAddress.parse("service:system/operator")) for _ in range(2)]

    async def patch(change):
        secret.update(change["data"])

    async def step(replica, now):
        nonlocal stored
        await replica.load_secret(dict(secret), patch)
        stored = replica.bundle_for(stored)
        return replica.note_published(now)

    def served(bundle):
        return [strict_handshake(bundle, each.tls.context, HOST)["serialNumber"] for each in replicas]

    for now in (0, 30, 30):
        waits = [await step(each, now) for each in replicas]
    assert waits == [math.inf] * 2
    old, first = stored, served(stored)
    secret.clear()
    # The second replica sees the change late, and the API server keeps the old bundle for a moment.
    assert [await step(replicas[0], 100), await step(replicas[1], 103)] == [5, 5]
    assert served(old) == served(stored) == first
    for now in (104, 105, 108, 134, 135, 138, 138):
        for each in replicas:
            await step(each, now)
            served(stored)
    assert len({*served(stored)} - {*first}) == 1
    assert old not in stored
