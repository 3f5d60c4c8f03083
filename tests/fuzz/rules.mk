# Fuzzing and the race check. Both need clang 22 and its runtimes (Debian: clang-22
# libclang-rt-22-dev).

FUZZ_SECONDS ?= 30
FUZZ_SOURCES := $(wildcard tests/fuzz/*.c) tests/support/values.c \
    $(addprefix tests/support/fakes/,doubles.c host.c lock_state.c)

.PHONY: fuzz tsan

# The reader only verifies, so it does not guide the search. Tracing comparisons costs more speed
# than it is worth, since the driver already knows the magic values.
$(BUILD)/fuzz/fuzz: hprof_writer.c $(FUZZ_SOURCES) $(wildcard tests/fuzz/*.h) $(READER_SOURCES) $(SUPPORT_HEADERS)
	$(MAKE) $(READER_SOURCES:%.c=$(@D)/%.o) BUILD=$(@D) CC=$(CLANG) CFLAGS='-O2 -g $(SANITIZERS)'
	$(CLANG) -std=gnu23 $(WARNINGS) $(ENABLE_ASSERTIONS) -O1 -g $(SANITIZERS) -fsanitize=fuzzer \
	    -fno-sanitize-coverage=trace-cmp -I. -Itests \
	    hprof_writer.c $(FUZZ_SOURCES) $(READER_SOURCES:%.c=$(@D)/%.o) -o $@

# To repeat a failure: $(BUILD)/fuzz/fuzz $(BUILD)/fuzz/crash-...
fuzz: $(BUILD)/fuzz/fuzz ## Fuzz calls, names and text for FUZZ_SECONDS (needs clang)
	@mkdir -p $(<D)/corpus
	$< -max_total_time=$(FUZZ_SECONDS) -max_len=1024 -len_control=20 -timeout=60 -verbosity=0 -print_funcs=0 \
	    -print_final_stats=1 -dict=tests/fuzz/words.dict -artifact_prefix=$(<D)/ $(<D)/corpus

THREADED_TESTS := $(addprefix $(BUILD)/tsan/tests/api/,passes/test_workers classes/test_objects_by_name)

tsan: ## Run the tests of workers under ThreadSanitizer (needs clang)
	$(MAKE) $(THREADED_TESTS) BUILD=$(BUILD)/tsan CC=$(CLANG) CFLAGS='-O1 -g -fsanitize=thread'
	set -e; for program in $(THREADED_TESTS); do TSAN_OPTIONS=halt_on_error=1 $$program; done
