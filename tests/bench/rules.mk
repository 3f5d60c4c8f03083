# The library is compiled on its own, as for everything else, and the dumps go to BUILD.

JAVAS ?= /usr/lib/jvm/*/bin/java $(JAVA_HOME)/bin/java $$(command -v java)
BENCH := $(BUILD)/bench
BENCH_SOURCES := $(wildcard tests/bench/*.c)

.PHONY: bench

# ISA-L is needed only for the gzip section.
HAS_ISAL = $(shell $(CC) -E -include isa-l/igzip_lib.h -xc /dev/null >/dev/null 2>&1 && echo yes)
BENCH_DEPENDS := $(BENCH_SOURCES) $(wildcard tests/bench/*.h examples/gzip_output.[ch]) \
    tests/support/random.h examples/fork.c
BENCH_LINK = $(COMPILE) -pthread $(BENCH_SOURCES) $(filter %.o,$^) $(LDFLAGS) \
    $(if $(HAS_ISAL),-DHAS_ISAL examples/gzip_output.c -lisal) -o $@

$(BENCH)/bench: $(BENCH_DEPENDS) $(LIBRARY)
	@mkdir -p $(@D)
	$(BENCH_LINK)

# BASELINE is a directory with another version's hprof_writer.h and hprof_writer.c. The benchmark is
# built a second time against those, in a directory named after that path. The header is copied
# there, so that no other file of the baseline is on the include path.
ifdef BASELINE
BENCH_BASELINE := $(BENCH)/baseline$(subst /,-,$(abspath $(BASELINE)))/bench

$(dir $(BENCH_BASELINE))hprof_writer.o: $(BASELINE)/hprof_writer.c $(BASELINE)/hprof_writer.h
	@mkdir -p $(@D)
	$(COMPILE_LIBRARY) -fPIC -c $< -o $@

$(BENCH_BASELINE): $(BENCH_DEPENDS) $(dir $(BENCH_BASELINE))hprof_writer.o
	cp $(BASELINE)/hprof_writer.h $(@D)
	$(BENCH_LINK) -iquote $(@D)
endif

$(BENCH)/Peer.class: tests/bench/Peer.java
	javac --release 17 -d $(@D) $<

# With an empty JAVAS, or without javac, every section prints our side alone.
BENCH_PEER := $(if $(JAVAS),$(if $(shell command -v javac),$(BENCH)/Peer.class))

# The section `python` is a target of its own. All the others are in the program.
BENCH_SECTIONS = $(filter-out python,$(ONLY))
BENCH_RUNS_PROGRAM = $(if $(ONLY),$(BENCH_SECTIONS),yes)
BENCH_RUNS_PYTHON = $(if $(ONLY),$(filter python,$(ONLY)),$(wildcard $(PYTHON_INCLUDE)/Python.h))

bench: $(BENCH)/bench $(BENCH_BASELINE) $(BENCH_PEER) ## Time the library against HotSpot (ONLY=sections, JAVAS=paths, BASELINE=directory)
	@$(if $(BENCH_RUNS_PROGRAM),$< $(BENCH)/dump.hprof "$(if $(BENCH_PEER),$(BENCH))" "$(JAVAS)" \
	    "$(BENCH_BASELINE)" $(BENCH_SECTIONS))
	@$(if $(BENCH_RUNS_PYTHON),$(MAKE) --no-print-directory bench-python)
