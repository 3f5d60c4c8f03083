# No warning from any compiler, the same bytes from every platform, and a clean object file.

PORT := $(abspath $(BUILD))/portability
PORT_SOURCES := hprof_writer.c hprof_writer.h
PEDANTIC := -Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror -U_FORTIFY_SOURCE

include tests/portability/platforms.mk

PORT_CHECKS := port-warnings port-feature-macros port-variadic-macros port-modules port-bytes \
    port-link port-huge port-object port-newlib

.PHONY: test-portability $(PORT_CHECKS)

test-portability: $(PORT_CHECKS)
test-portability: ## Check other compilers and platforms (needs cross compilers, clang-cl, qemu-user, Wine, Node.js and ZIG)

# ---- Warnings ------------------------------------------------------------------------------------

# A case is PLATFORM/STANDARD/FLAG..., each flag without its hyphen. The objects below cover C99 at
# -O2. Only GCC's warnings depend on the optimizer. musl has no C++ headers.
WARNING_CASES := gcc/c23/O3 gcc/c++11/O3 gcc/c++23/O3 gcc/c++11/O2/DHPROF_NO_OS/DHPROF_NO_SIMD \
    $(foreach standard,c23 c++11 c++23,clang/$(standard)/O0) \
    $(foreach macro,NO_OS NO_SIMD,$(foreach platform,gcc clang aarch64 mingw, \
        $(platform)/c99/O0/DHPROF_$(macro))) \
    $(foreach platform,i686 aarch64 s390x mingw newlib, \
        $(addprefix $(platform)/,c2x/O0 c++11/O2 c++20/O0)) \
    musl/c2x/O0

CASE_WORDS = $(subst /, ,$*)
CASE_FLAGS = $(addprefix -,$(wordlist 3,$(words $(CASE_WORDS)),$(CASE_WORDS)))

$(PORT)/warnings/%.o: $(PORT_SOURCES)
	@mkdir -p $(@D)
	$(PORT_CC.$(word 1,$(CASE_WORDS))) -x $(if $(findstring ++,$*),c++,c) \
	    -std=$(word 2,$(CASE_WORDS)) $(PEDANTIC) $(CASE_FLAGS) \
	    $(if $(filter O2 O3,$(CASE_WORDS)),-D_FORTIFY_SOURCE=3) -c $< -o $@

port-warnings: $(WARNING_CASES:%=$(PORT)/warnings/%.o)

# On macOS and the BSDs, a host's feature macro hides every declaration that it does not ask for.
FEATURE_MACROS := _XOPEN_SOURCE=600 _XOPEN_SOURCE=700 _POSIX_C_SOURCE=200112L

$(PORT)/%/feature_macros.o: $(PORT_SOURCES)
	@mkdir -p $(@D)
	set -e; for macro in $(FEATURE_MACROS); do \
	    $(PORT_CC.$*) $(LIBRARY_STANDARD) $(PEDANTIC) -D$$macro -c $< -o $@; \
	done

port-feature-macros: $(patsubst %,$(PORT)/%/feature_macros.o,gcc musl $(LINKED_PLATFORMS))

port-variadic-macros:
	awk -f tests/portability/check_macros.awk hprof_writer.h hprof_writer.c

# `make lint` sees only the code that is compiled for this host.
port-modules:
	$(CHECK_MODULES) --target=x86_64-w64-mingw32
	$(CHECK_MODULES) --target=aarch64-linux-gnu

# ---- Programs. MinGW ends their names in .exe, so all platforms do. ------------------------------

CHECK_DUMPS := $(BUILD)/check_dumps
PORT_PROGRAMS := sample.exe fixtures.exe huge_dump.exe

.PRECIOUS: $(addprefix $(PORT)/%/,hprof_writer.o $(PORT_PROGRAMS))

$(CHECK_DUMPS): tests/portability/check_dumps.c $(READER)
	@mkdir -p $(@D)
	$(COMPILE) -Itests $^ $(LDFLAGS) -o $@

