"""A one-node cluster that runs real containers on a machine without Docker.

It has a control plane, containerd, a kubelet, kube-proxy, CoreDNS and an image registry, all in Linux namespaces of
their own. Only the API server and the registry can be reached from outside, on the host's loopback address. The node
has no cgroups, so it does not enforce limits of CPU and memory. It needs root on Debian.
"""

import json
import os
import secrets
import shutil
import socket
import sys
import tempfile
from contextlib import closing, contextmanager
from ipaddress import ip_network
from pathlib import Path

from tests.e2e.harness.clusters import ADMISSION_PLUGIN, Target
from tests.e2e.harness.images import Images
from tests.e2e.harness.namespaces import FIRST_ID, Namespaces
from tests.e2e.harness.programs import HarnessError, run
from tidewheel.client.certificates import Authority, signing_key, write_private
from tidewheel.local import install_packages
from tidewheel.local._programs import KUBERNETES
from tidewheel.local.access import AdminAccess
from tidewheel.testing import eventually

# Root inside the node is an ordinary user outside, who cannot read the real root's home.
_TOOLS = Path("/var/cache/tidewheel-e2e")
_CONDA = (f"kubernetes-server {KUBERNETES}.*", f"kubernetes-node {KUBERNETES}.*", "etcd", "coredns")
_DEBIAN_TOOLS = ("buildah", "iproute2", "libseccomp2", "mmdebstrap", "nftables")
_DEBIAN_SERVERS = ("containerd", "containernetworking-plugins", "docker-registry", "runc")

_IPV4 = (ip_network("10.244.0.0/24"), ip_network("10.96.0.0/24"))
_IPV6 = (ip_network("fd00:244::/64"), ip_network("fd00:96::/112"))
FAMILIES = {"dual": (_IPV4, _IPV6), "ipv4": (_IPV4,), "ipv6": (_IPV6,)}
"""The networks of pods and of Services. The first pair is the primary one."""


@contextmanager
def own_node(family):
    """Start the node, and end it afterwards."""
    programs = _install()
    with (
        tempfile.TemporaryDirectory(prefix="tidewheel-node-", dir="/tmp") as name,
        socket.create_server(("127.0.0.1", 0)) as api_listener,
        socket.create_server(("127.0.0.1", 0)) as registry_listener,
    ):
        folder = Path(name)
        node = _Node(folder, FAMILIES[family], api_listener.getsockname()[1], registry_listener.getsockname()[1])
        node.write_files()
        with closing(Namespaces(folder, {"PATH": os.pathsep.join(map(str, programs)), "HOME": name})) as namespaces:
            namespaces.forward(api_listener, registry_listener)
            node.start(namespaces)
            yield node.target


def _install():
    """Install what the node needs, and return the folders of its programs."""
    if sys.platform != "linux" or os.geteuid() != 0 or not shutil.which("apt-get"):
        raise HarnessError(
            "There is no cluster for the end-to-end tests. Name one with CLUSTER and REGISTRY, or start Docker, "
            "or run them as root on Debian."
        )
    debian = _TOOLS / "debian"
    states = run("dpkg-query", "--show", "--showformat", "${db:Status-Status} ", *_DEBIAN_TOOLS, check=False)
    if states.stdout.split() != ["installed"] * len(_DEBIAN_TOOLS) or not debian.exists():
        print(f"Installing {', '.join(_DEBIAN_TOOLS)} with apt-get, and the node's programs in {_TOOLS}.")
        run("apt-get", "update", check=False)  # Another source may be down, and ours is needed only in the next step.
        environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        run("apt-get", "install", "--yes", "--no-install-recommends", *_DEBIAN_TOOLS, env=environment)
    if not debian.exists():
        _TOOLS.mkdir(exist_ok=True)
        _TOOLS.chmod(0o755)
        # These are unpacked, since to install them would start their services on the host.
        with tempfile.TemporaryDirectory(dir=_TOOLS) as downloads:
            run("apt-get", "download", *_DEBIAN_SERVERS, cwd=downloads)
            for package in Path(downloads).glob("*.deb"):
                run("dpkg", "--extract", package, Path(downloads, "root"))
            Path(downloads, "root").rename(debian)
    conda = install_packages(*_CONDA, cache=_TOOLS)
    return [conda / "bin", debian / "usr/bin", debian / "usr/sbin", "/usr/bin", "/usr/sbin", "/bin", "/sbin"]


