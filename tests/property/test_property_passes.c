/* Random heaps that are walked in the loop of hprof_start_pass, by walkers that may differ between
 * the passes. See support/model/rounds.h for the seeds. */
#include "support/model/rounds.h"
#include "support/node_calls.h"

/* ---- Models -------------------------------------------------------------------------------- */

/* Writes `first` in the first pass and `second` in any other, and compares the dump with the last
 * model that was written. */
static void write_passes(rng *r, model *first, model *second, output_kind kind) {
    output_fixture o;
    hprof_writer *w = open_round_output(&o, kind, first->plan.options);
    size_t pass_count = 0;
    while (hprof_start_pass(w))
        model_write(pass_count++ ? second : first, w, random_below(r, ANY_METHOD + 1));
    output_fixture_collect(&o, hprof_close(w));
    dump_free(read_model(pass_count == 2 ? second : first, &o));
    assert_int_equal(pass_count, output_is_stream(kind) && first->plan.spooled_count ? 2 : 1);
}

static void repeat_model(rng *r) {
    const model_plan plan = draw_plan(r);
    model *m = model_create(&plan, random_bits(r));
    if (random_one_in(r, 8))
        model_resize_first_array(m, random_below(r, 3 * MIB));
    write_passes(r, m, m, random_below(r, OUTPUT_KIND_COUNT));
    model_free(m);
}

static void equal_passes_give_the_model_with_no_degraded_node([[maybe_unused]] void **state) {
    run_rounds(repeat_model, 250);
}

static void repeat_model_in_arena(rng *r) {
    model_plan plan = draw_plan(r);
    plan.largest_array = 12 * KIB;
    model *m = model_create(&plan, random_bits(r));
    m->plan.options.arena_size = model_get_arena_size(m);
    m->plan.options.arena = allocate_array(m->plan.options.arena_size, 1);
    write_passes(r, m, m, OUTPUT_TO_CALLBACK);
    free(m->plan.options.arena);
    model_free(m);
}

static void promised_arena_holds_both_passes([[maybe_unused]] void **state) {
    run_rounds(repeat_model_in_arena, 100);
}

/* The second heap has other ids, objects, sizes, shapes, class names of nodes, statics and roots,
 * and calls hprof_begin_heap at another point or not at all. */
static void replace_model(rng *r) {
    model_plan plan = draw_plan(r);
    plan.spooled_count += !plan.spooled_count;
    if (random_one_in(r, 4))
        plan.options.max_shape_bytes = 1 + random_below(r, 64 * KIB);
    const uint64_t seed = random_bits(r);
    model *first = model_create(&plan, seed);
    plan.variant = 1;
    plan.object_count = 2 + random_below(r, 300);
    plan.spooled_count = random_below(r, plan.object_count);
    if (!plan.worker_count && random_one_in(r, 2))
        plan.spooled_count = plan.object_count;
    plan.nodes = true;
    plan.largest_size = random_one_in(r, 2) ? 0 : 100'000'000'000;
    model *second = model_create(&plan, seed);
    write_passes(r, first, second, OUTPUT_TO_CALLBACK);
    model_free(first);
    model_free(second);
}

static void dump_is_the_second_heap_however_the_first_differs([[maybe_unused]] void **state) {
    run_rounds(replace_model, 300);
}

/* ---- Declarations -------------------------------------------------------------------------- */

typedef enum { DECLARES_CLASS, DECLARES_THREAD, DECLARES_TRACE, DECLARES_NAME } declaration_kind;

static constexpr size_t MAX_DECLARATIONS = 16;

/* Each has an object, the marker: a class's static refers to it, it is a thread's object, or it was
 * allocated at a trace. A marker's field `number` tells the declaration and the pass. */
typedef struct {
    declaration_kind kind;
    char name[40];
    hprof_id given_class_id; /* Or 0. */
    bool marker_is_thread;
    uint64_t handle;      /* The id or serial from the first call. */
    hprof_id marker;      /* From the last call. */
    unsigned latest_pass; /* The last pass that made the call; 0 is before the loop. */
} declaration;

typedef struct {
    rng *r;
    hprof_writer *w;
    unsigned pass;
    declaration declarations[MAX_DECLARATIONS];
    size_t count, early_count; /* The first early_count are made before the loop. */
} walker;

static int32_t get_marker_number(const walker *k, const declaration *item, unsigned pass) {
    return (int32_t)(100 * pass + (size_t)(item - k->declarations));
}

