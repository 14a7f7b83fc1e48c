import pytest

from tidewheel.objects.backoff import backoff, jittered


@pytest.mark.parametrize(("failures", "seconds"), [(1, 0.5), (2, 1), (6, 16), (7, 30), (10**6, 30)])
def test_the_wait_doubles_up_to_its_limit(failures, seconds):
    assert backoff(failures, 0.5, 30) == seconds


def test_jitter_only_shortens():
    waits = {jittered(8) for _ in range(100)}
    assert 6 <= min(waits) < max(waits) <= 8