class _Node:
    """The node's configuration, and the order in which its programs start. They all run in its folder."""

    def __init__(self, folder, networks, api_port, registry_port):
        self._folder, self._api_port = folder, api_port
        self._pod_networks, self._service_networks = zip(*networks, strict=True)
        self._addresses = [str(network[1]) for network in self._pod_networks]
        self._authority = Authority("tidewheel-e2e")
        self._access = AdminAccess(f"https://127.0.0.1:{api_port}", self._authority.certificate, secrets.token_hex(32))
        self.target = Target(folder / "kubeconfig", registry=f"127.0.0.1:{registry_port}")

    def write_files(self):
        self._access.write(self.target.kubeconfig)
        hosts = ["127.0.0.1", "kubernetes.default.svc", *(str(network[1]) for network in self._service_networks)]
        self._authority.issue_server(hosts).write(self._folder, "server")
        write_private(self._folder / "ca.crt", self._authority.certificate)
        write_private(self._folder / "service-accounts.key", signing_key())
        (self._folder / "cni").mkdir()
        for name, text in {
            "tokens.csv": f"{self._access.token},admin,admin,system:masters\n",
            "cni/pods.conflist": json.dumps(self._cni_config()),
            "containerd.toml": self._containerd_config(),
            "kubelet.json": json.dumps(self._kubelet_config()),
            "registry.json": json.dumps(self._registry_config()),
            "Corefile": ". {\n kubernetes cluster.local {\n  kubeconfig kubeconfig\n }\n}\n",
        }.items():
            (self._folder / name).write_text(text)
        for path in (self._folder, *self._folder.rglob("*")):
            os.chown(path, FIRST_ID, FIRST_ID)

    def start(self, inside):
        def wait_for(condition):
            eventually(lambda: inside.check() or condition(), 600)

        self._prepare(inside)
        inside.start("docker-registry", "serve", "registry.json")
        inside.start("containerd", "--config=containerd.toml")
        inside.start("etcd", "--data-dir=/var/lib/etcd", "--unsafe-no-fsync")
        inside.start("kube-apiserver", *self._api_server_flags())
        wait_for(lambda: self._access.serves("/readyz"))
        common = ("--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0")
        keys = ("--root-ca-file=ca.crt", "--service-account-private-key-file=service-accounts.key")
        inside.start("kube-controller-manager", *common, *keys, "--flex-volume-plugin-dir=volume-plugins")
        inside.start("kube-scheduler", *common)
        inside.start("kubelet", "--config=kubelet.json", common[0], f"--node-ip={_commas(self._addresses)}")
        inside.start("kube-proxy", common[0], *self._proxy_flags())
        inside.start("coredns")
        Images(self.target).publish_pause()
        wait_for(self._is_ready)

    def _is_ready(self):
        node = json.loads(self._access.get("/api/v1/nodes/node") or "{}")
        conditions = {each["type"]: each["status"] for each in node["status"]["conditions"]}
        return conditions["Ready"] == "True" and not node["spec"].get("taints")

    def _prepare(self, inside):
        inside.run("hostname", "node")
        for folder in ("/run", "/opt", "/var/lib", "/var/log"):
            inside.run("mount", "--types", "tmpfs", "tmpfs", folder)
        inside.run("mount", "--make-rshared", "/")
        inside.run("ip", "link", "set", "lo", "up")
        # A bridge without an address of its own takes that of a port, and changes it as pods come and go.
        inside.run("ip", "link", "add", "cni0", "address", "02:00:00:00:00:01", "up", "type", "bridge")
        for network in self._pod_networks:
            ip = ("ip", f"-{network.version}")
            at_once = ["nodad"] if network.version == 6 else []
            inside.run(*ip, "address", "add", f"{network[1]}/{network.prefixlen}", "dev", "cni0", *at_once)
            # A Service's address needs some route before kube-proxy's rules can rewrite it.
            inside.run(*ip, "route", "add", "default", "dev", "cni0")

    def _api_server_flags(self):
        return [
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=::",
            f"--advertise-address={self._addresses[0]}",
            f"--secure-port={self._api_port}",
            f"--service-cluster-ip-range={_commas(self._service_networks)}",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--client-ca-file=ca.crt",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            f"--enable-admission-plugins={ADMISSION_PLUGIN}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=service-accounts.key",
            "--service-account-signing-key-file=service-accounts.key",
            "--kubelet-preferred-address-types=InternalIP",
        ]

    def _proxy_flags(self):
        # Connection tracking belongs to the host, and zero leaves a setting as it is.
        settings = ("max-per-core", "tcp-timeout-established", "tcp-timeout-close-wait")
        untouched = [f"--conntrack-{setting}=0" for setting in settings]
        return ["--proxy-mode=nftables", f"--cluster-cidr={_commas(self._pod_networks)}", *untouched]

    def _cni_config(self):
        addresses = {
            "type": "host-local",
            "ranges": [[{"subnet": str(network)}] for network in self._pod_networks],
            "routes": [{"dst": "0.0.0.0/0" if network.version == 4 else "::/0"} for network in self._pod_networks],
        }
        bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "hairpinMode": True, "ipam": addresses}
        return {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}

    def _containerd_config(self):
        return f"""
            version = 2
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{self.target.registry}/pause:latest"
            disable_apparmor = true
            disable_cgroup = true
            disable_hugetlb_controller = true
            restrict_oom_score_adj = true
            cni.bin_dir = "{_TOOLS}/debian/usr/lib/cni"
            cni.conf_dir = "{self._folder}/cni"
        """

    def _kubelet_config(self):
        return {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "featureGates": {"KubeletInUserNamespace": True},
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "localStorageCapacityIsolation": False,
            "failSwapOn": False,
            "evictionHard": {"memory.available": "1Mi"},
            "imageGCHighThresholdPercent": 100,
            "serializeImagePulls": False,
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "clusterDNS": self._addresses[:1],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
        }

    def _registry_config(self):
        storage = {"filesystem": {"rootdirectory": str(self._folder / "registry")}}
        return {"version": "0.1", "storage": storage, "http": {"addr": self.target.registry}, "log": {"level": "warn"}}


def _commas(values):
    return ",".join(map(str, values))
