"""Small charts and manifests."""

import yaml

from tests.support.charts import ROOT

SHOP = ROOT / "examples/shop"


def body(kind, name, api_version="v1", namespace=None, **fields):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def pod_template(name, simulate=None, **spec):
    metadata = {"labels": {"app": name}, "annotations": {"tidewheel.dev/simulate": simulate} if simulate else {}}
    return {"metadata": metadata, "spec": {"containers": [{"name": "main", "image": "example.com:5000/web:1"}], **spec}}


def workload(name="web", kind="Deployment", simulate=None, namespace=None, **spec):
    spec = {"selector": {"matchLabels": {"app": name}}, "template": pod_template(name, simulate), **spec}
    return body(kind, name, "apps/v1", namespace, spec=spec)


def job(name, simulate=None, **spec):
    template = pod_template(name, simulate, restartPolicy="Never")
    return body("Job", name, "batch/v1", spec={"template": template, "backoffLimit": 0, **spec})


def crd(group, **schema):
    version = {"name": "v1", "served": True, "storage": True}
    version["schema"] = {"openAPIV3Schema": {"type": "object", **schema}}
    spec = {"group": group, "scope": "Namespaced", "names": {"plural": "notes", "kind": "Note"}, "versions": [version]}
    return body("CustomResourceDefinition", f"notes.{group}", "apiextensions.k8s.io/v1", spec=spec)


def write(path, *bodies):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump_all(bodies, width=1000))
    return path


def chart(folder, *templates, **values):
    """Each template is an object or text."""
    write(folder / "Chart.yaml", {"apiVersion": "v2", "name": "test", "version": "1.0.0"})
    write(folder / "values.yaml", values)
    for number, template in enumerate(templates):
        path = write(folder / f"templates/{number}.yaml", template)
        if isinstance(template, str):
            path.write_text(template)
    return folder
