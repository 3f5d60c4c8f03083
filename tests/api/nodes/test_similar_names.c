/* A node whose key or class name differs from the previous node's in one byte, or only in length,
 * does not get that node's shape. */
#include "support/node_calls.h"

constexpr size_t MAX_LENGTH = 300;
constexpr size_t TRUNCATED_LENGTH = 255;

/* The base name is repeated, so that the writer predicts its shape for the variant that follows. */
constexpr size_t NODES_PER_VARIANT = 3;

typedef enum { AS_CLASS_NAME, AS_KEY, AS_ENTRY_KEY } name_use;

/* Stores the name of node `index`. The base name has `length` bytes. Variant v < length differs
 * from it in byte v, and the last two variants are one byte longer and one byte shorter. */
static void format_name(char *name, size_t length, size_t index) {
    const size_t variant = index / NODES_PER_VARIANT;
    memset(name, 'a', length + 1);
    if (index % NODES_PER_VARIANT == NODES_PER_VARIANT - 1) {
        if (variant < length)
            name[variant] = 'b';
        else
            length = variant == length ? length + 1 : length - 1;
    }
    name[length] = '\0';
}

static void write_named_node(hprof_writer *w, hprof_id id, name_use use, const char *name) {
    hprof_begin_node(w, id, use == AS_CLASS_NAME ? name : "Row", 0);
    if (use == AS_ENTRY_KEY)
        hprof_add_entry(w, name, strlen(name), hprof_int8(1));
    else
        hprof_add_named(w, use == AS_KEY ? name : "key", hprof_int8(1));
    hprof_end(w);
}

static void verify_each_length(void **state, name_use use) {
    char name[MAX_LENGTH + 2];
    for (size_t length = 0; length <= MAX_LENGTH; length++) {
        const size_t variant_count = length ? length + 2 : 1;
        const size_t node_count = NODES_PER_VARIANT * variant_count;
        hprof_writer *w = open_memory(state);
        for (size_t i = 0; i < node_count; i++) {
            format_name(name, length, i);
            write_named_node(w, node_id(i), use, name);
        }
        dump *d = close_and_read(w);
        for (size_t i = 0; i < node_count; i++) {
            format_name(name, length, i);
            name[TRUNCATED_LENGTH] = '\0';
            if (use == AS_CLASS_NAME)
                assert_string_equal(view_node(d, node_id(i)).class_name,
                                    name[0] ? name : "(unnamed)");
            else
                assert_node_keys(d, node_id(i), HPROF_VALUES({name, hprof_int8(1)}));
        }
        dump_free(d);
    }
}

static void similar_class_names_get_their_own_classes(void **state) {
    verify_each_length(state, AS_CLASS_NAME);
}

static void similar_keys_get_their_own_fields(void **state) { verify_each_length(state, AS_KEY); }

static void similar_entry_keys_get_their_own_fields(void **state) {
    verify_each_length(state, AS_ENTRY_KEY);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(similar_class_names_get_their_own_classes),
        cmocka_unit_test(similar_keys_get_their_own_fields),
        cmocka_unit_test(similar_entry_keys_get_their_own_fields),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
