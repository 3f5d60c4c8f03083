# Formatting, static analysis and module boundaries. The compilers' strict warnings are in
# tests/portability/.

CLANG_FORMAT ?= clang-format-22
CLANG_TIDY ?= clang-tidy-22

LINTED := hprof_writer.c hprof_writer.h \
    $(sort $(shell find examples tests -type f ! -path '*/build/*' \( -name '*.[ch]' -o -name '*.cpp' \)))
TIDIED := $(patsubst %,tidy/%,$(filter-out %.h,$(LINTED)))

# Takes clang's flags, which select the conditional code that is checked.
CHECK_MODULES = python3 -B tests/lint/check_modules.py hprof_writer.c $(CLANG) $(LIBRARY_STANDARD)

.PHONY: lint lint-format lint-cppcheck lint-modules test-module-check $(TIDIED)

# The library takes longest, so a parallel make starts it first.
lint: $(TIDIED) lint-format lint-cppcheck lint-modules
lint: ## Check all C code (needs clang, clang-format and clang-tidy 22, cppcheck and python3)

lint-format:
	$(CLANG_FORMAT) --dry-run -Werror $(LINTED)

lint-cppcheck:
	cppcheck --quiet --error-exitcode=1 --std=c99 --enable=warning,style,performance,portability \
	    --inline-suppr -D__unix__ -D__GNUC__ hprof_writer.c

lint-modules: test-module-check
	$(CHECK_MODULES)
	$(CHECK_MODULES) -DHPROF_NO_OS -DHPROF_NO_SIMD

test-module-check:
	CLANG='$(CLANG)' python3 -B tests/lint/test_check_modules.py

TIDY_FLAGS = $(C_STANDARD)
tidy/tests/%: TIDY_FLAGS = -std=gnu23
$(filter %.cpp,$(TIDIED)): TIDY_FLAGS = $(CXX_STANDARD)
tidy/hprof_writer.c: TIDY_FLAGS = $(LIBRARY_STANDARD) $(ENABLE_ASSERTIONS)
tidy/hprof_writer.c: TIDY_OPTIONS = --checks=clang-analyzer-security.VAList

$(TIDIED): tidy/%:
	$(CLANG_TIDY) --quiet $(TIDY_OPTIONS) $* -- $(TIDY_FLAGS) -I. -Itests -DHAS_ISAL \
	    -isystem '$(PYTHON_INCLUDE)'
