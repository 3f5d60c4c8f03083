# A program pays only for the calls that it makes.

ONE_RECORD := $(BUILD)/size/one_record
MAX_LINKED_BYTES := 45000
SIZE_FLAGS := -Os -ffunction-sections -fdata-sections -Wl,--gc-sections

.PHONY: test-size

$(ONE_RECORD): tests/portability/size/one_record.c hprof_writer.c hprof_writer.h
	@mkdir -p $(@D)
	$(call require_current,$(CC)) $(LIBRARY_STANDARD) $(PEDANTIC) $(SIZE_FLAGS) -I. $(filter %.c,$^) -o $@

$(BUILD)/size/empty:
	@mkdir -p $(@D)
	echo 'int main(void) { return 0; }' | $(CC) $(SIZE_FLAGS) -xc - -o $@

test-size: $(ONE_RECORD) $(BUILD)/size/empty ## Check how much of the library a program with one record links
	rm -f $<.hprof && $< $<.hprof
	tests/portability/size/check_size.sh $^ $(MAX_LINKED_BYTES)
