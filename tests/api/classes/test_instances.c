/* Instances from a struct, by name and incremental. */
#define _DEFAULT_SOURCE
#include "support/pages.h"
#include "support/samples.h"

#include <math.h>

static void assert_same_values(const dump *d, hprof_id first, hprof_id second) {
    const dump_object *a = object_with_id(d, first), *b = object_with_id(d, second);
    assert_int_equal(a->class_id, b->class_id);
    assert_int_equal(a->size, b->size);
    assert_memory_equal(a->data, b->data, a->size);
}

/* ---- The three ways ------------------------------------------------------------------------ */

typedef struct {
    bool alive;
    double mass;
    hprof_id owner;
} body;

typedef struct {
    body body;
    int16_t legs;
    const void *mate;
    uint16_t initial;
    int64_t born;
} animal;

typedef struct {
    animal animal;
    int8_t tricks;
    uint32_t toy;
    float speed;
    int32_t bones;
} dog;

static hprof_id declare_dog(hprof_writer *w) {
    const hprof_id base =
        DECLARE(w, .name = "zoo.Body",
                FIELDS(HPROF_FIELD(body, alive, HPROF_BOOL), HPROF_FIELD(body, mass, HPROF_FLOAT64),
                       HPROF_FIELD(body, owner, HPROF_REF)));
    const hprof_id middle = DECLARE(
        w, .name = "zoo.Animal", .super = base,
        FIELDS(HPROF_FIELD(animal, legs, HPROF_INT16), HPROF_FIELD(animal, mate, HPROF_POINTER),
               HPROF_FIELD(animal, initial, HPROF_CHAR16), HPROF_FIELD(animal, born, HPROF_INT64)));
    return DECLARE(w, .name = "zoo.Dog", .super = middle,
                   FIELDS(HPROF_FIELD(dog, tricks, HPROF_INT8), HPROF_FIELD(dog, toy, HPROF_REF32),
                          HPROF_FIELD(dog, speed, HPROF_FLOAT32),
                          HPROF_FIELD(dog, bones, HPROF_INT32)));
}

static void each_inherited_value_shows_under_its_own_name_in_every_way(void **state) {
    const dog rex = {{{true, -2.5, 0x1000}, -4, (void *)0x2000, 0x3042, INT64_MIN + 1},
                     -7,
                     0x3000,
                     1.5F,
                     -100000};
    const hprof_named_value values[] = {
        {"tricks", hprof_int8(-7)},        {"toy", hprof_ref(0x3000)},
        {"speed", hprof_float32(1.5F)},    {"bones", hprof_int32(-100000)},
        {"legs", hprof_int16(-4)},         {"mate", hprof_ref(0x2000)},
        {"initial", hprof_char16(0x3042)}, {"born", hprof_int64(INT64_MIN + 1)},
        {"alive", hprof_bool(true)},       {"mass", hprof_float64(-2.5)},
        {"owner", hprof_ref(0x1000)},
    };
    hprof_writer *w = open_memory(state);
    const hprof_id class_id = declare_dog(w);
    assert_int_equal(hprof_instance(w, 0x1000, class_id, &rex), 0x1000);
    assert_int_equal(hprof_object(w, 0x2000, "zoo.Dog", values, COUNT_OF(values)), 0x2000);
    assert_int_equal(hprof_begin_instance(w, 0x3000, class_id), 0x3000);
    for (size_t i = 0; i < COUNT_OF(values); i++)
        hprof_add(w, values[i].value);
    hprof_end(w);

    dump *d = close_and_read(w);
    assert_int_equal(object_with_id(d, 0x1000)->class_id, class_id);
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        const dump_field field = dump_field_named(d, object_with_id(d, 0x1000), values[i].name);
        assert_int_equal(field.type, values[i].value.type);
        assert_int_equal(field.bits, values[i].value.bits);
    }
    assert_same_values(d, 0x1000, 0x2000);
    assert_same_values(d, 0x1000, 0x3000);
    dump_free(d);
}

