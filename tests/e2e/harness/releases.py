"""A release of the chart on a cluster that runs its pods."""

import json

from tests.support import Kind
from tests.support.charts import CHART
from tests.support.kinds import CRDS, remove_kind


class Release:
    """It is named after its namespace, and has API groups of its own, so that it disturbs no other."""

    def __init__(self, api, helm, images, namespace):
        self._api, self._helm, self._images = api, helm, images
        self.name = self.namespace = namespace
        self.pools_domain, self.lifecycle_domain = (
            f"{part}.{namespace}.example.com" for part in ("pools", "lifecycle")
        )

    def upgrade(self, values=None, image=None, chart=None):
        """Install or upgrade the release, and wait for its pods. Values of earlier calls are not kept."""
        self.helm("upgrade", "--install", "--wait", "--timeout=10m", values=values, image=image, chart=chart)

    def helm(self, *arguments, values=None, image=None, chart=None):
        """Run a command of Helm that takes the release's name, its chart and its values."""
        repository, _, tag = (image or self._images.full).rpartition(":")
        values = {"image": {"repository": repository, "tag": tag}, **(values or {})}
        for part, domain in (("pools", self.pools_domain), ("lifecycle", self.lifecycle_domain)):
            values[part] = {"domain": domain, **values.get(part, {})}
        if chart is None:
            # Their kinds have one API group for the whole cluster, so only a test of theirs turns them on.
            values.setdefault("environments", {"enabled": False})
        where = (self.name, chart or CHART, "--namespace", self.namespace)
        return self._helm(*arguments, *where, "--values", "-", input=json.dumps(values))

    def kind(self, kind):
        """The helper for one of the release's kinds, in its namespace."""
        group = self.lifecycle_domain if kind.startswith("Anarchy") else self.pools_domain
        return Kind(self._api, group, "v1", f"{kind.lower()}s", kind, self.namespace)

    def remove(self):
        """Uninstall the release, and delete its CRDs with whatever objects a test has left."""
        self._helm("uninstall", self.name, "--namespace", self.namespace, "--ignore-not-found")
        for crd in self._api.list(CRDS, labelSelector=f"app.kubernetes.io/instance={self.name}"):
            spec = crd["spec"]
            remove_kind(Kind(self._api, spec["group"], "v1", spec["names"]["plural"], spec["names"]["kind"], None))
