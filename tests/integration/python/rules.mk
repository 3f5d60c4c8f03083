# The Python dumper. VisualVM judges its dumps, through tests/integration/readers/.

PYTHON ?= python3
RUFF ?= ruff
MYPY ?= mypy

PYTHON_INCLUDE = $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')
PYTHON_SUFFIX = $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_config_var("EXT_SUFFIX"))')
PYTHON_PACKAGE := examples/python
PYTHON_TESTS := tests/integration/python
WITH_MODULE = PYTHONPATH=$(abspath $(BUILD)) PYTHONDONTWRITEBYTECODE=1
PYTHON_JUDGE = $(WITH_MODULE) $(JUDGE) -Dpython='$(PYTHON)' $(JUNIT)

# NDEBUG turns off the assertions in CPython's headers, as it does for any extension.
LINK_EXTENSION = $(COMPILE) -DNDEBUG -isystem '$(PYTHON_INCLUDE)' -fPIC -fvisibility=hidden -shared

.PHONY: python python-exporter test-python test-python-huge test-python-install \
    test-python-free-threaded lint-python bench-python

# The file's name depends on PYTHON, so it is built each time. -Bsymbolic makes its calls to the
# library direct.
python: $(LIBRARY) ## Build the module hprof_dump for python3 (PYTHON; needs python3-dev)
	$(LINK_EXTENSION) $(PYTHON_PACKAGE)/src/*.c $(LIBRARY) -Wl,-Bsymbolic $(LDFLAGS) \
	    -o $(BUILD)/hprof_dump$(PYTHON_SUFFIX)

python-exporter:
	@mkdir -p $(BUILD)
	$(LINK_EXTENSION) $(PYTHON_TESTS)/exporter.c $(LDFLAGS) -o $(BUILD)/exporter$(PYTHON_SUFFIX)

test-python: python python-exporter $(JAVA_TESTS) ## Find leaks in Python (needs python3-dev, and as test-readers)
	$(WITH_MODULE) $(PYTHON) -X dev -m unittest discover --start-directory $(PYTHON_TESTS)
	$(PYTHON_JUDGE) PythonHeapTest PythonLeakTest PythonPathTest PythonServiceTest

test-python-huge: python $(JAVA_TESTS) ## Dump a Python str of 2 GiB (needs as test-python)
	$(PYTHON_JUDGE) PythonHugeTest

test-python-install: ## Install hprof_dump with pip in each way (needs venv, pip, setuptools and git)
	$(PYTHON) -B $(PYTHON_TESTS)/pip_install.py

test-python-free-threaded: python ## Check that a free-threaded PYTHON rejects the module
	$(WITH_MODULE) $(PYTHON) -X gil=0 -c 'import hprof_dump' 2>&1 | \
	    grep 'ImportError: hprof_dump does not support free-threaded Python'

TYPED_PYTHON := $(PYTHON_PACKAGE)/setup.py tests/bench/python_pause.py \
    tests/lint/check_modules.py tests/lint/clang_ast.py
LINTED_PYTHON := $(PYTHON_PACKAGE) $(PYTHON_TESTS) tests/bench/python_pause.py tests/lint
RUFF_OPTIONS := --no-cache --config $(PYTHON_PACKAGE)/pyproject.toml

# mypy finds a package of stubs only where pip installs it, so it gets a copy as a module.
lint-python: ## Check the Python code (needs ruff and mypy; RUFF, MYPY)
	$(RUFF) check $(RUFF_OPTIONS) $(LINTED_PYTHON)
	$(RUFF) format --diff $(RUFF_OPTIONS) $(LINTED_PYTHON)
	install -D -m 644 $(PYTHON_PACKAGE)/hprof_dump-stubs/__init__.pyi $(BUILD)/stubs/hprof_dump.pyi
	$(MYPY) --config-file $(PYTHON_PACKAGE)/pyproject.toml --cache-dir $(BUILD)/mypy \
	    $(BUILD)/stubs/hprof_dump.pyi $(TYPED_PYTHON)

bench-python: python ## Time a Python dump against gc.collect() and V8 (OBJECTS=counts, HEAPS=names)
	@$(WITH_MODULE) $(PYTHON) tests/bench/python_pause.py $(BUILD) $(OBJECTS) $(HEAPS)