static void class_without_fields_needs_no_struct(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_id empty = DECLARE(w, .name = "vm.Empty");
    hprof_instance(w, 0x1000, empty, NULL);
    hprof_object(w, 0x2000, "vm.Empty", NULL, 0);
    hprof_begin_instance(w, 0x3000, empty);
    hprof_end(w);
    dump *d = close_and_read(w);
    assert_int_equal(object_with_id(d, 0x1000)->size, 0);
    assert_same_values(d, 0x1000, 0x2000);
    assert_same_values(d, 0x1000, 0x3000);
    dump_free(d);
}

static void values_hold_their_exact_bits(void **state) {
    (void)state;
    assert_int_equal(hprof_int8(-1).bits, 0xFF);
    assert_int_equal(hprof_int16(-2).bits, 0xFFFE);
    assert_int_equal(hprof_int32(-3).bits, 0xFFFFFFFD);
    assert_int_equal(hprof_int64(-4).bits, 0xFFFFFFFFFFFFFFFC);
    assert_int_equal(hprof_float32(-0.0F).bits, 0x80000000);
    assert_int_equal(hprof_float64(INFINITY).bits, 0x7FF0000000000000);
    assert_int_equal(hprof_address((void *)0x80001234), 0x80001234);
}

static void calls_for_any_time_work_inside_an_open_instance(void **state) {
    hprof_writer *w = with_node_class(open_memory(state));
    hprof_begin_instance(w, 0x1000, NODE_CLASS);
    const hprof_id next = hprof_new_id(w);
    hprof_add(w, hprof_ref(next));
    assert_true(hprof_has_class(w, NODE_CLASS));
    const hprof_id object_class = hprof_find_class(w, "java.lang.Object");
    hprof_set_heap(w, HPROF_HEAP_APP);
    hprof_set_trace(w, 0);
    hprof_add(w, hprof_int32(7));
    hprof_end(w);
    hprof_instance(w, next, object_class, NULL);

    dump *d = close_and_read(w);
    assert_int_equal(field_of(d, 0x1000, "next"), next);
    assert_int_equal(field_of(d, 0x1000, "weight"), 7);
    dump_free(d);
}

/* ---- By name ------------------------------------------------------------------------------- */

static void first_object_declares_its_class(void **state) {
    hprof_writer *w = open_memory(state);
    int calls = 0;
    /* NOLINTBEGIN(bugprone-macro-repeated-side-effects): only sizeof sees the repeat */
    hprof_object(w, 0x1000, "app.Point",
                 HPROF_VALUES({"x", hprof_int32(++calls)}, {"y", hprof_int16(2)}));
    /* NOLINTEND(bugprone-macro-repeated-side-effects) */
    hprof_object(w, 0x2000, "app/Point",
                 HPROF_VALUES({"y", hprof_int16(4)}, {"x", hprof_int32(3)}));
    hprof_object(w, 0x3000, "app.Point", HPROF_VALUES({"y", hprof_int16(5)}));
    assert_int_equal(calls, 1);

    dump *d = close_and_read(w);
    const dump_class *point = class_named(d, "app.Point");
    assert_int_equal(point->field_count, 2);
    assert_string_equal(point->fields[0].name, "x");
    assert_int_equal(point->fields[1].type, TYPE_SHORT);
    assert_int_equal(object_with_id(d, 0x2000)->class_id, point->id);
    assert_memory_equal(object_with_id(d, 0x1000)->data, "\0\0\0\1\0\2", 6);
    assert_memory_equal(object_with_id(d, 0x2000)->data, "\0\0\0\3\0\4", 6);
    assert_memory_equal(object_with_id(d, 0x3000)->data, "\0\0\0\0\0\5", 6);
    dump_free(d);
}

