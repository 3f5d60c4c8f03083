# make replay DUMPS='a.hprof b.hprof' JAVA=/path/to/bin/java

DUMPS ?= $(wildcard ../shared/dumps/*.hprof)
REPLAY := $(BUILD)/tests/integration/replay/replay

.PHONY: replay

$(REPLAY): $(wildcard tests/integration/replay/*.[ch]) $(READER) $(LIBRARY) $(SUPPORT_HEADERS)
	@mkdir -p $(@D)
	$(COMPILE) -Itests $(filter %.c %.o,$^) $(LDFLAGS) -o $@

replay: $(REPLAY) ## Write real dumps again and compare: a new one from the JDK, and DUMPS
	@rm -f $(REPLAY)-jdk.hprof
	$(JAVA) -Dfile.encoding=UTF-8 tests/integration/replay/SampleHeap.java $(REPLAY)-jdk.hprof
	$(REPLAY) $(REPLAY)-jdk.hprof $(DUMPS)
