import pytest

from tidewheel.objects.resources import NAMESPACES, ApiResource, Scope

PODS = ApiResource("", "v1", "pods", "Pod", namespaced=True)
JOBS = ApiResource("batch", "v1", "jobs", "Job", namespaced=True)


@pytest.mark.parametrize(
    ("resource", "parts", "path"),
    [
        (PODS, (), "/api/v1/pods"),
        (JOBS, ("ns",), "/apis/batch/v1/namespaces/ns/jobs"),
        (JOBS, ("ns", "a", "status"), "/apis/batch/v1/namespaces/ns/jobs/a/status"),
        (NAMESPACES, ("ignored", "a"), "/api/v1/namespaces/a"),
        (PODS, ("n/s", "a b?c#d"), "/api/v1/namespaces/n%2Fs/pods/a%20b%3Fc%23d"),
    ],
)
def test_paths(resource, parts, path):
    assert resource.path(*parts) == path


def test_a_resource_is_known_by_its_url():
    assert {PODS: "found"}[ApiResource("", "v1", "pods")] == "found"
    assert ApiResource("batch", "v2", "jobs", "Job") != JOBS
    assert (repr(PODS), repr(JOBS), tuple(JOBS)) == ("pods.v1", "jobs.v1.batch", ("batch", "v1", "jobs"))
    assert (PODS.api_version, JOBS.api_version) == ("v1", "batch/v1")


def test_a_url_has_the_server_and_the_query():
    url = PODS.get_url(server="https://example.com/", namespace="ns", params={"labelSelector": "a=b"})
    assert url == "https://example.com/api/v1/namespaces/ns/pods?labelSelector=a%3Db"


@pytest.mark.parametrize(("parts", "missing"), [({"subresource": "status"}, "name"), ({"name": "a"}, "namespace")])
def test_a_url_that_would_mean_something_else_is_refused(parts, missing):
    with pytest.raises(ValueError, match=f"needs .*{missing}"):
        PODS.get_url(**parts)


def test_a_scope_sends_only_the_selectors_it_has():
    assert Scope("ns").params() == {}
    assert Scope(labels="a", fields="b=c").params() == {"labelSelector": "a", "fieldSelector": "b=c"}
