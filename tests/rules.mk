# Every test_*.c in these directories is one cmocka program. One that needs link flags sets them in
# the rules.mk of its directory:
#     $(BUILD)/tests/api/opening/test_path: TEST_LDFLAGS = $(FAKE_OS_LDFLAGS)

TEST_DIRECTORIES := unit support/parser api/* property faults large
TEST_SOURCES := $(foreach directory,$(TEST_DIRECTORIES),$(sort $(wildcard tests/$(directory)/test_*.c)))
TESTS := $(TEST_SOURCES:%.c=$(BUILD)/%)

# A unit test includes hprof_writer.c, so it does not link the library's object.
UNIT_TESTS := $(filter $(BUILD)/tests/unit/%,$(TESTS))

SUPPORT_HEADERS := $(wildcard tests/support/*.h tests/support/*/*.h) hprof_writer.h
SUPPORT_SOURCES := $(filter-out $(TEST_SOURCES),$(wildcard tests/support/*.c tests/support/*/*.c))
SUPPORT_OBJECTS := $(SUPPORT_SOURCES:%.c=$(BUILD)/%.o)

# An archive, so that a program links only the support that it calls.
SUPPORT := $(BUILD)/tests/libsupport.a

# The strict parser alone, which needs no cmocka.
READER_SOURCES := tests/support/containers.c $(wildcard tests/support/parser/dump_*.c)
READER := $(READER_SOURCES:%.c=$(BUILD)/%.o)

# The builder of sample heaps alone, which needs neither cmocka nor POSIX.
BUILDER_SOURCES := $(addprefix tests/support/,containers.c fakes/lock_state.c values.c) \
    $(filter-out tests/support/model/model_verify%,$(wildcard tests/support/model/model_*.c))

TEST_COMPILE = $(COMPILE) -std=gnu23 -Itests
ENABLE_ASSERTIONS := -include tests/support/assertions.h
TEST_LIBRARY := $(BUILD)/tests/hprof_writer.o

# For the programs that use support/fakes/fake_os.h.
FAKE_OS_CALLS := openat64 lseek64 read write fwrite close fstatat64 renameat2 linkat renameat \
    fstatfs64 fallocate64
FAKE_OS_LDFLAGS := $(FAKE_OS_CALLS:%=-Wl,--wrap=%)

SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

.PHONY: test sanitize

# In `make -j setup test`, nothing is compiled until cmocka is there.
AFTER_SETUP := $(filter setup,$(MAKECMDGOALS))

$(TEST_LIBRARY): hprof_writer.c hprof_writer.h tests/support/assertions.h
	@mkdir -p $(@D)
	$(COMPILE) $(ENABLE_ASSERTIONS) -c $< -o $@

# The compiler lists each object's headers in a .d file.
$(SUPPORT_OBJECTS) $(TESTS:%=%.o): $(BUILD)/%.o: %.c | $(AFTER_SETUP)
	@mkdir -p $(@D)
	$(TEST_COMPILE) $(TEST_CPPFLAGS) -MMD -MP -c $< -o $@

-include $(SUPPORT_OBJECTS:.o=.d) $(TESTS:%=%.d)

$(SUPPORT): $(SUPPORT_OBJECTS)
	@rm -f $@
	$(AR) rcs $@ $^

$(UNIT_TESTS:%=%.o): TEST_CPPFLAGS = $(ENABLE_ASSERTIONS)
$(UNIT_TESTS:%=%.o): override CFLAGS += -O0 # Each compiles the whole library.
$(filter-out $(UNIT_TESTS),$(TESTS)): $(TEST_LIBRARY)

$(TESTS): %: %.o $(SUPPORT)
	$(TEST_COMPILE) -pthread $(filter %.c %.o,$^) $(SUPPORT) $(LDFLAGS) $(TEST_LDFLAGS) -lcmocka -o $@

test: $(TESTS) ## Run the tests (needs cmocka)
	@failed=; for program in $(TESTS); do $$program || failed="$$failed $${program##*/}"; done; \
	if [ -n "$$failed" ]; then echo "Failed:$$failed"; exit 1; fi; \
	echo "All $(words $(TESTS)) test programs passed."

sanitize: | $(AFTER_SETUP) ## Run the tests under AddressSanitizer and UndefinedBehaviorSanitizer
	$(MAKE) test BUILD=$(BUILD)/sanitize CFLAGS='-O1 -g $(SANITIZERS)' CXXFLAGS='-O1 -g $(SANITIZERS)'
