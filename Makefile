# Each target makes its own virtual environment under .venv/, and rebuilds fastprob when a source has changed.
# ARGS goes to pytest:  make test ARGS="tests/tree -x".  docs/install.md lists the targets and what they need.

PYTHON ?= python3
PYTHONS ?= python3.11 python3.12 python3.13
FREE_THREADED_PYTHON ?= python3.14t
unexport PYTHONPATH

# Folders are listed too, so that deleting a file counts as a change.
SOURCES := CMakeLists.txt $(shell find csrc src -name __pycache__ -prune -o -print)
C_FILES := $(shell find csrc tests -name '*.[ch]')
PYTEST = pytest --numprocesses=auto --maxprocesses=4 $(ARGS)
EMULATED_TESTS = tests/kernels tests/neighbors tests/stored/test_samples.py
inside = PATH="$(CURDIR)/.venv/$(1)/bin:$$PATH"

.PHONY: demo test docs bench performance compare lint format clean wheel test-install test-oldest test-free-threaded
.PHONY: test-c test-tiers test-windows test-avx512 test-neon sanitize sanitize-pool always
.SECONDARY:

demo: .venv/demo/installed
	.venv/demo/bin/python examples/demo.py

test: .venv/test/installed
	.venv/test/bin/$(PYTEST)

docs: .venv/docs/ready
	$(call inside,docs) mkdocs build

# glibc keeps freed memory, on huge pages, as tcmalloc and jemalloc do. Else the peers' time goes to page faults.
MALLOC = mmap_max=0 trim_threshold=17179869184 arena_max=1 hugetlb=1
bench performance compare: export GLIBC_TUNABLES = $(subst $() ,:,$(MALLOC:%=glibc.malloc.%))

bench: .venv/bench/installed
	.venv/bench/bin/pytest $(or $(ARGS),bench)

performance: .venv/peers/installed
	.venv/peers/bin/pytest bench --benchmark-only --benchmark-max-time=0.2 --benchmark-json=build/performance.json
	.venv/peers/bin/python bench/report.py build/performance.json

compare: .venv/bench/installed
	$(call inside,bench) python tools/compare_commits.py $(or $(OLD),HEAD~) $(or $(NEW),HEAD) $(ARGS)

