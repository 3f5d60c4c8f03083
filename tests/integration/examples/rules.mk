# The examples that need no other runtime, run for real and read by the strict reader.

EXAMPLE_SOURCES := tests/integration/examples
EXAMPLE_TESTS := $(BUILD)/$(EXAMPLE_SOURCES)
EXAMPLE_TEST_DEPENDS := $(SUPPORT) $(LIBRARY) $(SUPPORT_HEADERS) $(wildcard $(EXAMPLE_SOURCES)/*.h)
EXAMPLE_TEST_NAMES := fixtures crash_handler crash_scenarios short_pause gzip progress

.PHONY: test-examples test-boehm test-example-fixtures test-example-crashes \
    test-example-short-pause test-example-gzip test-example-progress

$(BUILD)/examples/parallel: LDLIBS = -pthread
$(BUILD)/examples/boehm: LDLIBS = -lgc
$(BUILD)/examples/gzip: LDLIBS = examples/gzip_output.c -lisal
$(BUILD)/examples/gzip $(EXAMPLE_TESTS)/test_gzip: examples/gzip_output.c examples/gzip_output.h
$(EXAMPLE_TESTS)/test_gzip: LDLIBS = -lisal -lz

$(EXAMPLE_TEST_NAMES:%=$(EXAMPLE_TESTS)/test_%): $(EXAMPLE_TESTS)/%: $(EXAMPLE_SOURCES)/%.c \
        $(EXAMPLE_SOURCES)/program.c $(EXAMPLE_TEST_DEPENDS)
	@mkdir -p $(@D)
	$(TEST_COMPILE) $(filter %.c,$^) $(SUPPORT) $(LIBRARY) $(LDFLAGS) $(LDLIBS) -lcmocka -o $@

$(EXAMPLE_TESTS)/test_fixtures_cpp: $(EXAMPLE_SOURCES)/test_fixtures_cpp.cpp $(EXAMPLE_TEST_DEPENDS)
	@mkdir -p $(@D)
	$(COMPILE_CXX) -Itests $< $(SUPPORT) $(LIBRARY) $(LDFLAGS) -lcmocka -o $@

# The handler's stack depends on the compiler and its level, which these names give.
CRASHERS := $(addprefix $(EXAMPLE_TESTS)/crash_with_,gcc-O0 gcc-O2 clang-O0 clang-O2)
CRASH_PROBE := $(EXAMPLE_SOURCES)/crash_probe.c $(EXAMPLE_SOURCES)/crash_probe.h
CRASH_LDFLAGS := -pthread -Wl,-z,lazy,--wrap=sigaltstack,--wrap=sigaction,--wrap=raise \
    -Wl,--wrap=write,--wrap=hprof_open_fd

$(CRASHERS): $(EXAMPLE_TESTS)/crash_with_%: examples/crash_handler.c hprof_writer.c hprof_writer.h \
        $(CRASH_PROBE)
	@mkdir -p $(@D)
	$(subst clang,$(CLANG),$(subst -O, -O,$*)) $(C_STANDARD) $(WARNINGS) -I. $(filter %.c,$^) \
	    $(CRASH_LDFLAGS) -o $@

# Each of these programs includes an example's source, and calls its dumper in other circumstances.
$(EXAMPLE_TESTS)/crash_scenarios: examples/crash_handler.c $(CRASH_PROBE)
$(EXAMPLE_TESTS)/crash_scenarios: LDLIBS = $(filter %.c,$(CRASH_PROBE)) $(CRASH_LDFLAGS) \
    -Wl,--wrap=pause,--wrap=hprof_next
$(EXAMPLE_TESTS)/fork_scenarios: examples/fork.c
$(EXAMPLE_TESTS)/boehm_scenarios: examples/boehm.c
$(EXAMPLE_TESTS)/boehm_scenarios: LDLIBS = -lgc

$(patsubst %,$(EXAMPLE_TESTS)/%_scenarios,crash fork boehm): $(EXAMPLE_TESTS)/%: \
        $(EXAMPLE_SOURCES)/%.c $(LIBRARY)
	@mkdir -p $(@D)
	$(COMPILE) -pthread $< $(LIBRARY) $(LDFLAGS) $(LDLIBS) -o $@

test-examples: $(addprefix test-example-,fixtures crashes short-pause gzip progress)
test-examples: ## Run the plain C examples (needs cmocka, g++, clang, libisal-dev and zlib1g-dev)

test-example-fixtures: $(BUILD)/examples/fixtures $(EXAMPLE_TESTS)/test_fixtures \
        $(EXAMPLE_TESTS)/test_fixtures_cpp
	rm -rf $(EXAMPLE_TESTS)/dumps && mkdir $(EXAMPLE_TESTS)/dumps
	set -e; cd $(EXAMPLE_TESTS)/dumps; for program in $(abspath $^); do $$program; done

test-example-crashes: $(CRASHERS) \
        $(addprefix $(EXAMPLE_TESTS)/,test_crash_handler test_crash_scenarios crash_scenarios)
	set -e; for program in $(CRASHERS); do $(EXAMPLE_TESTS)/test_crash_handler $$program; done
	$(EXAMPLE_TESTS)/test_crash_scenarios $(EXAMPLE_TESTS)/crash_scenarios

# In these three, the first prerequisite is the test, and the others are its arguments.
test-example-short-pause: $(EXAMPLE_TESTS)/test_short_pause $(BUILD)/examples/parallel \
        $(BUILD)/examples/fork $(EXAMPLE_TESTS)/fork_scenarios
	$^

test-example-gzip: $(EXAMPLE_TESTS)/test_gzip $(BUILD)/examples/gzip
	$^

test-example-progress: $(EXAMPLE_TESTS)/test_progress $(BUILD)/examples/progress
	$^

test-boehm: $(BUILD)/examples/boehm $(EXAMPLE_TESTS)/boehm_scenarios $(JAVA_TESTS) ## Find leaks under Boehm's GC (needs libgc-dev, and as test-readers)
	$(JUDGE) $(JUNIT) BoehmTest
