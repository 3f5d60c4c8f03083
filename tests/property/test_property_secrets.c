/* blank_arrays: secrets that are passed through every call do not reach the dump. Each round makes
 * the same random calls three times: twice with the option and different secrets, which must give
 * the same bytes, and once without it. See support/model/rounds.h for the seeds. */
#include "support/model/rounds.h"
#include "support/node_calls.h"

static constexpr hprof_id TARGET = 0x100;
static constexpr hprof_id BASE_CLASS = 0x108;
static constexpr hprof_id ACCOUNT_CLASS = 0x110;
static constexpr size_t MAX_CALLS = 40;
static constexpr size_t TOKEN_LENGTH = 16;

/* The source of the secrets for one object. */
typedef struct {
    hprof_writer *w;
    rng *calls;  /* Decides all but the secrets, and so is the same in the three dumps. */
    rng secrets; /* Decides only the secrets. */
    hprof_id id;

    /* One of the secrets, as a dump without the option holds it. */
    uint8_t sample[TOKEN_LENGTH];
    size_t sample_size;
} planter;

typedef void plant_function(planter *p);

/* ---- Secrets ------------------------------------------------------------------------------- */

static hprof_value draw_secret(planter *p, hprof_type type) {
    const hprof_value value = {random_bits(&p->secrets) >> (64 - 8 * size_of_type(type)), type};
    if (size_of_type(type) == 8) {
        p->sample_size = 8;
        for (size_t i = 0; i < 8; i++)
            p->sample[i] = (uint8_t)(value.bits >> (56 - 8 * i));
    }
    return value;
}

/* The token is not terminated. */
static const char *draw_token(planter *p) {
    p->sample_size = TOKEN_LENGTH;
    for (size_t i = 0; i < TOKEN_LENGTH; i++)
        p->sample[i] = (uint8_t)('a' + random_below(&p->secrets, 26));
    return (const char *)p->sample;
}

/* A number of each type, then a boolean and a reference. vm.Base has the last three. */
static constexpr size_t VALUE_COUNT = 9;
static constexpr size_t OWN_FIELD_COUNT = 6;

