# The tests again, with the library's optional macros and on an emulated processor.

PAGE_BOUNDARY_TEST := $(BUILD)/tests/api/arrays/test_page_boundaries

.PHONY: test-no-simd test-no-os test-emulated-cpu

test-no-simd: ## Run the tests with HPROF_NO_SIMD
	$(MAKE) test BUILD=$(BUILD)/no-simd CPPFLAGS=-DHPROF_NO_SIMD CFLAGS=-O1

test-no-os: ## Run the tests that apply with HPROF_NO_OS
	$(MAKE) test BUILD=$(BUILD)/no-os CPPFLAGS=-DHPROF_NO_OS CFLAGS=-O1

# A masked vector load may fault on the elements that it masks out. On this processor it does.
test-emulated-cpu: $(PAGE_BOUNDARY_TEST) ## Write arrays that end at an unmapped page under QEMU (needs qemu-user)
	qemu-x86_64 -cpu max $<
