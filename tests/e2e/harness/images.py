"""Builds the images of the end-to-end tests with Docker, or else with Buildah, and sends them to the cluster."""

import hashlib
import json
import os
import shutil
import tempfile
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from tests.e2e.harness.programs import ROOT, has_docker, program, run
from tidewheel.client.folders import user_folder
from tidewheel.local import install_packages
from tidewheel.local._host import locked

RELEASE = "2c6295c"
_PYTHON = "3.13"
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
_INSTALL_POSTGRES = (
    "groupadd --gid 999 postgres && useradd --uid 999 --gid 999 postgres && apt-get update"
    " && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends postgresql"
    " && ln -s /usr/lib/postgresql/*/bin /opt/postgres"
    " && rm -rf /var/lib/apt/lists/* /var/lib/postgresql /usr/lib/*/libLLVM* /usr/lib/*/libz3*"
    " /usr/lib/postgresql/*/lib/llvmjit*"
)


class Images:
    """Each image is built when it is first used, and is given as a reference that the cluster can run."""

    def __init__(self, target):
        self._target = target
        self._cache = user_folder("XDG_CACHE_HOME", ".cache") / "e2e"
        storage = ("--root", self._cache / "images", "--storage-driver", "overlay")
        self._builder = ("docker",) if has_docker() else ("buildah", *storage)

    @cached_property
    def base(self):
        """Debian with a shell and Python, which the other images are built on."""
        return self.build("base", f"FROM {self._base}\n")

    @cached_property
    def small(self):
        """The product without Ansible and Helm."""
        return self._build_product("tidewheel", ROOT, "--build-arg", "EXTRAS=pools", "--build-arg", "HELM=none")

    @cached_property
    def full(self):
        """The product as deploy/Dockerfile builds it by default."""
        return self._build_product("tidewheel", ROOT)

    @cached_property
    def release(self):
        """The last release, as its own Dockerfile builds it."""
        with released_source() as source:
            return self._build_product("release", source)

    @cached_property
    def postgres(self):
        """As much of the official image of PostgreSQL as the examples use."""
        with locked(self._cache / "build.lock"):
            return self.build("postgres", f"FROM {self.base}\nRUN {_INSTALL_POSTGRES}\nENV PATH=/opt/postgres:$PATH\n")

    def derive(self, image, files):
        """Add files to an image, given as texts by their absolute paths."""
        copies = "".join(f"COPY {json.dumps([str(number), path])}\n" for number, path in enumerate(files))
        return self.build("derived", f"FROM {image}\n{copies}", dict(enumerate(files.values())))

    def build(self, name, dockerfile, files=None):
        """Build the text of a Dockerfile, beside these files."""
        with tempfile.TemporaryDirectory() as folder:
            for file, text in {"Dockerfile": dockerfile, **(files or {})}.items():
                Path(folder, str(file)).write_text(text)
                Path(folder, str(file)).chmod(0o644)
            return self.build_folder(name, folder)

    def build_folder(self, name, folder):
        """Build the Dockerfile in a folder."""
        return self._publish(name, self._build(folder))

    def publish_pause(self):
        """Give the project's own node the image that holds each pod's namespaces open."""
        image = self.build("pause", f'FROM {self._base}\nUSER 65535\nENTRYPOINT ["sleep", "infinity"]\n')
        self._publish("pause", image, "latest")

    def size(self, image):
        """The bytes of all of an image's layers, before compression."""
        if has_docker():
            return sum(map(int, self._run("history", "--human=false", "--format", "{{.Size}}", image).stdout.split()))
        manifest = json.loads(self._run("inspect", "--type", "image", "--format", "{{.Manifest}}", image).stdout)
        return sum(layer["size"] for layer in manifest["layers"])

    @cached_property
    def _base(self):
        if named := os.environ.get("E2E_BASE"):
            return named
        return f"python:{_PYTHON}-slim" if has_docker() else self._build_base()

    def _build_base(self):
        """Make an image like python:slim from Debian's and conda-forge's packages, so that no registry is needed."""
        dockerfile = (
            "FROM scratch\nADD debian.tar /\nCOPY python /opt/python\n"
            f"ENV PATH=/opt/python/bin:/usr/sbin:/usr/bin:/sbin:/bin SSL_CERT_FILE={_CERTIFICATES} "
            f"PIP_CERT={_CERTIFICATES}\n"
        )
        # It trusts what the host trusts, so that pip works in a build behind the same proxy or mirror.
        recipe = dockerfile.encode() + _PYTHON.encode() + Path(_CERTIFICATES).read_bytes()
        name = f"localhost/python:{hashlib.sha256(recipe).hexdigest()[:12]}"
        with locked(self._cache / "base.lock"), tempfile.TemporaryDirectory() as folder:
            if self._run("inspect", "--type", "image", name, check=False).returncode:
                print("Building a base image from Debian's packages. This is done once.", flush=True)
                options = ("--variant=apt", "--include=ca-certificates", "--dpkgopt=force-unsafe-io")
                trust = f"--customize-hook=upload {_CERTIFICATES} {_CERTIFICATES}"
                run("mmdebstrap", *options, trust, "bookworm", Path(folder, "debian.tar"))
                # As in python:slim, the standard library has no bytecode.
                unused = shutil.ignore_patterns("__pycache__", "include", "share", "conda-meta", "*.a")
                python = install_packages(f"python {_PYTHON}.*")
                shutil.copytree(python, Path(folder, "python"), symlinks=True, ignore=unused)
                Path(folder, "Dockerfile").write_text(dockerfile)
                self._run("tag", self._build(folder), name)
        return name

    def _build_product(self, name, source, *options):
        options = ("--file", source / "deploy/Dockerfile", "--build-arg", f"BASE={self._base}", *options)
        # The second of two test processes finds the first one's layers.
        with locked(self._cache / "build.lock"):
            return self._publish(name, self._build(source, *options))

    def _build(self, context, *options):
        """Return the ID of the image."""
        name = f"localhost/tidewheel-e2e:{os.getpid()}"
        if has_docker():
            self._run("build", *options, "--tag", name, context)
            return self._run("image", "inspect", "--format", "{{.Id}}", name).stdout.strip().removeprefix("sha256:")
        self._run("build", "--layers", "--isolation", "chroot", *options, "--tag", name, context, umask=0o022)
        return self._run("inspect", "--type", "image", "--format", "{{.FromImageID}}", name).stdout.strip()

    def _publish(self, name, image, tag=None):
        # The tag follows the content, so a node never runs an older image of the same name.
        reference = f"{self._target.registry or 'localhost'}/{name}:{tag or f'sha-{image[:12]}'}"
        self._run("tag", image, reference)
        if self._target.kind:
            run(program("kind"), "load", "docker-image", "--name", self._target.kind, reference)
        elif has_docker():
            self._run("push", reference)
        else:
            # Docker also uses plain HTTP for a registry on loopback.
            verify = not reference.startswith(("127.0.0.1:", "localhost:"))
            self._run("push", f"--tls-verify={verify}", "--compression-level=1", reference)
        return reference

    def _run(self, *arguments, **options):
        return run(*self._builder, *arguments, **options)


@contextmanager
def released_source():
    """Give a folder with the files of the last release. It needs a clone with that commit in its history."""
    with tempfile.TemporaryDirectory() as folder:
        archive, source = Path(folder, "release.tar"), Path(folder, "source")
        source.mkdir()
        run("git", "-C", ROOT, "archive", "--output", archive, RELEASE)
        run("tar", "--extract", "--file", archive, "--directory", source)
        yield source
