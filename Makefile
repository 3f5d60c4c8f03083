# `make help` lists the targets. Each directory of tests/ defines its own in a rules.mk.

CFLAGS ?= -O2
CXXFLAGS ?= -O2
PREFIX ?= /usr/local
BUILD ?= build
JAVA ?= java
CLANG ?= clang-22

WARNINGS := -Wall -Wextra
LIBRARY := $(BUILD)/hprof_writer.o
LIBRARY_STANDARD := -std=c99
C_STANDARD := -std=c23
CXX_STANDARD := -std=c++23
VERSION := $(shell sed -n 's/^.define HPROF_VERSION "\(.*\)"/\1/p' hprof_writer.h)
APT := $(if $(filter 0,$(shell id -u)),,sudo) env DEBIAN_FRONTEND=noninteractive apt-get

# Expands to the compiler $(1), or stops make if that is older than GCC 16 or clang 22.
require_current = $(if $(shell $(1) -dM -E -xc /dev/null | \
    awk '$$2 == "__GNUC__" && $$3 >= 16 || $$2 == "__clang_major__" && $$3 >= 22'),$(1), \
    $(error $@ needs GCC 16 or clang 22, and "$(1)" is neither; set CC and CXX))

# Any C99 compiler builds the library. Tests, benchmarks and examples need a current one.
COMPILE_LIBRARY = $(CC) $(LIBRARY_STANDARD) $(WARNINGS) $(CPPFLAGS) $(CFLAGS)
COMPILE = $(call require_current,$(CC)) $(C_STANDARD) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -I.
COMPILE_CXX = $(call require_current,$(CXX)) $(CXX_STANDARD) $(WARNINGS) $(CPPFLAGS) $(CXXFLAGS) -I.

.DELETE_ON_ERROR:
.PHONY: all demo setup install clean help

all: $(BUILD)/libhprof_writer.a ## Build the static library

$(LIBRARY): hprof_writer.c hprof_writer.h
	@mkdir -p $(@D)
	$(COMPILE_LIBRARY) -fPIC -c $< -o $@

$(BUILD)/libhprof_writer.a: $(LIBRARY)
	$(AR) rcs $@ $<

# An example that needs a library sets LDLIBS for its own target.
$(BUILD)/examples/%: examples/%.c $(LIBRARY)
	@mkdir -p $(@D)
	$(COMPILE) $< $(LIBRARY) $(LDFLAGS) $(LDLIBS) -o $@

demo: $(BUILD)/examples/quickstart ## Write heap.hprof from a small VM with a leak (needs GCC 16 or clang 22)
	@rm -rf heap.hprof heap.hprof.hwcache
	@$< heap.hprof

setup: ## Install cmocka (Debian)
	$(APT) update -qq
	$(APT) install -y -qq libcmocka-dev

install: all ## Install the header, the library and hprof_writer.pc (PREFIX, DESTDIR)
	install -d "$(DESTDIR)$(PREFIX)/include" "$(DESTDIR)$(PREFIX)/lib/pkgconfig"
	install -m 644 hprof_writer.h "$(DESTDIR)$(PREFIX)/include"
	install -m 644 $(BUILD)/libhprof_writer.a "$(DESTDIR)$(PREFIX)/lib"
	printf '%s\n' 'prefix=$(PREFIX)' '' 'Name: hprof_writer' \
	    'Description: Writes HPROF heap dumps from any runtime' 'Version: $(VERSION)' \
	    'Cflags: -I"$${prefix}/include"' 'Libs: -L"$${prefix}/lib" -lhprof_writer' \
	    > $(BUILD)/hprof_writer.pc
	install -m 644 $(BUILD)/hprof_writer.pc "$(DESTDIR)$(PREFIX)/lib/pkgconfig"

clean: ## Remove what was built
	rm -rf $(BUILD) heap.hprof heap.hprof.hwcache

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1\t\2/p' $(filter-out %.d,$(MAKEFILE_LIST)) | expand -t 28

# These two define variables that the others use in their prerequisites.
FIRST_RULES := tests/rules.mk tests/integration/readers/rules.mk
include $(FIRST_RULES)
include $(filter-out $(FIRST_RULES),$(sort $(wildcard tests/*/rules.mk)) $(sort $(wildcard tests/*/*/rules.mk)))
