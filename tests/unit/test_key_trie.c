/* The modules key_trie and quota: finding a node's shape, and bounding how many there are. */
#include "unit.h"

#include "support/pages.h"

/* ---- key_trie ------------------------------------------------------------------------------ */

typedef struct {
    unit_fixture unit;
    key_trie trie;
    key_node *row; /* The class name "Row". */
} trie_fixture;

static key_node *add_key(trie_fixture *f, key_node *parent, unsigned type, const char *name) {
    return key_trie_find_or_insert(&f->trie, &f->unit.alloc, parent, type, name, strlen(name), 4);
}

static key_node *find_key(trie_fixture *f, key_node *parent, unsigned type, const char *name) {
    return key_trie_find_key(&f->trie, parent, type, name, strlen(name));
}

static void init_trie(trie_fixture *f) {
    *f = (trie_fixture){};
    unit_init(&f->unit);
    f->row = add_key(f, nullptr, CLASS_NAME_KEY, "Row");
}

static void finish_trie(trie_fixture *f, hprof_status status) {
    table_free(&f->trie.children, &f->unit.alloc);
    unit_finish(&f->unit, status);
}

static void child_is_identified_by_parent_type_and_name([[maybe_unused]] void **state) {
    static const char *const names[] = {"", "a", "ab", "b", "a name of more than sixteen bytes"};
    enum { PARENT_COUNT = 30, CHILD_COUNT = 2 * COUNT_OF(names) };
    trie_fixture f;
    init_trie(&f);
    key_node *children[PARENT_COUNT][CHILD_COUNT], *parent = f.row;
    for (size_t p = 0; p < PARENT_COUNT; parent = children[p++][0]) {
        for (size_t i = 0; i < CHILD_COUNT; i++) {
            assert_null(find_key(&f, parent, HPROF_INT32 + i % 2, names[i / 2]));
            children[p][i] = add_key(&f, parent, HPROF_INT32 + i % 2, names[i / 2]);
            assert_int_equal(children[p][i]->key_count, p + 1);
        }
    }
    parent = f.row;
    for (size_t p = 0; p < PARENT_COUNT; parent = children[p++][0]) {
        for (size_t i = 0; i < CHILD_COUNT; i++) {
            assert_ptr_equal(find_key(&f, parent, HPROF_INT32 + i % 2, names[i / 2]),
                             children[p][i]);
            assert_ptr_equal(add_key(&f, parent, HPROF_INT32 + i % 2, names[i / 2]),
                             children[p][i]);
        }
    }
    finish_trie(&f, HPROF_OK);
}

static void inline_cache_holds_the_child_that_was_found_last([[maybe_unused]] void **state) {
    trie_fixture f;
    init_trie(&f);
    assert_null(key_trie_match_key(f.row, HPROF_REF, "next"));
    const key_node *next = add_key(&f, f.row, HPROF_REF, "next");
    const key_node *value = add_key(&f, f.row, HPROF_REF, "value");
    assert_ptr_equal(key_trie_match_key(f.row, HPROF_REF, "value"), value);
    find_key(&f, f.row, HPROF_REF, "next");
    assert_null(find_key(&f, f.row, HPROF_REF, "absent"));
    assert_ptr_equal(key_trie_match_key(f.row, HPROF_REF, "next"), next);
    assert_null(key_trie_match_key(f.row, HPROF_INT32, "next"));
    assert_null(key_trie_match_key(f.row, HPROF_REF, nullptr));
    finish_trie(&f, HPROF_OK);
}

static void
cached_name_is_compared_without_reading_past_the_callers([[maybe_unused]] void **state) {
    enum { MAX_LENGTH = 40 };
    const pages memory = pages_map(1);
    char *const end = (char *)memory.end - 1;
    memset(end - MAX_LENGTH, 'k', MAX_LENGTH);
    trie_fixture f;
    init_trie(&f);
    for (size_t cached_length = 0; cached_length <= MAX_LENGTH; cached_length++) {
        const key_node *cached = add_key(&f, f.row, HPROF_REF, end - cached_length);
        for (size_t length = 0; length <= MAX_LENGTH; length++)
            assert_ptr_equal(key_trie_match_key(f.row, HPROF_REF, end - length),
                             length == cached_length ? cached : nullptr);
    }
    finish_trie(&f, HPROF_OK);
    pages_unmap(memory);
}

static void class_cache_compares_the_content_of_a_reused_buffer([[maybe_unused]] void **state) {
    trie_fixture f;
    init_trie(&f);
    char name[] = "Row";
    assert_ptr_equal(key_trie_find_class(&f.trie, name, 3), f.row);
    assert_ptr_equal(key_trie_match_class(&f.trie, name), f.row);
    name[2] = 'd';
    assert_null(key_trie_match_class(&f.trie, name));
    assert_null(key_trie_find_class(&f.trie, name, 3));
    finish_trie(&f, HPROF_OK);
}

static void signature_has_the_path_and_then_the_appended_keys([[maybe_unused]] void **state) {
    const signature_key expected[] = {{(hprof_type)CLASS_NAME_KEY, "Row", 3},
                                      {HPROF_REF, "next", 4},
                                      {HPROF_INT32, "", 0},
                                      {HPROF_BOOL, "flag", 4}};
    trie_fixture f;
    init_trie(&f);
    buffer signature = {};
    buffer_append(&signature, &f.unit.alloc, "stale", 5);
    key_trie_copy_path(&signature, &f.unit.alloc,
                       add_key(&f, add_key(&f, f.row, HPROF_REF, "next"), HPROF_INT32, ""));
    key_trie_append_key(&signature, &f.unit.alloc, HPROF_BOOL, "flags", 4);
    const uint8_t *cursor = signature.start;
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        const signature_key key = key_trie_read_key(&cursor);
        assert_int_equal(key.type, expected[i].type);
        assert_string_equal(key.name, expected[i].name);
        assert_int_equal(key.length, expected[i].length);
    }
    assert_ptr_equal(cursor, signature.next);
    buffer_free(&signature, &f.unit.alloc);
    finish_trie(&f, HPROF_OK);
}