lint: .venv/lint/ready
	.venv/lint/bin/ruff format --check
	.venv/lint/bin/ruff check
	.venv/lint/bin/mypy
	.venv/lint/bin/clang-format --dry-run --Werror $(C_FILES)
	$(call inside,lint) cython-lint src/fastprob/_native/*.pyx src/fastprob/_native/*.pxd

format: .venv/lint/ready
	.venv/lint/bin/ruff format
	.venv/lint/bin/ruff check --fix
	.venv/lint/bin/clang-format -i $(C_FILES)

clean:
	rm -rf .venv build dist wheelhouse

# Wheels

wheel: wheelhouse

wheelhouse: .venv/wheel/ready $(SOURCES)
	rm -rf dist $@
	.venv/wheel/bin/python -m build
	$(call inside,wheel) auditwheel repair dist/*.whl
	.venv/wheel/bin/twine check --strict dist/*.tar.gz $@/*.whl

test-install: wheelhouse
	for python in $(PYTHONS); do tools/try_install.sh $$python wheelhouse/*.whl || exit; done
	tools/try_install.sh $(PYTHON) "git+file://$(CURDIR)"

# Other versions of the dependencies and of Python

# Old scikit-learn hands pytest a generator, of which new pytest warns.
test-oldest: .venv/oldest/installed
	.venv/oldest/bin/$(PYTEST) -W "ignore:Passing a non-Collection iterable"

.venv/free-threaded/ready: override PYTHON = $(FREE_THREADED_PYTHON)
test-free-threaded: ARGS = tests/runtime
test-free-threaded: .venv/free-threaded/installed
	.venv/free-threaded/bin/$(PYTEST)

# The C tests, other CPUs and compilers, and the sanitizers

test-c: build/c/native
	$</test_pool
	$</test_kernels

# The emulated AVX-512 tier is AVX2 code, which qemu runs slowly.
WITH_AVX2 = $(if $(shell grep -sqw avx2 /proc/cpuinfo && echo native),,qemu-x86_64 -cpu max)
test-tiers: build/c/aarch64 build/c/x86-64 build/c/avx512
	qemu-aarch64 build/c/aarch64/test_pool
	qemu-aarch64 -cpu max build/c/aarch64/test_kernels neon dotprod
	qemu-aarch64 -cpu cortex-a53 build/c/aarch64/test_kernels neon
	qemu-x86_64 -cpu qemu64 build/c/x86-64/test_kernels baseline
	$(WITH_AVX2) build/c/avx512/test_kernels avx512 avx_vnni avx512_vnni avx512_bf16

# Wine's prefix links to /, so it must not stay in the tree for other tools to walk.
test-windows: build/c/windows
	export WINEPREFIX=$$(mktemp -d) WINEDEBUG=-all; trap 'wineserver --wait; rm -r "$$WINEPREFIX"' EXIT; \
	wine $</test_pool.exe && wine $</test_kernels.exe

test-avx512: build/python/avx512
	PYTHONPATH="$(CURDIR)/$<" .venv/test/bin/$(PYTEST)

test-neon: build/python/neon
	$(call inside,test) tools/emulate_aarch64.sh $< $(or $(ARGS),$(EMULATED_TESTS))

# Python is not built with ASan, so its runtime is preloaded, with the C++ runtime whose exceptions it watches.
sanitize: build/python/asan sanitize-pool
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so.6)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1 \
	PYTHONPATH="$(CURDIR)/$<" .venv/test/bin/$(PYTEST) --capture=sys

sanitize-pool:
	mkdir -p build
	clang -O1 -g -fsanitize=thread -Icsrc -o build/test_pool_tsan \
	    tests/c/test_pool.c tests/c/check.c csrc/runtime/pool.c csrc/runtime/platform_posix.c
	TSAN_OPTIONS=allocator_may_return_null=1 build/test_pool_tsan

CLANG_X86 = -DCMAKE_C_COMPILER=clang -DCMAKE_SYSTEM_PROCESSOR=x86_64
build/c/%: CROSS = -DCMAKE_SYSTEM_NAME=$(SYSTEM) -DCMAKE_EXE_LINKER_FLAGS="-static $(LINK)"
build/c/%: SYSTEM = Linux
build/c/native: CROSS =
build/c/aarch64: OPTIONS = -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_SYSTEM_PROCESSOR=aarch64
build/c/x86-64: OPTIONS = $(CLANG_X86) -DCMAKE_C_COMPILER_TARGET=x86_64-linux-gnu
build/c/avx512: OPTIONS = $(CLANG_X86) -DCMAKE_C_COMPILER_TARGET=x86_64-linux-gnu -DFASTPROB_EMULATE_AVX512=ON
build/c/windows: SYSTEM = Windows
build/c/windows: OPTIONS = $(CLANG_X86) -DCMAKE_C_COMPILER_TARGET=x86_64-w64-mingw32
build/c/windows: LINK = -L$(dir $(shell x86_64-w64-mingw32-gcc -print-libgcc-file-name))

build/c/%: .venv/build/ready always
	$(call inside,build) cmake -S tests/c -B $@ -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
	    $(CROSS) $(OPTIONS)
	.venv/build/bin/ninja --quiet -C $@

build/python/avx512: SETTINGS = CC=clang SKBUILD_CMAKE_DEFINE="FASTPROB_EMULATE_AVX512=ON"
build/python/neon: SETTINGS = CC=aarch64-linux-gnu-gcc \
    SKBUILD_CMAKE_DEFINE="CMAKE_SYSTEM_NAME=Linux;CMAKE_SYSTEM_PROCESSOR=aarch64"
build/python/asan: SETTINGS = CC=gcc SKBUILD_CMAKE_BUILD_TYPE=None \
    CFLAGS="-O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"

# The installed copy brings the dependencies, and this one comes before it on the path.
build/python/%: .venv/test/installed $(SOURCES)
	rm -rf $@
	$(SETTINGS) $(call inside,test) pip install --quiet --no-build-isolation --no-deps \
	    -C build-dir=build/$* --target $@ .

# Environments: one for each dependency group of pyproject.toml

.venv/%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet "pip>=25.1"
	$(@D)/bin/pip install --quiet --group $*
	touch $@

.venv/%/installed: .venv/%/ready $(SOURCES)
	$(call inside,$*) pip install --quiet --no-build-isolation -C build-dir=build/$* .
	touch $@
