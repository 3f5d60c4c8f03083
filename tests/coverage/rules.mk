# The library's coverage by `make test`. The annotated source is left in $(COVERAGE)/source.txt.

LLVM_PROFDATA ?= llvm-profdata-22
LLVM_COV ?= llvm-cov-22

COVERAGE := $(abspath $(BUILD))/coverage
COVERAGE_FLAGS := -O1 -fprofile-update=atomic -fprofile-instr-generate -fcoverage-mapping

# Each unit test contains its own copy of the library.
COVERAGE_OBJECTS = $(patsubst $(BUILD)/%,-object $(COVERAGE)/%,$(TEST_LIBRARY) $(UNIT_TESTS))
COVERAGE_DATA = -instr-profile $(COVERAGE)/merged $(COVERAGE_OBJECTS) -sources hprof_writer.c

.PHONY: coverage

# Assertions are off, because each would count as a branch that is never taken.
coverage: ## Report the library's line and branch coverage (needs clang and llvm 22)
	rm -rf $(COVERAGE)/runs && mkdir -p $(COVERAGE)/runs
	LLVM_PROFILE_FILE=$(COVERAGE)/runs/%m $(MAKE) test BUILD=$(COVERAGE) CC=$(CLANG) \
	    CFLAGS='$(COVERAGE_FLAGS)' ENABLE_ASSERTIONS= > $(COVERAGE)/log 2>&1 || \
	    { cat $(COVERAGE)/log; exit 1; }
	$(LLVM_PROFDATA) merge -o $(COVERAGE)/merged $(COVERAGE)/runs/*
	$(LLVM_COV) show -show-branches=count -show-instantiations=false $(COVERAGE_DATA) > $(COVERAGE)/source.txt
	$(LLVM_COV) report -show-region-summary=false $(COVERAGE_DATA)
