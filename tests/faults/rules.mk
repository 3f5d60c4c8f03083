# The sweeps share their scenarios, and are linked with system calls that fail on demand.

FAULT_TESTS := $(filter $(BUILD)/tests/faults/%,$(TESTS))

$(FAULT_TESTS): tests/faults/sweep.c tests/faults/sweep.h
$(FAULT_TESTS): TEST_LDFLAGS = $(FAKE_OS_LDFLAGS)

# It has its own Wine prefix, so that it can run beside the other checks under Wine.
SCANNER := $(abspath $(BUILD))/tests/faults/scanner

.PHONY: test-windows-scanner

$(SCANNER)/scanner.exe: tests/faults/windows_scanner.c hprof_writer.c hprof_writer.h
	@mkdir -p $(@D)
	$(PORT_CC.mingw) $(WARNINGS) -I. $(filter %.c,$^) -static -o $@

test-windows-scanner: $(SCANNER)/scanner.exe ## Publish a dump that a scanner has open (needs MinGW and Wine)
	rm -rf $(SCANNER)/dumps && mkdir $(SCANNER)/dumps
	cd $(SCANNER)/dumps && $(CURDIR)/tests/portability/wine.sh $(SCANNER)/wine $<

test-portability: test-windows-scanner
