#include "node_view.h"

static constexpr size_t MAX_ELEMENT_FIELDS = 8;

/* The objects that stand for one id of the caller's. */
typedef struct {
    const dump *d;
    const dump_object *first;
    const char *name; /* The class name that the other objects' class names start with. */
    size_t name_length;
    uint64_t size;
    size_t count;
} object_group;

/* ---- Groups of objects --------------------------------------------------------------------- */

static const char *get_class_name(const dump *d, const dump_object *o) {
    return dump_class_of(d, o)->source_name;
}

static void count_object(object_group *group, const dump_object *o) {
    assert_int_equal(o->trace, group->first->trace);
    assert_int_equal(o->heap, group->first->heap);
    group->count++;
}

static const dump_object *add_object(object_group *group, hprof_id id) {
    const dump_object *o = object_with_id(group->d, id);
    const uint64_t size = dump_shallow_size(group->d, o, IN_MAT);
    assert_int_equal(dump_shallow_size(group->d, o, IN_VISUALVM), size);
    count_object(group, o);
    group->size += size;
    return o;
}

static object_group start_group(const dump *d, hprof_id id) {
    object_group group = {.d = d, .first = object_with_id(d, id)};
    group.name = get_class_name(d, group.first);
    group.name_length = strcspn(group.name, "[");
    add_object(&group, id);
    return group;
}

/* Returns what follows the group's name in the object's class name, or NULL. */
static const char *get_suffix(const object_group *group, const dump_object *o) {
    const char *name = get_class_name(group->d, o);
    return strncmp(name, group->name, group->name_length) == 0 ? name + group->name_length
                                                               : nullptr;
}

static bool has_suffix(const object_group *group, const dump_object *o, const char *suffix) {
    const char *found = get_suffix(group, o);
    return found && strcmp(found, suffix) == 0;
}

/* Returns whether the class's own fields are references with exactly these names. */
static bool has_references(const dump_class *c, const char *const *names, size_t count) {
    bool matches = c->field_count == count;
    for (size_t i = 0; matches && i < count; i++)
        matches = c->fields[i].type == TYPE_REF && strcmp(c->fields[i].name, names[i]) == 0;
    return matches;
}

/* ---- Size chains --------------------------------------------------------------------------- */

/* A link of the largest size has both fields, so a long chain is a tree. */
static const char *const LINK_FIELDS[] = {"(more)", "(and more)"};

/* Returns the size that a label such as "(96 bytes)" or "(7 MiB)" states, or 0. */
static uint64_t parse_size_label(const char *label) {
    static const char *const units[] = {" bytes)", " KiB)", " MiB)", " GiB)"};
    char *unit = nullptr;
    const uint64_t number = label[0] == '(' ? strtoull(label + 1, &unit, 10) : 0;
    for (size_t i = 0; number && i < COUNT_OF(units); i++)
        if (strcmp(unit, units[i]) == 0)
            return number << 10 * i;
    return 0;
}

/* Returns the size that the class name of a link in the group's chain states, or 0 for any other
 * object. The class is named after the group, or is a shared one. */
static uint64_t get_link_size(const object_group *group, const dump_object *o) {
    const dump_class *c = o ? dump_class_of(group->d, o) : nullptr;
    if (!c || !(has_references(c, LINK_FIELDS, 1) || has_references(c, LINK_FIELDS, 2)))
        return 0;
    const char *suffix = get_suffix(group, o);
    const uint64_t size = suffix && suffix[0] == ' ' ? parse_size_label(suffix + 1) : 0;
    return size ? size : parse_size_label(get_class_name(group->d, o));
}

static void add_size_chain(object_group *group, hprof_id first) {
    hprof_id *pending = nullptr;
    size_t pending_count = 0;
    if (first)
        *APPEND(pending, pending_count) = first;
    for (size_t i = 0; i < pending_count; i++) {
        const dump_object *link = add_object(group, pending[i]);
        const dump_class *c = dump_class_of(group->d, link);
        const uint64_t stated_size = get_link_size(group, link);
        if (!stated_size)
            fail_msg("%s is in the size chain of %s", c->source_name, group->name);
        /* For Shark, a class may declare one byte more than the fields of Object. */
        const uint64_t min_size = c->parent->field_bytes + 1;
        assert_true(c->instance_size == stated_size ||
                    (c->instance_size == min_size && stated_size < min_size));
        assert_true(group->count <= group->d->object_count);
        for (dump_fields f = dump_fields_of(group->d, link); dump_next_field(&f);)
            if (f.field.bits)
                *APPEND(pending, pending_count) = f.field.bits;
    }
    free(pending);
}

