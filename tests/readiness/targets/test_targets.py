import subprocess
import sys

import pytest

from tests.readiness.helpers import SERVED
from tidewheel import readiness
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.resources import ApiResource
from tidewheel.readiness import Target
from tidewheel.readiness.targets.kinds import resolve_kind
from tidewheel.readiness.waiter.options import WaitOptions
from tidewheel.readiness.waiter.state import WaitState
from tidewheel.readiness.waiter.watch_plan import plan_watches, split_watch

KINDS = [
    ApiResource("", "v1", "services", "Service", "service", {"svc"}, {"all"}),
    ApiResource("serving.dev", "v2", "services", "Service", "service", {"ksvc"}, {"all"}),
    ApiResource("serving.dev", "v1", "services", "Service", "service", {"ksvc"}, {"all"}, preferred=False),
]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "Say which"),
        ({"labels": {}}, "Say which"),
        ({"labels": " ", "fields": ","}, "Say which"),
        ({"name": ""}, "cannot be the name"),
        ({"name": "a/b"}, "cannot be the name"),
        ({"name": "a", "labels": "b"}, "no selector"),
        ({"labels": "a b"}, "label selector"),
        ({"fields": "a"}, "field selector"),
        ({"all": True, "namespace": "Prod"}, "not a namespace"),
        ({"all": True, "namespace": "a", "all_namespaces": True}, "not both"),
        ({"all": True, "min_count": 0}, "1 or more"),
        ({"all": True, "min_ready": "101%"}, "101%"),
        ({"kind": "pod/a", "all": True}, "not a kind"),
    ],
)
def test_a_broken_target_is_refused_when_it_is_made(options, cause):
    with pytest.raises(TidewheelError, match=cause):
        Target(**{"kind": "pods", **options})


@pytest.mark.parametrize(
    ("spelling", "places"),
    [("services", [0]), ("Service", [0]), ("ksvc", [1]), ("svc.v1.", [0]), ("service.serving.dev", [1]),
     ("services.v1.serving.dev", [2]), ("services.serving", [1]), ("serving.dev/v1/Service", [2]),
     ("serving.dev/v9/Service", [1]), ("v1/SERVICE", [0]), ("all", [0, 1]), ("ksvc,svc", [1, 0]), ("svc,nope", []),
     ("services.other.dev", [])],
)  # fmt: skip
def test_a_kind_may_be_spelled_as_for_kubectl(spelling, places):
    assert resolve_kind(spelling, KINDS) == [KINDS[place] for place in places]


def plan(places):
    state = WaitState([Target("pod", name, namespace=namespace) for namespace, name in places], WaitOptions(), 0)
    return plan_watches(SERVED[:1], state.trackers, "default", state.options)


def scopes(watches):
    return [(watch.scope.namespace, watch.scope.fields) for watch in watches]


def test_a_few_names_are_watched_alone_and_many_together():
    watches = plan([("a", "x"), *(("b", f"p{n}") for n in range(500))])
    assert scopes(watches) == [("a", "metadata.name=x"), ("b", None)]
    assert (split_watch(watches[0]), len(split_watch(watches[1]))) == ([], 500)


def test_many_namespaces_share_one_watch_that_can_be_split():
    (watch,) = plan([(f"n{n}", "x") for n in range(100)])
    assert scopes([watch]) == [(None, None)]
    assert scopes(split_watch(watch)) == [(f"n{n}", "metadata.name=x") for n in range(100)]


def test_assess_loads_no_http_client():
    source = "import sys; from tidewheel.readiness import assess, Target; print('httptools' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "False\n"


def test_every_public_name_exists_and_no_other():
    assert all(getattr(readiness, name) for name in readiness.__all__)
    assert not hasattr(readiness, "WaitState")
