"""The chart's alerts and dashboard under a real Prometheus, which scrapes the chart's pods."""

import json
from dataclasses import dataclass

import pytest
import yaml

from tests.e2e.harness.pods import output_of, restricted_pod
from tests.support import ApiError, Kind, eventually
from tests.support.charts import CHART, queries
from tidewheel.client.network import host_and_port

POOLS, LIFECYCLE = ('namespace="home", job="tidewheel-pools"', 'namespace="home", job="tidewheel-lifecycle"')
# Each series has one sample a minute, in promtool's notation: `0+60x90` starts at 0, and adds 60 for 90 minutes.
HEALTHY = {
    f'leader_election_master_status{{{POOLS}, name="pools", pod="a"}}': "1x90",
    f'leader_election_master_status{{{POOLS}, name="pools", pod="b"}}': "0x90",
    f'leader_election_master_status{{{LIFECYCLE}, name="lifecycle"}}': "1x90",
    'leader_election_master_status{namespace="home", job="tidewheel-environments", name="environments"}': "1x90",
    f'controller_runtime_reconcile_total{{{POOLS}, controller="claims"}}': "0+100x90",
    f'controller_runtime_reconcile_errors_total{{{POOLS}, controller="claims"}}': "0+5x90",
    f'workqueue_longest_running_processor_seconds{{{POOLS}, name="claims"}}': "200x90",
    f'rest_client_requests_total{{{POOLS}, code="200"}}': "0+100x90",
    f'rest_client_requests_total{{{POOLS}, code="403"}}': "0 1x89",
    f'rest_client_requests_total{{{POOLS}, code="429"}}': "0+5x90",
    f'tidewheel_pool_handles{{{POOLS}, pool="web", state="desired"}}': "2x90",
    f'tidewheel_pool_handles{{{POOLS}, pool="web", state="warm"}}': "1x90",
    f'tidewheel_claim_seconds_bucket{{{POOLS}, provider="web", stage="bound", le="5"}}': "0+9x90",
    f'tidewheel_claim_seconds_bucket{{{POOLS}, provider="web", stage="bound", le="60"}}': "0+10x90",
    f'tidewheel_claim_seconds_bucket{{{POOLS}, provider="web", stage="bound", le="+Inf"}}': "0+10x90",
    f'tidewheel_lifecycle_runs{{{LIFECYCLE}, state="pending"}}': "1x90",
    f"tidewheel_lifecycle_idle_runners{{{LIFECYCLE}}}": "1x90",
    f'tidewheel_lifecycle_attempts_total{{{LIFECYCLE}, governor="web", outcome="failed"}}': "0 1x89",
}
# For each alert: a part of the names of the series that change, and their new values. None removes them.
FAULTS = {
    "TidewheelNoLeader": ('pod="a"', "0x90"),
    "TidewheelReconcileErrors": ("reconcile_errors_total", "0+20x90"),
    "TidewheelPassStuck": ("longest_running", "0+60x90"),
    "TidewheelRequestsForbidden": ('code="403"', "0+1x90"),
    "TidewheelRequestsFailing": ('code="429"', "0+20x90"),
    "TidewheelPoolsDown": ('name="pools"', None),
    "TidewheelPoolNotReady": ('state="warm"', "0x90"),
    "TidewheelClaimsSlowToBind": ('le="5"', "0+1x90"),
    "TidewheelEnvironmentsDown": ('name="environments"', None),
    "TidewheelLifecycleDown": ('name="lifecycle"', None),
    "TidewheelRunsWaiting": ("idle_runners", "0x90"),
    "TidewheelRunsFailing": ('outcome="failed"', "0+1x90"),
}
MONITORING = {"serviceMonitor": {"enabled": True, "interval": "2s"}, "prometheusRule": {"enabled": True}}


@pytest.fixture(scope="module")
def prometheus_image(images):
    install = "apt-get update && apt-get install -y --no-install-recommends prometheus && rm -rf /var/lib/apt/lists/*"
    return images.build("prometheus", f"FROM {images.base}\nRUN {install}\n")


def test_each_alert_fires_for_its_own_fault_and_no_other(prometheus_image, builtin):
    rules = (CHART / "monitoring/alerts.yaml").read_text()
    assert {rule["alert"] for group in yaml.safe_load(rules)["groups"] for rule in group["rules"]} == FAULTS.keys()
    cases = [alert_case("healthy", HEALTHY, [])]
    for alert, (part, values) in FAULTS.items():
        changed = {name: values if part in name else usual for name, usual in HEALTHY.items()}
        cases.append(alert_case(alert, changed, [alert]))
    files = {"alerts.yaml": rules, "cases.yaml": json.dumps({"rule_files": ["alerts.yaml"], "tests": cases})}
    builtin("configmaps").create("rules", data=files)
    script = "cd /rules && promtool check rules --lint-fatal alerts.yaml && promtool test rules cases.yaml"
    pod = restricted_pod(prometheus_image, "sh", "-c", script, volumes={"/rules": {"configMap": {"name": "rules"}}})
    assert f"{len(FAULTS)} rules found" in output_of(builtin("pods"), "promtool", pod)


def alert_case(name, series, firing):
    expected = [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in firing]
    query = 'group by (alertname) (ALERTS{alertstate="firing"})'
    return {
        "name": name,
        "interval": "1m",
        "input_series": [{"series": each, "values": values} for each, values in series.items() if values],
        "promql_expr_test": [{"expr": query, "eval_time": "80m", "exp_samples": expected}],
    }