/* ---- Nodes --------------------------------------------------------------------------------- */

static bool is_element_array(const object_group *group, const dump_object *o) {
    return o && o->tag == SUB_OBJECT_ARRAY &&
           (has_suffix(group, o, "[]") || has_suffix(group, o, " (node)[]") ||
            strcmp(get_class_name(group->d, o), "(other)[]") == 0);
}

/* Returns how many of the class's last fields are the references "[0]", "[1]" and so on. */
static size_t count_element_fields(const dump_class *c) {
    static const char *const names[MAX_ELEMENT_FIELDS] = {"[0]", "[1]", "[2]", "[3]",
                                                          "[4]", "[5]", "[6]", "[7]"};
    for (size_t count = 1; count <= MAX_ELEMENT_FIELDS && count <= c->field_count; count++) {
        const dump_class tail = {.fields = c->fields + c->field_count - count,
                                 .field_count = count};
        if (has_references(&tail, names, count))
            return count;
    }
    return 0;
}

static void read_fields(const dump *d, node_view *view, const dump_object *instance) {
    const dump_class *c = dump_class_of(d, instance);
    const size_t element_count = count_element_fields(c);
    if (element_count) {
        assert_null(view->elements);
        view->elements = instance;
        view->element_count = element_count;
    }
    if (element_count < c->field_count) {
        assert_null(view->keys);
        view->keys = instance;
        view->key_count = c->field_count - element_count;
    }
}

static void read_array(node_view *view, const dump_object *array) {
    assert_null(view->elements);
    view->elements = array;
    view->element_count = array->count;
}

static dump_field get_last_own_field(const dump *d, const dump_object *instance) {
    dump_fields f = dump_fields_of(d, instance);
    for (size_t count = dump_class_of(d, instance)->field_count; count; count--)
        dump_next_field(&f);
    return f.field;
}

/* A key may be named "(elements)" too, but it leads to another class. */
static void read_direct_node(object_group *group, node_view *view) {
    read_fields(group->d, view, group->first);
    const dump_field last = get_last_own_field(group->d, group->first);
    if (last.type != TYPE_REF || strcmp(last.name, "(elements)") != 0 ||
        !is_element_array(group, dump_find_object(group->d, last.bits)))
        return;
    read_array(view, add_object(group, last.bits));
    if (--view->key_count == 0)
        view->keys = nullptr;
}

static void read_wrapped_node(object_group *group, node_view *view) {
    const dump *d = group->d;
    const hprof_id fields = field_of(d, group->first->id, "(fields)");
    const hprof_id elements = field_of(d, group->first->id, "(elements)");
    if (fields) {
        const dump_object *instance = add_object(group, fields);
        assert_true(has_suffix(group, instance, " (fields)"));
        read_fields(d, view, instance);
    }
    if (elements) {
        const dump_object *holder = add_object(group, elements);
        if (is_element_array(group, holder)) {
            read_array(view, holder);
        } else {
            assert_string_equal(get_class_name(d, holder), "(elements)");
            assert_int_equal(count_element_fields(dump_class_of(d, holder)),
                             dump_class_of(d, holder)->field_count);
            read_fields(d, view, holder);
        }
    }
    add_size_chain(group, field_of(d, group->first->id, "(size)"));
}

static void read_parts(object_group *group, node_view *view) {
    assert_true(is_element_array(group, view->elements));
    view->part_count = view->element_count;
    view->element_count = 0;
    for (size_t i = 0; i < view->part_count; i++) {
        const dump_object *part = add_object(group, dump_element(group->d, view->elements, i));
        assert_true(is_element_array(group, part));
        view->element_count += part->count;
    }
}

