/* The ids 0 and 2^63, and ids too wide for 4 bytes, wherever an id can stand. */
#include "support/id_uses.h"

constexpr hprof_id SIGN_BIT = (hprof_id)1 << 63;
constexpr hprof_id WIDE_ID = 0x100000000;

static void id_0_is_rejected_for_every_object(void **state) {
    for (size_t i = 0; i < ID_DEFINITION_COUNT; i++) {
        const id_definition *definition = &id_definitions[i];
        if (definition->kind == DEFINES_OBJECT || definition->kind == DEFINES_NODE)
            REJECTS(definition->write(w, 0), definition->call, 0, "id is 0", "HPROF_NEW");
    }
}

static void id_2_to_the_63_is_rejected_for_every_object_and_class(void **state) {
    for (size_t i = 0; i < ID_DEFINITION_COUNT; i++) {
        const id_definition *definition = &id_definitions[i];
        const bool is_raw = definition->kind == DEFINES_RAW_OBJECT;
        hprof_writer *w = open_with_objects(state, is_raw ? WITH_CHECK : UNCHECKED);
        definition->write(w, SIGN_BIT);
        assert_rejected_by(w, is_raw ? "hprof_end" : definition->call, SIGN_BIT, "MAT",
                           "0x8000000000000000");

        w = open_with_objects(state, UNCHECKED);
        definition->write(w, SIGN_BIT - 1);
        definition->write(w, SIGN_BIT + 0x10000);
        dump_free(close_and_read(w));
    }
}

/* The ids above 2^63 share its page of the id set, so writing it could take the fast path. */
static void id_2_to_the_63_is_rejected_among_followed_ids(void **state) {
    hprof_writer *w = open_with_objects(state, WITH_FOLLOW);
    for (hprof_id i = 10; i--;)
        hprof_root(w, SIGN_BIT + 16 * i);
    for (hprof_id id; (id = hprof_next(w)) != 0;)
        define_array(w, id);
    assert_rejected_with_id(w, SIGN_BIT, "refers to id 0x8000000000000000", "MAT");
}

static void assert_too_wide(hprof_writer *w, const char *call, hprof_id offending_id,
                            const char *referrer) {
    assert_rejected_by(w, call, offending_id, referrer, "0x100000000", "4 bytes", "id_size 8");
}

static void assert_reference_is_too_wide(hprof_writer *w, const id_reference *reference) {
    reference->write(w, WIDE_ID);
    const char *referrer = reference->referrer;
    if (reference->kind == FROM_ROOT || reference->kind == FROM_RAW_RECORD) {
        assert_too_wide(w, reference->call, WIDE_ID, "");
    } else if (reference->kind == FROM_CLASS) { /* Only a static is charged to the class. */
        assert_too_wide(w, reference->call, reference->is_root ? OWNER_ID : WIDE_ID, referrer);
    } else {
        const bool is_field = strchr(referrer, '.') && !strchr(referrer, '[');
        assert_too_wide(w, reference->call, OWNER_ID, is_field ? referrer : "0x5000");
    }
}

static void wide_id_is_rejected_in_any_position(void **state) {
    for (size_t i = 0; i < ID_DEFINITION_COUNT; i++) {
        hprof_writer *w = open_with_objects(state, UNCHECKED);
        id_definitions[i].write(w, WIDE_ID);
        assert_too_wide(w, id_definitions[i].call, WIDE_ID, "");
    }
    for (size_t i = 0; i < ID_REFERENCE_COUNT; i++)
        if (!id_references[i].is_32_bit)
            assert_reference_is_too_wide(open_with_objects(state, UNCHECKED), &id_references[i]);

    hprof_writer *w = open_memory(state);
    DECLARE(w, .name = "A", .super = WIDE_ID);
    assert_too_wide(w, "hprof_class", WIDE_ID, "super");

    w = open_memory(state);
    hprof_begin_record(w, HPROF_TAG_FRAME, 0);
    hprof_put_id_list(w, (const hprof_id[]){1, WIDE_ID}, 2);
    assert_too_wide(w, "hprof_put_id_list", WIDE_ID, "");

    w = hprof_open_memory(&(hprof_options){.id_size = 4, .first_id = WIDE_ID});
    assert_too_wide(w, "hprof_open_memory", WIDE_ID, "first_id");
}

/* Each call has been made once before, so that its shape and its copy plan are cached. */
static void wide_reference_is_rejected_by_the_vector_code_and_for_a_known_shape(void **state) {
    for (size_t i = 0; i < ID_REFERENCE_COUNT; i++) {
        const id_reference *reference = &id_references[i];
        if (reference->kind != FROM_OBJECT || reference->is_32_bit)
            continue;
        hprof_writer *w = open_with_objects(state, UNCHECKED);
        reference->write(w, 0x7008);
        assert_reference_is_too_wide(w, reference);
    }
    for (size_t count = 1; count <= 40; count++) {
        hprof_id elements[40] = {};
        elements[count * 7 / 8] = WIDE_ID;
        hprof_writer *w = open_with_objects(state, UNCHECKED);
        hprof_ref_array(w, OWNER_ID, 0, HPROF_REF, elements, count);
        assert_too_wide(w, "hprof_ref_array", OWNER_ID, "");
    }
}

static void widest_id_is_written_whole_in_any_position(void **state) {
    for (size_t i = 0; i < ID_REFERENCE_COUNT; i++) {
        const bool is_32_bit = options_for(state).id_size == 4 || id_references[i].is_32_bit;
        const hprof_id widest = is_32_bit ? UINT32_MAX : HPROF_NEW - 1;
        hprof_writer *w = open_with_objects(state, WITH_CHECK);
        id_references[i].write(w, widest);
        id_definitions[i % ID_DEFINITION_COUNT].write(w, widest);
        dump *d = close_and_read(w);
        assert_true(dump_has_id(d, widest));
        dump_free(d);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        in_each_layout(id_0_is_rejected_for_every_object),
        cmocka_unit_test(id_2_to_the_63_is_rejected_for_every_object_and_class),
        cmocka_unit_test(id_2_to_the_63_is_rejected_among_followed_ids),
        in_layout(wide_id_is_rejected_in_any_position, standard_4),
        in_layout(wide_id_is_rejected_in_any_position, android_4),
        in_layout(wide_reference_is_rejected_by_the_vector_code_and_for_a_known_shape, standard_4),
        in_layout(wide_reference_is_rejected_by_the_vector_code_and_for_a_known_shape, android_4),
        in_each_layout(widest_id_is_written_whole_in_any_position),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
