site_name: Tidewheel
site_description: Write and run Kubernetes operators in Python
strict: true
# The built site also works when it is opened as files, without a server.
use_directory_urls: false

theme:
  name: material
  # Material would load its fonts from another host.
  font: false
  features: [navigation.tabs, navigation.sections, navigation.footer, content.code.copy]
  palette: {primary: teal}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/operator.md
      - tutorials/kopf.md
      - tutorials/wait.md
      - tutorials/environments.md
      - tutorials/lifecycle.md
  - How-to guides:
      - Writing operators:
          - guides/resources.md
          - guides/types.md
          - guides/reconcilers.md
          - guides/children.md
          - guides/services.md
          - guides/client.md
          - guides/testing.md
          - guides/fault-replay.md
          - guides/local-cluster.md
      - Running operators:
          - guides/running.md
          - guides/tracing.md
          - guides/deploying.md
          - guides/replicas.md
          - guides/sizing.md
      - Environments:
          - guides/environments.md
          - guides/claiming.md
          - guides/pools.md
          - guides/pool-sizing.md
          - guides/lifecycle-handlers.md
          - guides/lifecycle.md
          - guides/lifecycle-runners.md
          - guides/communes.md
          - guides/installing.md
      - Switching:
          - guides/switching-from-kopf.md
          - guides/switching-from-poolboy.md
          - guides/switching-from-anarchy.md
  - Reference:
      - reference/command-line.md
      - reference/versions.md
      - reference/glossary.md
      - Operators:
          - reference/resources.md
          - reference/types.md
          - reference/reconcilers.md
          - reference/children.md
          - reference/permissions.md
          - reference/credentials.md
          - reference/metrics.md
          - reference/health-checks.md
      - Testing:
          - reference/testing.md
          - reference/fault-replay.md
          - reference/local-cluster.md
      - Kopf:
          - reference/kopf.md
          - reference/kopf-admission.md
          - reference/kopf-peering.md
      - Waiting:
          - reference/wait.md
          - reference/readiness.md
      - Environments:
          - reference/environments.md
          - reference/claim.md
          - reference/pools.md
          - reference/claims-and-handles.md
          - reference/claim-restrictions.md
          - reference/pool-templates.md
          - reference/lifecycle.md
          - reference/action.md
          - reference/lifecycle-handlers.md
          - reference/lifecycle-runners.md
          - reference/lifecycle-http.md
          - reference/chart.md
      - Python API:
          - reference/api/tidewheel.md
          - reference/api/helpers.md
          - reference/api/readiness.md
          - reference/api/claims.md
          - reference/api/lifecycle-runner.md
          - reference/api/local.md
          - reference/api/testing.md
          - reference/api/kopf.md
  - Design:
      - architecture.md
      - design/events.md
      - design/replicas.md
      - design/pools.md
      - design/environments.md
      - design/lifecycle.md
      - design/security.md
      - design/reliability.md
      - design/performance.md