def test_prometheus_scrapes_the_chart_and_notices_a_lost_operator(
    install_chart, prometheus_image, api, builtin, namespace, kubectl
):
    maps = {"apiGroups": [""], "resources": ["configmaps"], "namespaces": [namespace]}
    release = install_chart({"pools": {"rights": [maps]}}, namespace=namespace)
    # The Prometheus operator is not installed, so the test does its part: it turns its objects into a configuration.
    objects = list(filter(None, yaml.safe_load_all(release.helm("template", values=MONITORING).stdout)))
    monitors = [each for each in objects if each["kind"] == "ServiceMonitor"]
    (rules,) = (each["spec"] for each in objects if each["kind"] == "PrometheusRule")
    jobs = [scrape_job(builtin, objects, monitor) for monitor in monitors]
    prometheus = start_prometheus(builtin, prometheus_image, jobs, rules)

    def targets_up():
        return {each["metric"]["job"]: each["value"][1] for each in prometheus.query("sum by (job) (up)")}

    eventually(lambda: targets_up() == {"tidewheel-pools": "2", "tidewheel-lifecycle": "2"}, 120)
    do_some_work(release, api, namespace)
    panels = [query for query in queries() if "$namespace" in query]
    panels = [query.replace("$namespace", namespace).replace("$__rate_interval", "5m") for query in panels]
    assert panels
    for query in panels:
        eventually(lambda query=query: prometheus.query(query), 120)
    eventually(lambda: {rule["health"] for rule in prometheus.rules()} == {"ok"})
    assert {rule["name"] for rule in prometheus.rules()} == FAULTS.keys() - {"TidewheelEnvironmentsDown"}
    # Others may be pending for a while after a start, such as the one for requests that were throttled.
    eventually(lambda: not prometheus.query('ALERTS{severity="critical"}'), 60)
    assert prometheus.query('ALERTS{alertstate="firing"}') == []

    kubectl("scale", "--namespace", namespace, f"deployment/{release.name}-pools", "--replicas=0")
    eventually(lambda: prometheus.query('ALERTS{alertname="TidewheelPoolsDown"}'), 120)
    assert prometheus.query('ALERTS{alertname="TidewheelLifecycleDown"}') == []


def scrape_job(builtin, objects, monitor):
    """Create the Service that a ServiceMonitor selects, and return a job with that Service's endpoints."""
    wanted = monitor["spec"]["selector"]["matchLabels"].items()
    (service,) = (
        each for each in objects if each["kind"] == "Service" and wanted <= each["metadata"]["labels"].items()
    )
    name, (endpoint,) = service["metadata"]["name"], monitor["spec"]["endpoints"]
    builtin("services").create(name, service["spec"])
    slices = builtin("endpointslices", "discovery.k8s.io/v1")

    def targets():
        (found,) = slices.list(labelSelector=f"kubernetes.io/service-name={name}") or [{}]
        port = {each["name"]: each["port"] for each in found["ports"] or []}[endpoint["port"]]
        return [
            {
                "targets": [host_and_port(each["addresses"][0], port)],
                "labels": {"namespace": slices.namespace, "pod": each["targetRef"]["name"]},
            }
            for each in found["endpoints"] or []
        ]

    job = service["metadata"]["labels"][monitor["spec"]["jobLabel"]]
    return {"job_name": job, "scrape_interval": endpoint["interval"], "static_configs": eventually(targets)}


def start_prometheus(builtin, image, jobs, rules):
    config = {"global": {"evaluation_interval": "2s"}, "rule_files": ["rules.yaml"], "scrape_configs": jobs}
    builtin("configmaps").create("prometheus", data={"main.yaml": json.dumps(config), "rules.yaml": json.dumps(rules)})
    command = (
        "prometheus",
        "--config.file=/config/main.yaml",
        "--storage.tsdb.path=/tmp",
        "--web.listen-address=:9090",
    )
    pods = builtin("pods")
    pods.create(
        "prometheus", restricted_pod(image, *command, volumes={"/config": {"configMap": {"name": "prometheus"}}})
    )
    return Prometheus(pods)


@dataclass
class Prometheus:
    pods: Kind

    def query(self, query):
        return self._get("query", query=query)["result"]

    def rules(self):
        return [rule for group in self._get("rules")["groups"] for rule in group["rules"]]

    def _get(self, path, **query):
        try:
            return self.pods.api.get(self.pods.path("prometheus:9090", f"proxy/api/v1/{path}"), **query)["data"]
        except ApiError as error:
            # As an assertion, it means "not yet" to `eventually` while the pod starts.
            raise AssertionError(str(error)) from error


def do_some_work(release, api, namespace):
    """Give every panel something to show: a warm claim, one that waits, a run and a callback."""
    note = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace}}
    release.kind("ResourceProvider").create(
        "note", {"override": note, "readinessCheck": "true", "limits": {"total": 1}}
    )
    release.kind("ResourcePool").create("notes", {"minAvailable": 1, "provider": {"name": "note"}})
    tasks = [{"ansible.builtin.debug": {"msg": "Hello"}}]
    release.kind("AnarchyGovernor").create("hello", {"subjectEventHandlers": {"create": {"tasks": tasks}}})
    release.kind("AnarchySubject").create("hello", {"governor": "hello"})
    eventually(lambda: release.kind("ResourceHandle").list()[0]["status"]["ready"], 120)
    for name in ("note", "waiting"):
        release.kind("ResourceClaim").create(name, {"provider": {"name": "note"}})
    with pytest.raises(ApiError, match="404"):
        api.create(f"/api/v1/namespaces/{namespace}/services/anarchy:5000/proxy/action/absent", {})
