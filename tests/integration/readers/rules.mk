# Tests with third-party readers. The defaults are where Debian puts them.

VISUALVM ?= /usr/share/visualvm
JUNIT_JAR ?= /usr/share/java/junit4.jar
HPROF_CONV ?= /usr/lib/android-sdk/platform-tools/hprof-conv

JAVA_PATH = $(BUILD)/java:$(JUNIT_JAR):$(VISUALVM)/visualvm/modules/*:$(VISUALVM)/platform/lib/*
JAVA_TESTS := $(BUILD)/java/compiled
JUDGE = $(JAVA) -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -cp '$(JAVA_PATH)' -Dbuild=$(BUILD)
JUNIT := org.junit.runner.JUnitCore
SAMPLE := $(BUILD)/tests/integration/readers/sample
SCENARIOS := $(BUILD)/tests/integration/readers/scenarios
RECIPES := $(BUILD)/tests/integration/readers/recipes

.PHONY: test-readers

$(JAVA_TESTS): $(wildcard $(addprefix tests/integration/,readers/*.java python/*.java examples/*.java))
	javac -encoding UTF-8 -proc:none -Xlint:all,-path -cp '$(JAVA_PATH)' -d $(@D) $^
	@touch $@

$(SAMPLE): tests/integration/readers/facts.c $(sort $(READER) $(BUILDER_SOURCES:%.c=$(BUILD)/%.o))
$(SAMPLE) $(SCENARIOS): $(BUILD)/%: %.c $(wildcard tests/integration/readers/*.h) $(LIBRARY) \
        $(SUPPORT_HEADERS)
	@mkdir -p $(@D)
	$(COMPILE) -Itests $(filter %.c %.o,$^) $(LDFLAGS) -o $@

# The block with write_queue is extracted together with the shared blocks before it.
$(BUILD)/docs/mapping_recipes.h: docs/mapping.md tests/integration/adoption/snippets.awk
	rm -rf $(@D)/mapping && mkdir -p $(@D)/mapping
	awk -v out=$(@D)/mapping -f $(filter %.awk,$^) $<
	cp "$$(grep -l 'void write_queue(' $(@D)/mapping/* | sort -V | head -n 1)" $@

$(RECIPES): tests/integration/readers/recipes.c $(BUILD)/docs/mapping_recipes.h $(LIBRARY)
	@mkdir -p $(@D)
	$(COMPILE) -I$(BUILD)/docs $(filter %.c %.o,$^) $(LDFLAGS) -o $@

tidy/tests/integration/readers/recipes.c: $(BUILD)/docs/mapping_recipes.h
tidy/tests/integration/readers/recipes.c: TIDY_FLAGS = $(C_STANDARD) -isystem $(BUILD)/docs

test-readers: $(JAVA_TESTS) $(SAMPLE) $(SCENARIOS) $(RECIPES) $(BUILD)/examples/quickstart ## Open dumps in VisualVM (needs default-jdk-headless, junit4, visualvm, hprof-conv)
	$(JUDGE) -Dhprof-conv=$(HPROF_CONV) $(JUNIT) SampleTest ScenarioTest RecipeTest DemoTest