static void reused_field_name_means_the_subclasses(void **state) {
    hprof_writer *w = open_memory(state);
    const hprof_id base = DECLARE(w, .name = "Base", FIELDS(FIELD("x", HPROF_INT16)));
    DECLARE(w, .name = "Derived", .super = base, FIELDS(FIELD("x", HPROF_INT8)));
    hprof_object(w, 0x1000, "Derived", HPROF_VALUES({"x", hprof_int8(9)}));
    dump *d = close_and_read(w);
    assert_memory_equal(object_with_id(d, 0x1000)->data, "\x09\0\0", 3);
    dump_free(d);
}

static void values_of_one_object_do_not_carry_over_to_the_next(void **state) {
    enum { COUNT = 300 };
    hprof_field *fields = numbered_fields(COUNT);
    hprof_writer *w = open_memory(state);
    DECLARE(w, .name = "vm.Wide", .fields = fields, .field_count = COUNT);
    for (size_t i = 0; i < COUNT; i++)
        hprof_object(w, node_id(i), "vm.Wide", HPROF_VALUES({fields[i].name, hprof_int64(7)}));

    dump *d = close_and_read(w);
    for (size_t i = 0; i < COUNT; i++) {
        dump_fields f = dump_fields_of(d, object_with_id(d, node_id(i)));
        for (size_t k = 0; dump_next_field(&f); k++)
            assert_int_equal(f.field.bits, k == i ? 7 : 0);
    }
    dump_free(d);
    free(fields);
}

/* ---- From any struct ----------------------------------------------------------------------- */

enum { MOST_FIELDS = 80, LAYOUTS = 100, PLACES = 4 };

typedef struct {
    size_t count, first, size; /* The fields lie from `first` to `size`. */
    uint64_t values[MOST_FIELDS];
    uint8_t bytes[MOST_FIELDS * 32];
} layout;

/* Packed or with gaps of noise, unaligned, and declared in order or shuffled. */
static void make_layout(rng *r, layout *l, hprof_field *fields, unsigned id_size) {
    const size_t widest_gap = random_below(r, 2) ? 0 : random_below(r, 20);
    l->count = 1 + random_below(r, random_below(r, 4) ? 8 : MOST_FIELDS);
    l->size = l->first = random_below(r, 2) ? 0 : random_below(r, 24);
    random_fill(r, l->bytes, sizeof l->bytes);
    size_t order[MOST_FIELDS] = {0};
    const bool shuffled = random_below(r, 2);
    for (size_t i = 0; i < l->count; i++) {
        const size_t other = shuffled ? random_below(r, i + 1) : i;
        order[i] = order[other];
        order[other] = i;
    }
    for (size_t i = 0; i < l->count; i++) {
        hprof_field *f = &fields[order[i]];
        f->type = all_types[random_below(r, TYPE_COUNT)];
        f->size = size_of_type(f->type);
        f->offset = l->size + (i ? random_below(r, widest_gap + 1) : 0);
        l->values[order[i]] = place_random_value(r, l->bytes + f->offset, f->type, id_size);
        l->size = f->offset + f->size;
    }
}

static void assert_layouts_are_copied(void **state, uint64_t seed) {
    static layout layouts[LAYOUTS];
    hprof_field *fields = numbered_fields(MOST_FIELDS);
    const pages memory = pages_map(2 * sizeof layouts[0].bytes);
    rng r = {seed};
    hprof_writer *w = open_memory(state);
    hprof_id classes[LAYOUTS];
    for (size_t i = 0; i < LAYOUTS; i++) {
        layout *l = &layouts[i];
        make_layout(&r, l, fields, options_for(state).id_size);
        const size_t own = random_below(&r, l->count + 1);
        const hprof_id base =
            DECLARE(w, .name = "Base", .fields = fields + own, .field_count = l->count - own);
        classes[i] =
            DECLARE(w, .name = "Derived", .super = base, .fields = fields, .field_count = own);
    }
    for (size_t i = 0; i < LAYOUTS * PLACES; i++) {
        const layout *l = &layouts[i % LAYOUTS];
        const size_t span = l->size - l->first;
        uint8_t *const places[] = {memory.end - span, memory.start, memory.start + 33};
        uint8_t *place = memcpy(places[i / LAYOUTS % 3], l->bytes + l->first, span);
        hprof_instance(w, node_id(i), classes[i % LAYOUTS], place - l->first);
    }

    dump *d = close_and_read_allowing(w, ALLOW_DANGLING_REFS);
    for (size_t i = 0; i < LAYOUTS * PLACES; i++) {
        dump_fields f = dump_fields_of(d, object_with_id(d, node_id(i)));
        for (size_t k = 0; k < layouts[i % LAYOUTS].count; k++) {
            assert_true(dump_next_field(&f));
            assert_int_equal(f.field.bits, layouts[i % LAYOUTS].values[k]);
        }
    }
    dump_free(d);
    pages_unmap(memory);
    free(fields);
}