$(PORT)/%/hprof_writer.o: $(PORT_SOURCES)
	@mkdir -p $(@D)
	$(PORT_COMPILE_LIBRARY) -c $< -o $@

$(PORT)/%/sample.exe: tests/portability/sample.c $(BUILDER_SOURCES) $(SUPPORT_HEADERS) \
        $(PORT)/%/hprof_writer.o
	$(PORT_BUILD_PROGRAM)

$(PORT)/%/fixtures.exe: examples/fixtures.c $(PORT)/%/hprof_writer.o
	$(PORT_BUILD_PROGRAM)

$(PORT)/%/huge_dump.exe: tests/portability/huge_dump.c $(PORT)/%/hprof_writer.o
	$(PORT_BUILD_PROGRAM)

$(addprefix $(PORT)/no-avx2/,$(PORT_PROGRAMS)): $(PORT)/no-avx2/%: $(PORT)/gcc/%
	install -D $< $@

port-link: $(LINKED_PLATFORMS:%=$(PORT)/%/fixtures.exe)

# ---- The same bytes ------------------------------------------------------------------------------

# The checksums cover whole directories, so a leftover file shows too.
$(PORT)/%/sums: $(PORT)/%/sample.exe $(PORT)/%/fixtures.exe $(CHECK_DUMPS)
	rm -rf $(@D)/samples $(@D)/fixtures && mkdir $(@D)/samples $(@D)/fixtures
	cd $(@D)/samples && $(PORT_RUN.$*) ../sample.exe > stdout.hprof
	cd $(@D)/fixtures && $(PORT_RUN.$*) ../fixtures.exe
	$(CHECK_DUMPS) $(@D)/samples/*.hprof
	cd $(@D) && cksum samples/* fixtures/* > sums && ! grep -F .part sums && rm -r samples fixtures

# These two share a Wine prefix, which only one process at a time can create.
$(PORT)/clang-cl/sums: | $(PORT)/mingw/sums

port-bytes: $(PORT)/gcc/sums $(COMPARED_PLATFORMS:%=$(PORT)/%/sums)
	set -e; for platform in $(COMPARED_PLATFORMS); do diff -u $< $(PORT)/$$platform/sums; done
	@echo "The same $$(wc -l < $<) files from gcc and from: $(COMPARED_PLATFORMS)."

# Each platform in turn needs 2 GiB of disk for a few seconds.
port-huge: $(PORT)/gcc/huge_dump.exe $(PORT)/i686/huge_dump.exe
	set -e; trap 'rm -f $(PORT)/huge.hprof' EXIT; for program in $^; do \
	    $$program $(PORT)/huge.hprof; cksum < $(PORT)/huge.hprof > $$program.sums; \
	    rm $(PORT)/huge.hprof; \
	    bash -o pipefail -c "$$program | cksum" >> $$program.sums; \
	done; diff $(^:%=%.sums)

# ---- The object file -----------------------------------------------------------------------------

port-object:
	set -e; for compiler in $(PORT_CC.gcc) $(PORT_CC.clang); do \
	    for flags in -O0 '-O2 -fno-pie -no-pie' '-O2 -fPIC'; do \
	        tests/portability/check_object.sh $$compiler -Wno-unused-command-line-argument $$flags; \
	    done; \
	done

$(PORT)/newlib/small.o: $(PORT_SOURCES)
	@mkdir -p $(@D)
	$(PORT_CC.newlib) $(LIBRARY_STANDARD) $(PEDANTIC) -Os -c $< -o $@

# nosys supplies stubs for a board's system calls. Without --gc-sections, the whole library links.
port-newlib: $(PORT)/newlib/small.o $(PORT)/newlib/hprof_writer.o
	$(PORT_CC.newlib) $(LIBRARY_STANDARD) -Os -I. tests/portability/size/one_record.c $< \
	    --specs=nosys.specs -o $(PORT)/newlib/one_record.elf
	@echo 'Code size on a Cortex-M4, at -Os and at -O2:'
	@arm-none-eabi-size $^
