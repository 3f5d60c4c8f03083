$(BUILD)/tests/api/opening/test_arena: TEST_LDFLAGS = -Wl,--wrap=malloc,--wrap=realloc

$(addprefix $(BUILD)/tests/api/,opening/test_descriptor opening/test_path opening/test_path_failures \
    opening/test_path_publishing passes/test_late_classes): TEST_LDFLAGS = $(FAKE_OS_LDFLAGS)
