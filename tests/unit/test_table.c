/* The modules table and interner: hash tables with integers and with byte strings as keys. */
#include "unit.h"

static void insert(unit_fixture *u, hash_table *table, uint64_t key, uint64_t value) {
    uint64_t *slot = table_find_or_insert(table, &u->alloc, key);
    assert_non_null(slot);
    assert_int_equal(*slot, 0);
    *slot = value;
}

/* ---- table --------------------------------------------------------------------------------- */

static double get_mean_probe_length(const hash_table *table) {
    size_t total = 0;
    for (const table_slot *slot = table->slots; slot < table->slots + table->capacity; slot++)
        if (slot->key)
            total += 1 + ((size_t)(slot - table_get_home_slot(table, slot->key)) &
                          (table->capacity - 1));
    return (double)total / (double)table->count;
}

/* Addresses come in regular steps, which must not form long runs of slots. */
static void table_finds_keys_in_any_regular_step_with_few_probes([[maybe_unused]] void **state) {
    enum { COUNT = 5000 };
    for (unsigned shift = 0; shift <= 48; shift++) {
        unit_fixture u;
        unit_init(&u);
        hash_table table = {};
        assert_int_equal(table_find(&table, 1), 0);
        for (uint64_t i = 1; i <= COUNT; i++)
            insert(&u, &table, i << shift, i);
        for (uint64_t i = 1; i <= 2 * COUNT; i++)
            assert_int_equal(table_find(&table, i << shift), i <= COUNT ? i : 0);
        assert_int_equal(*table_find_or_insert(&table, &u.alloc, 7ULL << shift), 7);
        assert_int_equal(table.count, COUNT);
        assert_true(get_mean_probe_length(&table) < 5);
        table_free(&table, &u.alloc);
        unit_finish(&u, HPROF_OK);
    }
}

static void table_that_cannot_grow_keeps_its_keys([[maybe_unused]] void **state) {
    unit_fixture u;
    unit_init(&u);
    hash_table table = {};
    insert(&u, &table, UINT64_MAX, 1);
    unit_fail_next_allocation(&u);
    uint64_t key = 1;
    while (table_set_pointer(&table, &u.alloc, key, &u))
        key++;
    assert_int_equal(table.count, key);
    assert_null(table_find_pointer(&table, key));
    while (--key)
        assert_ptr_equal(table_find_pointer(&table, key), &u);
    table_free(&table, &u.alloc);
    unit_finish(&u, HPROF_NO_MEMORY);
}

static void keys_from_hashes_are_never_0([[maybe_unused]] void **state) {
    assert_int_not_equal(table_get_first_key(0), 0);
    assert_int_not_equal(table_get_next_key(0), 0);
}

/* ---- interner ------------------------------------------------------------------------------ */

/* All are prefixes of one block of NULs, so they differ only in their size. */
static void interner_has_one_terminated_copy_of_each_string([[maybe_unused]] void **state) {
    enum { COUNT = 100 };
    const char zeros[COUNT] = {};
    interned_string *strings[COUNT];
    unit_fixture u;
    unit_init(&u);
    hash_table table = {};
    for (size_t size = 0; size < COUNT; size++) {
        assert_null(interner_find(&table, zeros, size));
        strings[size] = interner_find_or_insert(&table, &u.alloc, zeros, size);
        assert_int_equal(strings[size]->size, size);
    }
    for (size_t size = 0; size < COUNT; size++) {
        assert_ptr_equal(interner_find(&table, zeros, size), strings[size]);
        assert_ptr_equal(interner_find_or_insert(&table, &u.alloc, zeros, size), strings[size]);
    }
    char reused[] = "names";
    const interned_string *name = interner_find_or_insert(&table, &u.alloc, reused, 4);
    reused[0] = 'g';
    assert_string_equal(interner_get_text(name), "name");
    table_free(&table, &u.alloc);
    unit_finish(&u, HPROF_OK);
}

/* A string's last 8 bytes are XORed into its hash, so they can be chosen to give any hash. */
static void interner_keeps_strings_with_equal_hashes_apart([[maybe_unused]] void **state) {
    enum { COUNT = 20 };
    const uint64_t hashes[] = {0, 1, 0x1234};
    uint64_t contents[COUNT_OF(hashes) * COUNT][2] = {};
    unit_fixture u;
    unit_init(&u);
    hash_table table = {};
    for (size_t i = 0; i < COUNT_OF(contents); i++) {
        contents[i][0] = i;
        contents[i][1] = bytes_hash(contents[i], 16) ^ hashes[i / COUNT];
        assert_int_equal(bytes_hash(contents[i], 16), hashes[i / COUNT]);
        interner_set_id(interner_find_or_insert(&table, &u.alloc, contents[i], 16), i);
    }
    for (size_t i = 0; i < COUNT_OF(contents); i++)
        assert_int_equal(interner_find(&table, contents[i], 16)->id, i);
    table_free(&table, &u.alloc);
    unit_finish(&u, HPROF_OK);
}

/* The first allocation is the string's, and the second the table's. */
static void interner_without_memory_adds_nothing([[maybe_unused]] void **state) {
    for (size_t fail_at = 1; fail_at <= 2; fail_at++) {
        unit_fixture u;
        unit_init(&u);
        u.memory.fail_at = fail_at;
        hash_table table = {};
        assert_null(interner_find_or_insert(&table, &u.alloc, "name", 4));
        assert_null(interner_find(&table, "name", 4));
        unit_finish(&u, HPROF_NO_MEMORY);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(table_finds_keys_in_any_regular_step_with_few_probes),
        cmocka_unit_test(table_that_cannot_grow_keeps_its_keys),
        cmocka_unit_test(keys_from_hashes_are_never_0),
        cmocka_unit_test(interner_has_one_terminated_copy_of_each_string),
        cmocka_unit_test(interner_keeps_strings_with_equal_hashes_apart),
        cmocka_unit_test(interner_without_memory_adds_nothing),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
