# The image of the operators and of the runners. From the top of the repository:
#
#   docker build -f deploy/Dockerfile -t registry.example.com/tidewheel:0.1.0 .

ARG BASE=python:3.13-slim
# "pools" alone leaves out Ansible, which only runners of playbooks need.
ARG EXTRAS=pools,lifecycle
# The collections to keep from the Ansible distribution, with commas between them, or "all".
ARG COLLECTIONS=kubernetes.core,community.general
# The version of Helm, which only pools of charts need, or "none".
ARG HELM=4.*

FROM ${BASE} AS helm
ARG HELM
COPY constraints.txt /
RUN mkdir /programs && if [ "${HELM}" != none ]; then \
        python -m venv /installer \
        && /installer/bin/pip install --no-cache-dir --disable-pip-version-check -c /constraints.txt py-rattler \
        && /installer/bin/python -c "import asyncio, os, rattler, sys; \
records = asyncio.run(rattler.solve(['conda-forge'], sys.argv[1:], virtual_packages=rattler.VirtualPackage.detect())); \
asyncio.run(rattler.install(records, '/helm', show_progress=False)); os._exit(0)" "kubernetes-helm ${HELM}" \
        && cp /helm/bin/helm /programs/ \
        && /programs/helm version; \
    fi

# This stage does not read the source, so a change there leaves its layer as it is.
FROM ${BASE} AS dependencies
RUN apt-get update && apt-get install -y --no-install-recommends binutils
ARG EXTRAS
ARG COLLECTIONS
ENV PATH=/opt/tidewheel/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY pyproject.toml constraints.txt ./
# This is one step, so that no layer stores the collections that are dropped. Debugging symbols are most of the size of
# the extension modules. The root file system is read-only, so a module without bytecode would be compiled at every start.
RUN python -m venv /opt/tidewheel \
    && mkdir -p src/tidewheel \
    && touch src/tidewheel/__init__.py README.md LICENSE \
    && pip install --no-compile -c constraints.txt ".[${EXTRAS}]" \
    && pip uninstall --yes tidewheel \
    && cd /opt/tidewheel/lib/python3.*/site-packages \
    && if [ -d ansible_collections ] && [ "${COLLECTIONS}" != all ]; then \
        mkdir -p /kept/ansible_collections \
        && for name in $(echo "${COLLECTIONS}" | tr , ' '); do \
            cp -a --parents "ansible_collections/$(echo "${name}" | tr . /)" /kept \
                || { echo "COLLECTIONS names ${name}, which the Ansible distribution does not have." >&2; exit 1; }; \
        done \
        && rm -r ansible_collections ansible-*.dist-info /opt/tidewheel/bin/ansible-community \
        && mv /kept/ansible_collections .; \
    fi \
    && find . -name '*.so' -exec strip --strip-unneeded {} + \
    && python -m compileall -q -j 0 -x '/ansible_collections/|/pygments/lexers/' .

FROM dependencies AS build
COPY README.md LICENSE ./
COPY src src
RUN pip install --no-deps --root /staged .

FROM ${BASE}
ARG EXTRAS
# Galaxy fetches roles with git. Ansible writes under the home that /etc/passwd gives, and only /tmp is writable.
RUN case ",${EXTRAS}," in *,lifecycle,*|*,all,*) \
        apt-get update \
        && apt-get install -y --no-install-recommends git openssh-client \
        && rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin;; \
    esac \
    && groupadd --gid 65532 tidewheel \
    && useradd --uid 65532 --gid 65532 --home-dir /tmp --no-create-home --no-log-init tidewheel
# The official Python images have no bytecode for the standard library either.
RUN python -m compileall -q -j 0 -x '/(site-packages|tests?|idlelib|tkinter|turtledemo|pydoc_data)/' \
    "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=dependencies /opt/tidewheel /opt/tidewheel
COPY --from=helm /programs/ /opt/tidewheel/bin/
COPY --from=build /staged/opt/tidewheel /opt/tidewheel
ENV PATH=/opt/tidewheel/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
# Copy your handlers here, in an image that is built from this one.
WORKDIR /app
USER 65532:65532
ENTRYPOINT ["tidewheel"]
CMD ["--help"]