static uint64_t call_declaration(hprof_writer *w, const declaration *item) {
    const hprof_frame frame = {.method = item->name, .class_name = "vm.Code"};
    switch (item->kind) {
    case DECLARES_CLASS:
        return DECLARE(w, .name = item->name, .id = item->given_class_id,
                       FIELDS(FIELD("number", HPROF_INT32)),
                       STATICS({"marker", hprof_ref(item->marker)}));
    case DECLARES_THREAD:
        return THREAD(w, .name = item->name, .object = item->marker, .frames = &frame,
                      .frame_count = 1);
    case DECLARES_TRACE: return hprof_trace(w, 0, &frame, 1);
    default: return hprof_name(w, item->name);
    }
}

/* An id or serial must be the same in both passes. */
static void declare(walker *k, declaration *item) {
    item->marker = hprof_new_id(k->w);
    const uint64_t handle = call_declaration(k->w, item);
    if (item->handle && hprof_ok(k->w))
        assert_int_equal(handle, item->handle);
    item->handle = handle;
    item->latest_pass = k->pass;
}

static void write_marker(const walker *k, const declaration *item) {
    const hprof_value number = hprof_int32(get_marker_number(k, item, k->pass));
    hprof_set_trace(k->w, item->kind == DECLARES_TRACE ? (hprof_serial)item->handle : 0);
    if (item->marker_is_thread)
        hprof_object(k->w, item->marker, "vm.Thread", HPROF_VALUES({"number", number}));
    else
        write_node(k->w, item->marker, "Marker", 0, HPROF_VALUES({"number", number}));
}

/* A walker may use a thread that only the first pass has declared. */
static void use_declaration(const walker *k, const declaration *item) {
    if (item->kind == DECLARES_CLASS) {
        const hprof_id id = hprof_begin_instance(k->w, HPROF_NEW, item->handle);
        hprof_add(k->w, hprof_int32(1));
        hprof_end(k->w);
        hprof_root(k->w, id);
    } else if (item->kind == DECLARES_THREAD) {
        hprof_root_as(k->w, write_leaf(k->w, HPROF_NEW), HPROF_ROOT_JAVA_FRAME,
                      (hprof_serial)item->handle, 0);
    }
}

/* The order is random, and a random number of ids is generated between the declarations. The second
 * pass omits some. A marker comes before or after the uses of its declaration. */
static void walk_declarations(walker *k) {
    const size_t start = random_below(k->r, k->count), stride = random_one_in(k->r, 2) ? 1 : 17;
    hprof_root(k->w, write_leaf(k->w, HPROF_NEW));
    for (size_t i = 0; i < k->count; i++) {
        const size_t index = (start + i * stride) % k->count;
        declaration *item = &k->declarations[index];
        for (size_t count = random_below(k->r, 3); count; count--)
            write_text(k->w, "shifts the generated ids");
        const bool is_early = index < k->early_count;
        const bool is_omitted = !is_early && k->pass == 2 && random_one_in(k->r, 4);
        if (!is_early && !is_omitted)
            declare(k, item);
        const bool is_usable = !is_omitted || item->kind != DECLARES_CLASS;
        if (is_usable && random_one_in(k->r, 3))
            use_declaration(k, item);
        if (!is_omitted)
            write_marker(k, item);
        if (is_usable && random_one_in(k->r, 3))
            use_declaration(k, item);
    }
}

static void draw_declaration(rng *r, declaration *item, size_t index) {
    *item = (declaration){.kind = random_below(r, DECLARES_NAME + 1)};
    snprintf(item->name, sizeof item->name, "declaration_%zu", index);
    item->given_class_id = random_one_in(r, 2) ? node_id(index) : 0;
    item->marker_is_thread = item->kind == DECLARES_THREAD && random_one_in(r, 2);
}

static void start_pass(walker *k) {
    if (!hprof_start_pass(k->w))
        fail_msg("pass %u did not start: \"%s\"", k->pass + 1, hprof_close(k->w).message);
    k->pass++;
}

/* Opens a stream, makes the declarations that precede the loop, and walks the first pass. */
static void start_second_pass(rng *r, walker *k, output_fixture *o) {
    const hprof_options layouts[] = {standard_8, standard_4, android_4};
    hprof_options options = RANDOM_ITEM(r, layouts);
    options.check = random_one_in(r, 3);
    options.follow = random_one_in(r, 3);
    *k = (walker){.r = r, .w = open_round_output(o, OUTPUT_TO_CALLBACK, options)};
    k->count = 1 + random_below(r, MAX_DECLARATIONS);
    k->early_count = random_one_in(r, 2) ? 0 : random_below(r, k->count);
    DECLARE(k->w, .name = "vm.Thread", .super = hprof_find_class(k->w, "java.lang.Thread"),
            FIELDS(FIELD("number", HPROF_INT32)));
    for (size_t i = 0; i < k->count; i++) {
        draw_declaration(r, &k->declarations[i], i);
        if (i < k->early_count)
            declare(k, &k->declarations[i]);
    }
    start_pass(k);
    walk_declarations(k);
    start_pass(k);
}

