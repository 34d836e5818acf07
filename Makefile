# Each target makes its own virtual environment under .venv/, and rebuilds fastprob when a source has changed.
# ARGS goes to pytest:  make test ARGS="tests/tree -x"

PYTHON ?= python3
unexport PYTHONPATH

# Folders are listed too, so that deleting a file counts as a change.
SOURCES := CMakeLists.txt $(shell find csrc src -name __pycache__ -prune -o -print)
C_FILES := $(shell find csrc tests -name '*.[ch]')

.PHONY: demo test bench lint format clean
.SECONDARY:

demo: .venv/demo/installed
	.venv/demo/bin/python examples/demo.py

test: .venv/test/installed
	.venv/test/bin/pytest --numprocesses=auto --maxprocesses=4 $(ARGS)

bench: .venv/bench/installed
	.venv/bench/bin/pytest $(or $(ARGS),bench)

lint: .venv/lint/ready
	.venv/lint/bin/ruff format --check
	.venv/lint/bin/ruff check
	.venv/lint/bin/mypy
	.venv/lint/bin/clang-format --dry-run --Werror $(C_FILES)
	.venv/lint/bin/cython-lint src/fastprob/_native/*.pyx src/fastprob/_native/*.pxd

format: .venv/lint/ready
	.venv/lint/bin/ruff format
	.venv/lint/bin/ruff check --fix
	.venv/lint/bin/clang-format -i $(C_FILES)

clean:
	rm -rf .venv build dist

.venv/%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet "pip>=25.1"
	$(@D)/bin/pip install --quiet --group $*
	touch $@

.venv/test/installed: EXTRAS = [dask,plot]
.venv/bench/installed: EXTRAS = [dask,plot]

.venv/%/installed: .venv/%/ready $(SOURCES)
	PATH="$(CURDIR)/$(@D)/bin:$$PATH" pip install --quiet --no-build-isolation -C build-dir=build/$* ".$(EXTRAS)"
	touch $@