static void draw_values(planter *p, hprof_named_value values[VALUE_COUNT]) {
    static const char *const names[] = {"char", "float", "double", "byte", "short", "int", "long"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        values[i] = (hprof_named_value){names[i], draw_secret(p, (hprof_type)(HPROF_CHAR16 + i))};
    values[7] = (hprof_named_value){"flag", hprof_bool(true)};
    values[8] = (hprof_named_value){"link", hprof_ref(TARGET)};
}

/* The struct has 8 bytes for each field. The subclass is declared first. */
static void declare_account(planter *p) {
    hprof_named_value values[VALUE_COUNT];
    hprof_field fields[VALUE_COUNT];
    draw_values(p, values);
    for (size_t i = 0; i < VALUE_COUNT; i++) {
        const hprof_type type = values[i].value.type;
        fields[i] = (hprof_field){values[i].name, type, 8 * i, size_of_type(type)};
    }
    DECLARE(p->w, .name = "vm.Account", .id = ACCOUNT_CLASS, .super = BASE_CLASS, .fields = fields,
            .field_count = OWN_FIELD_COUNT);
    DECLARE(p->w, .name = "vm.Base", .id = BASE_CLASS, .fields = fields + OWN_FIELD_COUNT,
            .field_count = VALUE_COUNT - OWN_FIELD_COUNT);
}

/* Returns random elements, for you to free. The first 16 bytes of them are the sample. */
static void *draw_elements(planter *p, hprof_type *type, size_t *count) {
    *type = all_types[random_below(p->calls, PRIMITIVE_TYPE_COUNT)];
    *count = 16 + random_below(p->calls, random_one_in(p->calls, 100) ? 200'000 : 100);
    const size_t size = size_of_type(*type);
    uint8_t *elements = allocate_array(*count, size);
    for (size_t i = 0; i < *count; i++) {
        const uint64_t bits =
            random_bits(&p->secrets) >> (*type == HPROF_BOOL ? 63 : 64 - 8 * size);
        place_bits(elements + i * size, bits, size);
        for (size_t byte = 0; i < TOKEN_LENGTH / size && byte < size; byte++)
            p->sample[i * size + byte] = (uint8_t)(bits >> 8 * (size - 1 - byte));
    }
    p->sample_size = *type == HPROF_BOOL ? 0 : TOKEN_LENGTH; /* Booleans could match by chance. */
    return elements;
}

/* ---- Instances and classes ----------------------------------------------------------------- */

static void plant_in_struct(planter *p) {
    hprof_named_value values[VALUE_COUNT];
    uint8_t object[8 * VALUE_COUNT];
    random_fill(&p->secrets, object, sizeof object);
    draw_values(p, values);
    for (size_t i = 0; i < VALUE_COUNT; i++)
        place_bits(object + 8 * i, values[i].value.bits, size_of_type(values[i].value.type));
    hprof_instance(p->w, p->id, ACCOUNT_CLASS, object);
}

static void plant_by_name(planter *p) {
    hprof_named_value values[VALUE_COUNT];
    draw_values(p, values);
    hprof_object(p->w, p->id, "vm.Account", values, VALUE_COUNT);
}

static void plant_by_name_in_new_class(planter *p) {
    hprof_named_value values[VALUE_COUNT];
    draw_values(p, values);
    hprof_object(p->w, p->id, "vm.Undeclared", values, VALUE_COUNT);
}

static void plant_incrementally(planter *p) {
    hprof_named_value values[VALUE_COUNT];
    draw_values(p, values);
    hprof_begin_instance(p->w, p->id, ACCOUNT_CLASS);
    for (size_t i = 0; i < VALUE_COUNT; i++)
        hprof_add(p->w, values[i].value);
    hprof_end(p->w);
}

static void put_value(hprof_writer *w, hprof_value value) {
    switch (value.type == HPROF_REF ? 0 : size_of_type(value.type)) {
    case 0: hprof_put_id(w, value.bits); break;
    case 1: hprof_put_u1(w, (uint8_t)value.bits); break;
    case 2: hprof_put_u2(w, (uint16_t)value.bits); break;
    case 4: hprof_put_u4(w, (uint32_t)value.bits); break;
    default: hprof_put_u8(w, value.bits);
    }
}

static void begin_raw_object(const planter *p, uint8_t tag) {
    const hprof_serial no_trace = hprof_trace(p->w, 0, nullptr, 0);
    hprof_begin_subrecord(p->w, tag);
    hprof_put_id(p->w, p->id);
    hprof_put_u4(p->w, no_trace);
}

static void plant_in_raw_instance(planter *p) {
    hprof_named_value values[VALUE_COUNT];
    draw_values(p, values);
    begin_raw_object(p, HPROF_TAG_INSTANCE_DUMP);
    hprof_put_id(p->w, ACCOUNT_CLASS);
    const size_t size_offset = hprof_offset(p->w);
    hprof_put_u4(p->w, 0);
    for (size_t i = 0; i < VALUE_COUNT; i++)
        put_value(p->w, values[i].value);
    hprof_patch_u4(p->w, size_offset, (uint32_t)(hprof_offset(p->w) - size_offset - 4));
    hprof_end(p->w);
}

static void plant_in_statics(planter *p) {
    hprof_named_value values[VALUE_COUNT];
    draw_values(p, values);
    DECLARE(p->w, .name = "vm.Settings", .id = p->id, .statics = values,
            .static_count = VALUE_COUNT);
}

/* The values are both the constant pool and the statics. */
static void plant_in_raw_class(planter *p) {
    hprof_writer *w = p->w;
    hprof_named_value values[VALUE_COUNT];
    hprof_id names[VALUE_COUNT];
    draw_values(p, values);
    for (size_t i = 0; i < VALUE_COUNT; i++)
        names[i] = hprof_name(w, values[i].name);
    const hprof_id class_name = hprof_name(w, "RawSettings");
    const hprof_serial no_trace = hprof_trace(w, 0, nullptr, 0);
    hprof_begin_record(w, HPROF_TAG_LOAD_CLASS, 0);
    hprof_put_u4(w, (uint32_t)p->id);
    hprof_put_id(w, p->id);
    hprof_put_u4(w, no_trace);
    hprof_put_id(w, class_name);
    hprof_end(w);

    begin_raw_object(p, HPROF_TAG_CLASS_DUMP);
    hprof_put_id_list(w, (const hprof_id[6]){BASE_CLASS}, 6);
    hprof_put_u4(w, 48);
    for (int are_statics = 0; are_statics <= 1; are_statics++) {
        hprof_put_u2(w, VALUE_COUNT);
        for (size_t i = 0; i < VALUE_COUNT; i++) {
            put_value(w, are_statics ? hprof_ref(names[i]) : hprof_char16((uint16_t)i));
            hprof_put_u1(w, (uint8_t)values[i].value.type);
            put_value(w, values[i].value);
        }
    }
    hprof_put_u2(w, 0);
    hprof_end(w);
    hprof_root_as(w, p->id, HPROF_ROOT_STICKY_CLASS, 0, -1);
}

/* A String's hash is derived from its text. */
static void plant_in_own_string(planter *p) {
    hprof_object(p->w, p->id, "java.lang.String",
                 HPROF_VALUES({"hash", draw_secret(p, HPROF_INT64)}));
}

/* ---- Arrays and text ----------------------------------------------------------------------- */

static void plant_in_array(planter *p) {
    hprof_type type;
    size_t count;
    void *elements = draw_elements(p, &type, &count);
    hprof_array(p->w, p->id, type, elements, count);
    free(elements);
}

static void plant_in_incremental_array(planter *p) {
    hprof_type type;
    size_t count;
    void *elements = draw_elements(p, &type, &count);
    hprof_begin_array(p->w, p->id, type, count + 1);
    hprof_add_elements(p->w, elements, count);
    hprof_add(p->w, type == HPROF_BOOL ? hprof_bool(random_one_in(&p->secrets, 2))
                                       : draw_secret(p, type));
    hprof_end(p->w);
    free(elements);
}

static void plant_in_raw_array(planter *p) {
    hprof_type type;
    size_t count;
    void *elements = draw_elements(p, &type, &count);
    begin_raw_object(p, HPROF_TAG_PRIMITIVE_ARRAY_DUMP);
    hprof_put_u4(p->w, (uint32_t)count);
    hprof_put_u1(p->w, (uint8_t)type);
    switch (size_of_type(type)) {
    case 1: hprof_put_u1_list(p->w, elements, count); break;
    case 2: hprof_put_u2_list(p->w, elements, count); break;
    case 4: hprof_put_u4_list(p->w, elements, count); break;
    default: hprof_put_u8_list(p->w, elements, count);
    }
    hprof_end(p->w);
    free(elements);
}

/* The own String class has a coder, so ASCII is written as it is. */
static void plant_in_string(planter *p) { hprof_string(p->w, p->id, draw_token(p), TOKEN_LENGTH); }

/* The text may be truncated, fit, or leave most of its size unused. It may end in an accent. */
static void plant_in_text(planter *p) {
    static const size_t unit_sizes[] = {1, 1, 2, 4};
    const hprof_encoding encoding = random_below(p->calls, COUNT_OF(unit_sizes));
    const size_t count = TOKEN_LENGTH + 1 + random_below(p->calls, 300);
    const size_t size = random_one_in(p->calls, 3) ? 0 : random_below(p->calls, 2000);
    const size_t unit_size = unit_sizes[encoding];
    const char *token = draw_token(p);
    uint8_t *units = allocate_array(count, unit_size);
    for (size_t i = 0; i < count; i++)
        place_bits(units + i * unit_size, (uint8_t)token[i % TOKEN_LENGTH], unit_size);
    if (random_one_in(p->calls, 2)) {
        place_bits(units + (count - 1) * unit_size, 0xE0 + random_below(&p->secrets, 8), unit_size);
        p->sample_size = 0; /* The token becomes a char[]. */
    }
    hprof_text(p->w, p->id, encoding, units, count, size);
    free(units);
}

/* ---- Nodes and threads --------------------------------------------------------------------- */

/* Sizes vary, so that some nodes are wrapped. */
static void begin_secret_node(planter *p) {
    hprof_named_value values[VALUE_COUNT];
    draw_values(p, values);
    hprof_begin_node(p->w, p->id, "table", 100 * random_below(p->calls, 6));
    for (size_t i = 0; i < VALUE_COUNT; i++)
        hprof_add_named(p->w, values[i].name, values[i].value);
}

static void plant_in_node(planter *p) {
    begin_secret_node(p);
    for (size_t count = random_below(p->calls, 12); count; count--) {
        hprof_add(p->w, (hprof_value){random_bits(&p->secrets), HPROF_INT64});
        hprof_add_entry(p->w, nullptr, 0, hprof_int8((int8_t)random_bits(&p->secrets)));
    }
    hprof_end(p->w);
}

/* Even the length of a key is secret. */
static void plant_in_keys(planter *p) {
    begin_secret_node(p);
    hprof_add_entry(p->w, draw_token(p), random_below(&p->secrets, TOKEN_LENGTH), hprof_ref(0));
    for (size_t count = 1 + random_below(p->calls, 4); count; count--)
        hprof_add_entry(p->w, draw_token(p), TOKEN_LENGTH, hprof_ref(TARGET));
    hprof_end(p->w);
}

/* A trace on a thread has the thread's name as a method. */
static void plant_in_thread(planter *p) {
    char name[64];
    const int prefix_length = (int)random_below(&p->secrets, 10);
    snprintf(name, sizeof name, "%.*s%.*s", prefix_length, "GET /?id=", (int)TOKEN_LENGTH,
             draw_token(p));
    const hprof_id object = random_one_in(p->calls, 2) ? p->id : 0;
    const hprof_serial thread = THREAD(p->w, .name = name, .object = object);
    hprof_trace(p->w, thread, &(hprof_frame){.method = "serve"}, 1);
    write_leaf(p->w, p->id);
}

/* ---- The rounds ---------------------------------------------------------------------------- */

static const struct {
    plant_function *plant;
    bool has_flag_and_link, needs_metadata;
} methods[] = {
    {plant_in_struct, true, false},
    {plant_by_name, true, false},
    {plant_by_name_in_new_class, true, true},
    {plant_incrementally, true, false},
    {plant_in_raw_instance, true, false},
    {plant_in_statics, true, true},
    {plant_in_raw_class, true, true},
    {plant_in_own_string, false, false},
    {plant_in_array, false, false},
    {plant_in_incremental_array, false, false},
    {plant_in_raw_array, false, false},
    {plant_in_string, false, false},
    {plant_in_text, false, false},
    {plant_in_node, true, true},
    {plant_in_keys, true, true},
    {plant_in_thread, false, true},
};

typedef struct {
    planter planters[MAX_CALLS];
    size_t method_indices[MAX_CALLS];
    dump *d;
} planted_dump;

/* The calls from `heap_start` on follow hprof_begin_heap, on a worker if there may be one. */
static void plant_secrets(planted_dump *result, hprof_writer *w, rng calls, uint64_t secret_seed,
                          bool may_have_worker) {
    const size_t heap_start = random_below(&calls, 2 * MAX_CALLS);
    hprof_writer *current = w;
    declare_account(&(planter){.w = w});
    DECLARE(
        w, .name = "java.lang.String",
        FIELDS(FIELD("value", HPROF_REF), FIELD("hash", HPROF_INT64), FIELD("coder", HPROF_INT8)));
    hprof_root(w, write_leaf(w, TARGET));
    for (size_t i = 0; i < MAX_CALLS; i++) {
        if (i == heap_start) {
            hprof_begin_heap(w);
            current = may_have_worker ? hprof_worker(w) : w;
        }
        size_t *index = &result->method_indices[i];
        do
            *index = random_below(&calls, COUNT_OF(methods));
        while (i >= heap_start && methods[*index].needs_metadata);
        result->planters[i] = (planter){
            .w = current, .calls = &calls, .secrets = {secret_seed + i}, .id = node_id(i)};
        methods[*index].plant(&result->planters[i]);
    }
    if (current != w)
        close_ok(current);
}

static void write_secrets(planted_dump *result, rng r, bool is_blank, uint64_t secret_seed) {
    const hprof_options layouts[] = {standard_8, standard_4, android_4};
    hprof_options options = RANDOM_ITEM(&r, layouts);
    options.blank_arrays = is_blank;
    options.check = random_one_in(&r, 4);
    options.follow = random_one_in(&r, 4);
    output_fixture o;
    hprof_writer *w = open_round_output(&o, random_below(&r, OUTPUT_KIND_COUNT), options);
    while (hprof_start_pass(w))
        plant_secrets(result, w, r, secret_seed, !options.check && !options.follow);
    output_fixture_collect(&o, close_ok(w));
    result->d = read_strictly(o.bytes, o.size, 0);
    result->d->owned = o.bytes;
}

static bool contains_sample(const dump *d, const planter *p) {
    return contains_bytes(d->bytes, d->size, p->sample, p->sample_size);
}

static uint64_t get_value(const dump *d, hprof_id id, const char *name) {
    return dump_find_class(d, id) ? static_of(d, id, name) : get_key(d, id, name);
}

static void compare_dumps(rng *r) {
    static planted_dump plain, blank, other;
    const uint64_t secret_seed = random_bits(r);
    write_secrets(&plain, *r, false, secret_seed);
    write_secrets(&blank, *r, true, secret_seed);
    write_secrets(&other, *r, true, ~secret_seed);
    assert_int_equal(blank.d->size, other.d->size);
    assert_true(memcmp(blank.d->bytes, other.d->bytes, blank.d->size) == 0);
    for (size_t i = 0; i < MAX_CALLS; i++) {
        const planter *p = &blank.planters[i];
        if (p->sample_size && plain.d->size < 256 * KIB) {
            assert_true(contains_sample(plain.d, p));
            assert_false(contains_sample(blank.d, p));
        }
        if (methods[blank.method_indices[i]].has_flag_and_link) {
            assert_int_equal(get_value(blank.d, p->id, "flag"), 1);
            assert_int_equal(get_value(blank.d, p->id, "link"), TARGET);
        }
        const uint64_t size = dump_retained_size(plain.d, p->id, IN_MAT);
        assert_in_range(dump_retained_size(blank.d, p->id, IN_MAT) + 4, size, size + 8);
    }
    dump_free(plain.d);
    dump_free(blank.d);
    dump_free(other.d);
}

static void secrets_vanish_while_booleans_references_and_sizes_stay([[maybe_unused]] void **state) {
    run_rounds(compare_dumps, 150);
}

/* Small tables whose keys are session tokens: far more shapes than the quota holds, unless the keys
 * are omitted. */
static void write_token_tables(rng *r) {
    constexpr size_t TABLE_COUNT = 3000;
    hprof_options options = standard_8;
    options.blank_arrays = true;
    options.max_shape_bytes = 256 * KIB;
    planter p = {.w = hprof_open_memory(&options), .secrets = {random_bits(r)}};
    write_leaf(p.w, TARGET);
    for (size_t i = 0; i < TABLE_COUNT; i++) {
        hprof_begin_node(p.w, node_id(i), "table", 200);
        for (size_t count = 1 + i % 5; count; count--)
            hprof_add_entry(p.w, draw_token(&p), TOKEN_LENGTH, hprof_ref(TARGET));
        hprof_end(p.w);
    }
    const hprof_result result = close_ok(p.w);
    assert_int_equal(result.degraded_node_count, 0);
    dump *d = read_strictly(result.data, result.size, 0);
    d->owned = result.data;
    const hprof_named_value edge = {"(key)", hprof_ref(TARGET)};
    for (size_t i = 0; i < TABLE_COUNT; i++)
        assert_node_keys(d, node_id(i), (hprof_named_value[]){edge, edge, edge, edge, edge},
                         1 + i % 5);
    assert_in_range(d->name_count, 1, 200);
    dump_free(d);
}

static void tables_of_tokens_keep_their_edges_and_add_no_names([[maybe_unused]] void **state) {
    run_rounds(write_token_tables, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        property(secrets_vanish_while_booleans_references_and_sizes_stay),
        property(tables_of_tokens_keep_their_edges_and_add_no_names),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