/* Returns the object that a thread was declared with, or 0. */
static hprof_id get_thread_object(const dump *d, const declaration *item) {
    const hprof_id root = thread_with_serial(d, (hprof_serial)item->handle)->id;
    if (root == item->marker) {
        assert_true(item->marker_is_thread);
        return root;
    }
    assert_text(d, field_of(d, root, "name"), item->name);
    return field_of(d, root, "target");
}

/* What only the first pass has declared cannot refer to any object of the second. */
static void verify_declaration(const walker *k, const dump *d, const declaration *item) {
    const hprof_id marker = item->latest_pass == 1 ? 0 : item->marker;
    switch (item->kind) {
    case DECLARES_CLASS:
        assert_string_equal(class_with_id(d, item->handle)->source_name, item->name);
        assert_int_equal(static_of(d, item->handle, "marker"), marker);
        break;
    case DECLARES_THREAD: assert_int_equal(get_thread_object(d, item), marker); break;
    case DECLARES_TRACE:
        assert_string_equal(frame_of(d, (hprof_serial)item->handle, 0)->method, item->name);
        assert_true(!marker || object_with_id(d, marker)->trace == item->handle);
        break;
    default: assert_ptr_equal(dump_find_name(d, item->handle), dump_find_text(d, item->name));
    }
    if (marker)
        assert_int_equal(get_key(d, marker, "number"), get_marker_number(k, item, 2));
}

static void vary_declarations(rng *r) {
    walker k;
    output_fixture o;
    start_second_pass(r, &k, &o);
    walk_declarations(&k);
    assert_false(hprof_start_pass(k.w));
    output_fixture_collect(&o, close_ok(k.w));
    dump *d = read_strictly(o.bytes, o.size, 0);
    for (size_t i = 0; i < k.count; i++)
        verify_declaration(&k, d, &k.declarations[i]);
    dump_free(d);
    output_fixture_free(&o);
}

static void statics_and_threads_refer_to_the_second_pass([[maybe_unused]] void **state) {
    run_rounds(vary_declarations, 600);
}

static void add_declaration(rng *r) {
    static const char *const calls[] = {
        "hprof_class: ", "hprof_thread: ", "hprof_trace: ", "hprof_name: "};
    walker k;
    output_fixture o;
    declaration added;
    start_second_pass(r, &k, &o);
    draw_declaration(r, &added, MAX_DECLARATIONS);
    if (random_one_in(r, 2))
        walk_declarations(&k);
    assert_int_equal(call_declaration(k.w, &added), 0);
    assert_false(hprof_start_pass(k.w));
    output_fixture_collect(&o, assert_rejected(k.w, calls[added.kind], added.name));
    output_fixture_expect_unreadable(&o, false);
    output_fixture_free(&o);
}

static void new_declaration_in_the_second_pass_is_rejected_by_name([[maybe_unused]] void **state) {
    run_rounds(add_declaration, 120);
}

/* The class's dump must precede its instance, but its static is an id of the first pass. */
static void use_stale_class(rng *r) {
    walker k;
    output_fixture o;
    start_second_pass(r, &k, &o);
    const declaration *item = &k.declarations[k.early_count];
    while (item < k.declarations + k.count && item->kind != DECLARES_CLASS)
        item++;
    if (item < k.declarations + k.count) {
        use_declaration(&k, item);
        output_fixture_collect(&o, assert_rejected(k.w, item->name, "first pass", "hprof_class"));
    } else {
        walk_declarations(&k);
        assert_false(hprof_start_pass(k.w));
        output_fixture_collect(&o, close_ok(k.w));
    }
    output_fixture_free(&o);
}

static void instance_of_a_class_with_a_stale_static_is_rejected([[maybe_unused]] void **state) {
    run_rounds(use_stale_class, 40);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        property(equal_passes_give_the_model_with_no_degraded_node),
        property(promised_arena_holds_both_passes),
        property(dump_is_the_second_heap_however_the_first_differs),
        property(statics_and_threads_refer_to_the_second_pass),
        property(new_declaration_in_the_second_pass_is_rejected_by_name),
        property(instance_of_a_class_with_a_stale_static_is_rejected),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
