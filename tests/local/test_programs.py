import asyncio
import json
import re
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import rattler

from tidewheel.local import Cluster, ClusterError, _cluster, _packages, _programs, install_packages
from tidewheel.local._packages import Packages
from tidewheel.local._programs import control_plane, find_programs
from tidewheel.objects.errors import TidewheelError

CONTROL_PLANE = control_plane()
NAMES = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")


def script(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def assets(tmp_path, monkeypatch):
    """A KUBEBUILDER_ASSETS folder as setup-envtest makes it."""
    programs, folder = find_programs(), tmp_path / "assets"
    folder.mkdir()
    for program in ("etcd", "kube-apiserver", "kubectl"):
        (folder / program).symlink_to(programs / program)
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(folder))
    return folder


def test_supplied_programs_start_past_a_taken_port_and_leave_nothing(assets, tmp_path, monkeypatch, caplog):
    """These share a test because each start of a cluster takes seconds."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("ETCD_DATA_DIR", "would conflict with the flag")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ports = iter([taken.getsockname()[1], _cluster._free_port()])
        monkeypatch.setattr(_cluster, "_free_port", lambda: next(ports))
        with Cluster(simulate_nodes=True) as cluster:
            command = [cluster.kubectl, "--kubeconfig", cluster.kubeconfig, "get", "--raw", "/readyz"]
            assert subprocess.check_output(command, text=True) == "ok"
            assert cluster.controller_manager is None
            pids = [cluster.etcd.pid, cluster.api_server.pid, cluster.nodes.pid]
    assert "will not collect garbage" in caplog.text
    assert not (tmp_path / "cache").exists()
    assert not any(map(psutil.pid_exists, pids))
    assert not cluster.folder.exists()
    cluster.stop()


def test_a_missing_program_is_named(assets):
    (assets / "etcd").unlink()
    with pytest.raises(ClusterError, match=r"no executable etcd\. .* unset the variable"):
        Cluster().start()


def test_a_program_that_fails_shows_its_log_and_leaves_nothing(assets, tmp_path, monkeypatch):
    script(assets / "kube-apiserver", "echo unknown flag; exit 1")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(ClusterError, match=r"kube-apiserver ended while starting.*\nunknown flag"):
        Cluster().start()
    assert list(tmp_path.iterdir()) == [assets]


@pytest.mark.parametrize("name", ["etcd", "kube-apiserver"])
def test_a_program_for_another_machine_is_explained(assets, name):
    script(assets / name).write_bytes(b"\0not a program")
    with pytest.raises(ClusterError, match=f"{name}.*built for this machine"):
        Cluster().start()


@pytest.mark.parametrize(("version", "start"), [("3.5.21", "--experimental-"), ("3.6.4", "--")])
def test_the_progress_flag_is_spelled_for_the_version_of_etcd(tmp_path, version, start):
    etcd = script(tmp_path / "etcd", f"echo etcd Version: {version}")
    assert f"{start}watch-progress-notify-interval=500ms" in _programs.etcd_command(etcd)


def test_simultaneous_installations_download_once_over_an_interrupted_one(tmp_path, monkeypatch):
    prefix, downloads, together = tmp_path / "kubernetes", [], threading.Barrier(4)
    leftover = script(prefix / "bin" / "half-written")

    async def download(_, prefix):
        downloads.append([script(prefix / "bin" / name) for name in NAMES])

    def install(_):
        together.wait()
        _packages._install(CONTROL_PLANE, prefix)
        return CONTROL_PLANE.installed_in(prefix)

    monkeypatch.setattr(_packages, "_download", download)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(install, range(4)))
    assert len(downloads) == 1
    assert not leftover.exists()


def test_a_platform_with_no_build_is_told_so(tmp_path, monkeypatch):
    channel = tmp_path / "channel"
    (channel / "noarch").mkdir(parents=True)
    (channel / "noarch" / "repodata.json").write_text('{"packages": {}}')
    monkeypatch.setattr(_packages, "_CHANNEL", rattler.Channel(channel.as_uri()))
    with pytest.raises(ClusterError, match=r"has no build of Kubernetes.*KUBEBUILDER_ASSETS"):
        _packages._install(CONTROL_PLANE, tmp_path / "kubernetes")


@pytest.mark.parametrize("etcd", ["3.4.16", "3.7.0"])
def test_the_control_plane_takes_whichever_etcd_a_platform_has(tmp_path, etcd):
    versions = {"etcd": etcd, "kubernetes-client": _programs.KUBERNETES, "kubernetes-server": _programs.KUBERNETES}
    build = {"build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}
    packages = {f"{name}-{each}-0.tar.bz2": {"name": name, "version": each, **build} for name, each in versions.items()}
    (tmp_path / "noarch").mkdir()
    (tmp_path / "noarch" / "repodata.json").write_text(json.dumps({"packages": packages}))
    records = asyncio.run(rattler.solve([rattler.Channel(tmp_path.as_uri())], CONTROL_PLANE.specs))
    assert {each.name.normalized: str(each.version) for each in records} == versions


def test_a_channel_that_cannot_be_read_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(_packages, "_CHANNEL", rattler.Channel((tmp_path / "absent").as_uri()))
    with pytest.raises(ClusterError, match="Check the network"):
        _packages._install(CONTROL_PLANE, tmp_path / "kubernetes")


def test_without_the_extra_it_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(TidewheelError, match=r"tidewheel\[local\]"):
        _packages._install(CONTROL_PLANE, tmp_path / "kubernetes")


def test_a_cache_that_cannot_be_written_is_explained(tmp_path, monkeypatch):
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(script(tmp_path / "a-file")))
    with pytest.raises(ClusterError, match="Set XDG_CACHE_HOME"):
        find_programs()


def test_the_same_packages_installed_installed_once_and_others_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    downloads = []

    async def download(packages, prefix):
        downloads.append(tuple(packages.specs))
        script(prefix / "bin" / "program")

    def run(command, **_):
        _packages._install(Packages(**json.loads(command[-1])), Path(command[-2]))

    monkeypatch.setattr(_packages, "_download", download)
    monkeypatch.setattr(subprocess, "run", run)
    folder = install_packages("one 1.*", "two")
    assert (folder.parent, (folder / "bin" / "program").exists()) == (tmp_path / "tidewheel", True)
    assert install_packages("two", "one 1.*") == folder != install_packages("one 2.*", "two")
    assert downloads == [("one 1.*", "two"), ("one 2.*", "two")]
    assert install_packages("one 1.*", "two", cache=tmp_path / "shared") == tmp_path / "shared" / folder.name


@pytest.mark.parametrize("spec", ["", "../up", "postgresql >>> 17"])
def test_what_is_not_a_package_is_named(tmp_path, monkeypatch, spec):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(ClusterError, match=rf"{re.escape(spec)}.* names? of (a )?package"):
        install_packages(spec)
