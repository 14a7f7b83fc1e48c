# The image of both operators and of the runners. From the top of the repository:
#
#   docker build -f deploy/Dockerfile -t registry.example.com/tidewheel:0.1.0 .

ARG BASE=python:3.13-slim

FROM ${BASE} AS build
# "pools" alone leaves out Ansible, which only runners of playbooks need.
ARG EXTRAS=pools,lifecycle
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/tidewheel \
    && /opt/tidewheel/bin/pip install --no-cache-dir -c constraints.txt ".[${EXTRAS}]"

FROM ${BASE}
# Galaxy fetches roles with git. Ansible writes under the home that /etc/passwd gives, and only /tmp is writable.
RUN apt-get update \
    && apt-get install -y --no-install-recommends git openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 65532 tidewheel \
    && useradd --uid 65532 --gid 65532 --home-dir /tmp --no-create-home tidewheel
COPY --from=build /opt/tidewheel /opt/tidewheel
ENV PATH=/opt/tidewheel/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
# Copy your handlers here, in an image that is built from this one.
WORKDIR /app
USER 65532:65532
ENTRYPOINT ["tidewheel"]
CMD ["--help"]
