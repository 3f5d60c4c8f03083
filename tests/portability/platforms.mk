# How to build and run a program for each platform:
#
#   PORT_CC.NAME    compiles the library, as C99
#   PORT_C23.NAME   compiles and links the test programs, where PORT_CC is too old for C23
#   PORT_RUN.NAME   runs them, where this x86-64 host cannot

# These must write the same bytes as gcc.
COMPARED_PLATFORMS := clang no-avx2 not-gnu musl i686 aarch64 s390x mingw clang-cl zig-linux zig-wasi

# No emulator runs these, so their programs are only linked.
LINKED_PLATFORMS := zig-macos-x86_64 zig-macos-aarch64 zig-freebsd zig-netbsd

ZIG ?= zig
CLANG_CL ?= clang-cl-22
WINE_INCLUDE ?= /usr/include/wine/wine
WINE_LIBRARIES ?= /usr/lib/x86_64-linux-gnu/wine/x86_64-windows

ZIG_CC = ZIG_GLOBAL_CACHE_DIR=$(PORT)/zig-cache ZIG_LOCAL_CACHE_DIR=$(PORT)/zig-cache $(ZIG) cc

PORT_CC.gcc := gcc
PORT_CC.clang := $(CLANG)
PORT_CC.not-gnu := $(CLANG) -fgnuc-version=0
PORT_CC.musl := REALGCC=gcc musl-gcc
PORT_CC.i686 := i686-linux-gnu-gcc
PORT_CC.aarch64 := aarch64-linux-gnu-gcc
PORT_CC.s390x := s390x-linux-gnu-gcc
PORT_CC.mingw := x86_64-w64-mingw32-gcc
PORT_CC.newlib := arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb
PORT_CC.zig-linux = $(ZIG_CC) -target x86_64-linux-gnu
PORT_CC.zig-wasi = $(ZIG_CC) -target wasm32-wasi
PORT_CC.zig-macos-x86_64 = $(ZIG_CC) -target x86_64-macos
PORT_CC.zig-macos-aarch64 = $(ZIG_CC) -target aarch64-macos
PORT_CC.zig-freebsd = $(ZIG_CC) -target x86_64-freebsd
PORT_CC.zig-netbsd = $(ZIG_CC) -target x86_64-netbsd

# Debian's cross compilers are GCC 12.
PORT_C23.i686 := $(CLANG) --target=i686-linux-gnu -static
PORT_C23.aarch64 := $(CLANG) --target=aarch64-linux-gnu -static
PORT_C23.s390x := $(CLANG) --target=s390x-linux-gnu -static
PORT_C23.mingw := $(CLANG) --target=x86_64-w64-mingw32 -static

PORT_RUN.no-avx2 := qemu-x86_64 -cpu Nehalem
PORT_RUN.aarch64 := qemu-aarch64
PORT_RUN.s390x := qemu-s390x
PORT_RUN.mingw := $(CURDIR)/tests/portability/wine.sh $(PORT)/wine
PORT_RUN.clang-cl := $(PORT_RUN.mingw)
PORT_RUN.zig-wasi := node --no-warnings $(CURDIR)/tests/portability/wasi.mjs

# The two recipes, for rules whose stem is the platform. _FORTIFY_SOURCE needs GNU extensions, and
# an extra library with MinGW.
PORT_COMPILE_LIBRARY = $(PORT_CC.$*) $(LIBRARY_STANDARD) $(PEDANTIC) -O2 \
    $(if $(filter not-gnu mingw,$*),,-D_FORTIFY_SOURCE=2)
PORT_BUILD_PROGRAM = $(or $(PORT_C23.$*),$(PORT_CC.$*)) $(C_STANDARD) $(WARNINGS) -O1 -I. -Itests \
    $(filter %.c %.o,$^) -o $@

# clang-cl takes MSVC's options. Wine supplies the C runtime's headers and import libraries, but no
# stack cookie (hence /GS-) and no thread-local storage, which the single-threaded programs omit.
WINE_CL = $(CLANG_CL) --no-default-config --target=x86_64-pc-windows-msvc /nologo /Zl /GS- \
    /imsvc$(WINE_INCLUDE)/msvcrt /imsvc$(WINE_INCLUDE)/windows

$(PORT)/clang-cl/%: PORT_COMPILE_LIBRARY = $(WINE_CL) /W4 /WX /O2
$(PORT)/clang-cl/%: PORT_BUILD_PROGRAM = $(WINE_CL) /clang:$(C_STANDARD) /O1 -I. -Itests \
    -Dthread_local= -D_Thread_local= -fuse-ld=lld -o $@ $(filter %.c,$^) \
    /link /subsystem:console /entry:mainCRTStartup $(filter %.o,$^) \
    $(patsubst %,$(WINE_LIBRARIES)/lib%.a,ucrtbase winecrt0 kernel32 ntdll)