static void any_layout_is_copied_without_reading_outside_its_fields(void **state) {
    for (uint64_t seed = 0; seed < 12; seed++)
        assert_layouts_are_copied(state, seed);
}

static void members_of_a_union_may_overlap(void **state) {
    typedef struct {
        int64_t before;
        union {
            int64_t whole;
            double real;
        } as;
    } slot;
    hprof_writer *w = open_memory(state);
    const hprof_id class_id = DECLARE(w, .name = "vm.Slot",
                                      FIELDS(HPROF_FIELD(slot, as.whole, HPROF_INT64),
                                             HPROF_FIELD(slot, as.real, HPROF_FLOAT64),
                                             HPROF_FIELD(slot, before, HPROF_INT64)));
    hprof_instance(w, 0x1000, class_id, &(slot){3, {.real = 1.0}});
    dump *d = close_and_read(w);
    assert_int_equal(field_of(d, 0x1000, "as.whole"), 0x3FF0000000000000);
    assert_int_equal(field_of(d, 0x1000, "as.real"), 0x3FF0000000000000);
    assert_int_equal(field_of(d, 0x1000, "before"), 3);
    dump_free(d);
}

static void instance_larger_than_the_buffer_is_whole(void **state) {
    enum { OWN = 30000, LEVELS = 5 };
    static int64_t object[OWN];
    for (int i = 0; i < OWN; i++)
        object[i] = i;
    hprof_field *fields = numbered_fields(OWN);
    hprof_writer *w = with_list(open_memory(state), SHORT_LIST, SPOOLED);
    hprof_id class_id = 0;
    for (int i = 0; i < LEVELS; i++)
        class_id = DECLARE(w, .name = "L", .super = class_id, .fields = fields, .field_count = OWN);
    hprof_instance(w, 0x1000, class_id, object);
    hprof_begin_heap(w);
    hprof_begin_instance(w, 0x2000, class_id);
    for (int i = 0; i < LEVELS * OWN; i++)
        hprof_add(w, hprof_int64(i % OWN));
    hprof_end(w);

    dump *d = close_and_read(w);
    assert_int_equal(field_of(d, 0x1000, "f29999"), 29999);
    assert_same_values(d, 0x1000, 0x2000);
    assert_has_list(d, SHORT_LIST);
    dump_free(d);
    free(fields);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        in_each_layout(each_inherited_value_shows_under_its_own_name_in_every_way),
        in_each_layout(class_without_fields_needs_no_struct),
        cmocka_unit_test(values_hold_their_exact_bits),
        in_each_layout(calls_for_any_time_work_inside_an_open_instance),
        in_each_layout(first_object_declares_its_class),
        cmocka_unit_test(reused_field_name_means_the_subclasses),
        cmocka_unit_test(values_of_one_object_do_not_carry_over_to_the_next),
        in_each_layout(any_layout_is_copied_without_reading_outside_its_fields),
        cmocka_unit_test(members_of_a_union_may_overlap),
        in_each_layout(instance_larger_than_the_buffer_is_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