/* The quota relies on the estimate. It must hold at the peak, when the table has just grown. */
static void estimate_covers_the_memory_of_the_trie([[maybe_unused]] void **state) {
    enum { POOL_BLOCK_SIZE = 4096 };
    trie_fixture f;
    init_trie(&f);
    for (size_t i = 0; i < 20000; i++) {
        char name[32];
        snprintf(name, sizeof name, "key %zu", i);
        add_key(&f, f.row, HPROF_REF, name);
        const size_t estimate = f.trie.estimated_bytes;
        assert_in_range(f.unit.source.used_bytes, 0,
                        estimate + estimate / 50 + 2 * POOL_BLOCK_SIZE);
    }
    finish_trie(&f, HPROF_OK);
}

static void trie_without_memory_keeps_its_only_child([[maybe_unused]] void **state) {
    trie_fixture f;
    init_trie(&f);
    const key_node *first = add_key(&f, f.row, HPROF_REF, "first");
    unit_fail_next_allocation(&f.unit);
    assert_null(add_key(&f, f.row, HPROF_REF, "second"));
    assert_ptr_equal(find_key(&f, f.row, HPROF_REF, "first"), first);
    finish_trie(&f, HPROF_NO_MEMORY);
}

/* ---- quota --------------------------------------------------------------------------------- */

static constexpr size_t COST = 1000;

/* Charges the account while it gets this share, and returns the total. */
static size_t use_up_share(memory_quota *quota, quota_account *account, quota_share share) {
    const size_t before = account->used_bytes;
    while (quota_find_share(quota, account, COST) == share)
        quota_charge(quota, share, account, COST);
    return account->used_bytes - before;
}

/* Returns all that can be charged, by one large account and then by small ones. */
static size_t use_up_quota(hprof_options options) {
    memory_quota quota = {};
    quota_init(&quota, &options);
    quota_account large = {};
    size_t total = use_up_share(&quota, &large, GENERAL_SHARE);
    while (quota_find_share(&quota, nullptr, COST) == SMALL_ACCOUNT_SHARE)
        total += use_up_share(&quota, &(quota_account){}, SMALL_ACCOUNT_SHARE);
    total += use_up_share(&quota, &large, RECURRING_SHARE);
    assert_int_equal(quota_find_share(&quota, nullptr, COST), NO_SHARE);
    return total;
}

static void shares_add_up_to_most_of_the_quota_and_no_more([[maybe_unused]] void **state) {
    static char arena[1];
    assert_in_range(use_up_quota((hprof_options){}), 28 << 20, 32 << 20);
    assert_in_range(use_up_quota((hprof_options){.max_shape_bytes = 1'000'000}), 850'000,
                    1'000'000);
    assert_int_equal(use_up_quota((hprof_options){.max_shape_bytes = 1}), 0);
    assert_in_range(use_up_quota((hprof_options){.arena = arena, .arena_size = 1'000'000}), 400'000,
                    550'000);
}

static void account_that_has_used_much_leaves_a_share_to_small_ones([[maybe_unused]] void **state) {
    memory_quota quota = {};
    quota_init(&quota, &(hprof_options){});
    quota_account large = {}, small = {};
    use_up_share(&quota, &large, GENERAL_SHARE);
    assert_int_equal(quota_find_share(&quota, &large, COST), RECURRING_SHARE);
    assert_in_range(use_up_share(&quota, &small, SMALL_ACCOUNT_SHARE), 60'000, 70'000);
    assert_int_equal(quota_find_share(&quota, nullptr, COST), SMALL_ACCOUNT_SHARE);
}

static void
admission_filter_remembers_recent_requests_and_forgets_old_ones([[maybe_unused]] void **state) {
    unit_fixture u;
    unit_init(&u);
    memory_quota quota = {};
    quota_init(&quota, &(hprof_options){.max_shape_bytes = 1 << 20});
    size_t recent_count = 0, old_count = 0;
    for (uint64_t hash = 1; hash <= 100'000; hash++)
        assert_false(quota_record_request(&quota, &u.alloc, hash));
    for (uint64_t hash = 100'000 - 99; hash <= 100'000; hash++)
        recent_count += quota_record_request(&quota, &u.alloc, hash);
    for (uint64_t hash = 1; hash <= 100; hash++)
        old_count += quota_record_request(&quota, &u.alloc, hash);
    assert_in_range(recent_count, 95, 100);
    assert_int_equal(old_count, 0);
    assert_in_range(u.source.peak_bytes, 1, (1 << 20) / 32);
    unit_finish(&u, HPROF_OK);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(child_is_identified_by_parent_type_and_name),
        cmocka_unit_test(inline_cache_holds_the_child_that_was_found_last),
        cmocka_unit_test(cached_name_is_compared_without_reading_past_the_callers),
        cmocka_unit_test(class_cache_compares_the_content_of_a_reused_buffer),
        cmocka_unit_test(signature_has_the_path_and_then_the_appended_keys),
        cmocka_unit_test(estimate_covers_the_memory_of_the_trie),
        cmocka_unit_test(trie_without_memory_keeps_its_only_child),
        cmocka_unit_test(shares_add_up_to_most_of_the_quota_and_no_more),
        cmocka_unit_test(account_that_has_used_much_leaves_a_share_to_small_ones),
        cmocka_unit_test(admission_filter_remembers_recent_requests_and_forgets_old_ones),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