static node_view read_node(const dump *d, hprof_id id, bool is_split) {
    static const char *const wrapper_fields[] = {"(fields)", "(elements)", "(size)"};
    object_group group = start_group(d, id);
    node_view view = {.class_name = group.name};
    view.is_wrapped =
        has_references(dump_class_of(d, group.first), wrapper_fields, COUNT_OF(wrapper_fields));
    if (group.first->tag != SUB_INSTANCE) {
        assert_int_equal(group.first->tag, SUB_OBJECT_ARRAY);
        read_array(&view, group.first);
    } else if (view.is_wrapped) {
        read_wrapped_node(&group, &view);
    } else {
        read_direct_node(&group, &view);
    }
    if (is_split)
        read_parts(&group, &view);
    view.size = group.size;
    view.object_count = group.count;
    return view;
}

node_view view_node(const dump *d, hprof_id id) { return read_node(d, id, false); }
node_view view_split_node(const dump *d, hprof_id id) { return read_node(d, id, true); }

static hprof_id *append_array(const dump *d, const dump_object *array, hprof_id *end) {
    for (size_t i = 0; i < array->count; i++)
        *end++ = dump_element(d, array, i);
    return end;
}

hprof_id *copy_node_elements(const dump *d, const node_view *view) {
    hprof_id *elements = allocate_array(view->element_count, sizeof *elements), *end = elements;
    if (view->part_count) {
        for (size_t i = 0; i < view->part_count; i++)
            end = append_array(d, object_with_id(d, dump_element(d, view->elements, i)), end);
    } else if (view->elements && view->elements->tag == SUB_OBJECT_ARRAY) {
        append_array(d, view->elements, end);
    } else if (view->elements) {
        const size_t first = view->elements == view->keys ? view->key_count : 0;
        dump_fields f = dump_fields_of(d, view->elements);
        for (size_t i = 0; i < first + view->element_count && dump_next_field(&f); i++)
            if (i >= first)
                *end++ = f.field.bits;
    }
    return elements;
}

void assert_node_keys(const dump *d, hprof_id id, const hprof_named_value *keys, size_t count) {
    const node_view view = view_node(d, id);
    assert_int_equal(view.key_count, count);
    if (!view.keys)
        return;
    dump_fields f = dump_fields_of(d, view.keys);
    for (size_t i = 0; i < count; i++) {
        assert_true(dump_next_field(&f));
        assert_string_equal(f.field.name, keys[i].name);
        assert_int_equal(f.field.type, keys[i].value.type);
        assert_int_equal(f.field.bits, keys[i].value.bits);
    }
}

void assert_view_elements(const dump *d, const node_view *view, const hprof_id *elements,
                          size_t count) {
    assert_int_equal(view->element_count, count);
    hprof_id *found = copy_node_elements(d, view);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(found[i], elements[i]);
    free(found);
}

void assert_node_elements(const dump *d, hprof_id id, const hprof_id *elements, size_t count) {
    const node_view view = view_node(d, id);
    assert_view_elements(d, &view, elements, count);
}

uint64_t get_key(const dump *d, hprof_id id, const char *name) {
    const dump_object *keys = view_node(d, id).keys;
    return field_of(d, keys ? keys->id : id, name);
}

/* ---- Texts and blocks ---------------------------------------------------------------------- */

text_view view_text(const dump *d, hprof_id id) {
    static const char STRING[] = "java.lang.String";
    object_group group = start_group(d, id);
    const dump_object *string = group.first;
    if (strcmp(group.name, "java.lang.String (sized)") == 0) {
        group.name_length = strlen(STRING);
        string = add_object(&group, field_of(d, id, "(text)"));
        add_size_chain(&group, field_of(d, id, "(size)"));
    }
    assert_string_equal(get_class_name(d, string), STRING);
    const dump_object *array = object_with_id(d, field_of(d, string->id, "value"));
    count_object(&group, array);
    return (text_view){.string = string->id,
                       .array = array,
                       .size = group.size + dump_shallow_size(d, array, IN_MAT),
                       .size_in_visualvm = group.size + dump_shallow_size(d, array, IN_VISUALVM),
                       .object_count = group.count};
}

block_view view_block(const dump *d, hprof_id id) {
    object_group group = start_group(d, id);
    block_view view = {.array = group.first, .element_count = group.first->count};
    assert_int_equal(view.array->tag, SUB_OBJECT_ARRAY);
    const hprof_id last = view.element_count ? element_of(d, id, view.element_count - 1) : 0;
    if (get_link_size(&group, dump_find_object(d, last))) {
        view.element_count--;
        add_size_chain(&group, last);
    }
    view.size = group.size;
    view.object_count = group.count;
    return view;
}
