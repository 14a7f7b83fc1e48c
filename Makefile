# Each target does its own set-up. All that is needed is Python 3.11 or later.

PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
VENV = $(or $(PYTHON),$(error No Python 3.11 or later is on PATH. Install one, or name it: make PYTHON=/path/to/python)) -m venv

DEV := .venv
# Kopf imports the `kubernetes` client if it is installed, which would count against it. So this one lacks it.
LEAN := .venv-bench
DEMO := .venv-demo

.PHONY: test bytecode e2e matrix docs api k8s soak differential lint demo demo-databases bench chart constraints clean

# Without bytecode, each operator under test would compile Tidewheel anew, and each pytest would rewrite it.
unexport PYTHONDONTWRITEBYTECODE

# Tests spend much of their time waiting, so it takes four workers to fill two cores.
test: $(DEV)/.installed
	$(MAKE) --no-print-directory -j 2 lint bytecode docs
	$(DEV)/bin/pytest -n 4 $(ARGS)

# Collecting rewrites the tests' assertions once, where the workers would each do it at the same time.
bytecode: $(DEV)/.installed
	$(DEV)/bin/python -m compileall -q src
	-$(DEV)/bin/pytest --collect-only -q >/dev/null

# The tests that need real containers. CONTRIBUTING.md describes the variables.
e2e: $(DEV)/.installed
	$(DEV)/bin/python -m compileall -q src
	$(DEV)/bin/python -m tests.e2e $(if $(CLUSTER),--cluster '$(CLUSTER)') $(if $(REGISTRY),--registry '$(REGISTRY)') \
		$(if $(IP_FAMILY),--ip-family '$(IP_FAMILY)') $(ARGS)

# A variable of the environment that happens to have one of these names must not choose a cluster.
CLUSTER :=
REGISTRY :=

# The tests on each supported Python, the oldest Kubernetes and the lowest dependencies. CELLS=3.11,3.14 chooses cells.
matrix: $(DEV)/.installed
	$(DEV)/bin/python -m tests.matrix --cells '$(CELLS)' -- $(ARGS)

# Every fault of the replays, more seeds of the model tests, and then three replicas under chaos for MINUTES.
soak: $(DEV)/.installed
	$(DEV)/bin/python -m compileall -q src
	TIDEWHEEL_FAULTS=all $(DEV)/bin/pytest --timeout 3600 tests/replay examples/webapp
	SEEDS=$(or $(SEEDS),1-10) $(DEV)/bin/pytest --timeout 3600 tests/pools/test_model.py tests/lifecycle/test_model.py tests/lifecycle/state/test_simulation.py
	MINUTES=$(MINUTES) $(DEV)/bin/pytest --timeout 0 -s tests/soak/chaos.py

# Random operators and steps under both Kopf and Tidewheel. SEEDS=7 or SEEDS=100-139 chooses the seeds.
differential: $(DEV)/.installed
	SEEDS=$(SEEDS) $(DEV)/bin/pytest tests/kopf/differential/seeded.py $(ARGS)

lint: $(DEV)/.installed
	$(DEV)/bin/ruff check
	$(DEV)/bin/ruff format --check
	$(DEV)/bin/mypy
	MYPYPATH=compat/kopf $(DEV)/bin/mypy tests/kopf/typed_operator.py
	$(DEV)/bin/lint-imports

# Builds the manual in site/. A broken link or anchor fails the build.
docs: $(DEV)/.installed
	NO_MKDOCS_2_WARNING=1 $(DEV)/bin/mkdocs build --strict

# Records the public Python API and the command line. A test fails when they differ from the record.
api: $(DEV)/.installed
	$(DEV)/bin/python tests/api/snapshot.py

# Generates tidewheel.k8s from the local API server. A test fails when it is behind that server.
k8s: $(DEV)/.installed
	$(DEV)/bin/python tests/k8s/generate.py

# The demos start Tidewheel many times, so it is compiled first.
demo: $(DEMO)/.installed
	@$(DEMO)/bin/python -m compileall -q src
	@$(DEMO)/bin/python -m examples.demo

demo-databases: $(DEMO)/.databases
	@$(DEMO)/bin/python -m compileall -q src
	@$(DEMO)/bin/python -m examples.ci-databases $(ARGS)

$(DEMO)/.databases: $(DEMO)/.installed examples/ci-databases/requirements.txt
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -r examples/ci-databases/requirements.txt
	touch $@

# An editable install has no bytecode. Kopf's is compiled with its install.
bench: $(LEAN)/.installed
	$(LEAN)/bin/python -m compileall -q src
	$(LEAN)/bin/python -m benchmarks $(ARGS)

$(DEV)/.installed: EXTRA := dev
$(LEAN)/.installed: EXTRA := bench
$(DEMO)/.installed: EXTRA := testing,pools
$(DEV)/.installed $(LEAN)/.installed $(DEMO)/.installed: pyproject.toml constraints.txt
	$(@D)/bin/python -m pip --version >/dev/null 2>&1 || $(VENV) --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile -c constraints.txt -e '.[$(EXTRA)]'
	@# pip would compile on one core, and thousands of modules that we never import. A file that fails is one of those.
	@$(@D)/bin/python -m compileall -qq -j 0 -x 'ansible_collections|ansible_test' $(@D)/lib || true
	touch $@

# The chart takes its CRDs, permissions and probes from these files. A test fails when they are behind the code.
chart: $(DEV)/.installed
	for part in pools environments lifecycle; do \
		text=$$(env -i $(DEV)/bin/tidewheel manifests -m tidewheel.$$part --namespace tidewheel \
			--kind ResourcePool.poolboy.gpte.redhat.com=resourcepools \
			--kind ResourceProvider.poolboy.gpte.redhat.com=resourceproviders \
			--env TIDEWHEEL_RUNNERS_CONFIGMAP=runners) || exit; \
		printf '%s\n' "$$text" > deploy/chart/generated/$$part.yaml; \
	done
	text=$$(env -i $(DEV)/bin/tidewheel manifests -m tidewheel.lifecycle --namespace tidewheel \
		--env ANARCHY_COMPONENT=commune-operator) && printf '%s\n' "$$text" > deploy/chart/generated/communes.yaml

# Pins the newest versions that pyproject.toml allows.
constraints:
	$(VENV) --clear .venv-pins
	.venv-pins/bin/python -m pip install --quiet --disable-pip-version-check -e '.[dev]'
	echo '# Written by `make constraints`.' > .venv-pins/pins
	.venv-pins/bin/python -m pip list --format freeze --exclude tidewheel --exclude pip --exclude setuptools >> .venv-pins/pins
	mv .venv-pins/pins constraints.txt
	rm -rf .venv-pins

clean:
	rm -rf $(DEV) $(LEAN) $(DEMO) .venv-python .venv-matrix .venv-pins site .mypy_cache .ruff_cache .pytest_cache .hypothesis .import_linter_cache
