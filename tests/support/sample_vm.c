#include "sample_vm.h"

#include "support/parser/node_view.h"

constexpr hprof_id GLOBALS_CLASS = 0x208;
constexpr size_t LABEL_PERIOD = 8;
constexpr size_t ELEMENTS_PERIOD = 100;
constexpr size_t MUTATION_PERIOD = 7;
constexpr size_t LOCAL_LENGTH = 1000;

static const hprof_frame frames[] = {{"insert", "", "table.lua", "table", 12}, {.method = "main"}};

static bool is_row_mutated(const sample_vm *vm, size_t index) {
    return vm->is_mutated && index % MUTATION_PERIOD == 1;
}

static hprof_id get_next_row(const sample_vm *vm, size_t index) {
    return index + 1 < vm->row_count ? node_id(index + 1) : 0;
}

static void write_row(hprof_writer *w, const sample_vm *vm, size_t index) {
    const bool is_mutated = is_row_mutated(vm, index);
    hprof_begin_node(w, node_id(index), is_mutated && index % 2 ? "Tombstone" : "Row", ROW_SIZE);
    hprof_add_named(w, "next", hprof_ref(get_next_row(vm, index)));
    hprof_add_named(w, "index", hprof_int32((int32_t)index));
    if (index % LABEL_PERIOD == 0)
        hprof_add_entry(w, "label", 5,
                        hprof_ref(hprof_text(w, HPROF_NEW, HPROF_UTF8, "a label", 7, 48)));
    if (index % ELEMENTS_PERIOD == 0) {
        hprof_add_elements(w, nullptr, 20);
        hprof_add_size(w, 400);
    }
    if (is_mutated) {
        hprof_add_named(w, "moved", hprof_bool(true));
        hprof_add_size(w, 8 * (index % 1000));
    }
    hprof_end(w);
}

static void write_optional_metadata(hprof_writer *w) {
    const hprof_id cache = hprof_new_id(w);
    DECLARE(w, .name = "vm.Plugin", STATICS({"cache", hprof_ref(cache)}));
    write_text(w, "between the class and its cache");
    hprof_array(w, cache, HPROF_INT16, nullptr, 10);
    THREAD(w, .name = "finalizer", .object = hprof_object(w, HPROF_NEW, "vm.Task", nullptr, 0));
}

void sample_vm_walk(hprof_writer *w, const sample_vm *vm) {
    for (int i = 0; vm->is_mutated && i < 3; i++)
        hprof_root(w, write_text(w, "shifts the generated ids"));

    const hprof_id banner = hprof_new_id(w);
    DECLARE(w, .name = "vm.Globals", .id = GLOBALS_CLASS,
            STATICS({"banner", hprof_ref(banner)}, {"rows", hprof_ref(node_id(0))},
                    {"row_count", hprof_int64((int64_t)vm->row_count)}));
    hprof_string(w, banner, "sample vm", 9);

    const hprof_id fiber = hprof_new_id(w);
    const hprof_serial thread =
        THREAD(w, .name = "main", .object = fiber, .frames = frames, .frame_count = 2);
    hprof_begin_node(w, fiber, "Fiber", 256);
    hprof_add_named(w, "depth", hprof_int32(2));
    hprof_end(w);
    const hprof_id local = hprof_array(w, HPROF_NEW, HPROF_INT32, nullptr, LOCAL_LENGTH);
    hprof_root_as(w, local, HPROF_ROOT_JAVA_FRAME, thread, 1);
    if (!vm->is_mutated)
        write_optional_metadata(w);

    hprof_set_trace(w, hprof_trace(w, 0, frames, 1));
    if (vm->follows) {
        for (hprof_id id; (id = hprof_next(w)) != 0;)
            write_row(w, vm, (id - node_id(0)) / (node_id(1) - node_id(0)));
    } else {
        for (size_t i = 0; i < vm->row_count; i++)
            write_row(w, vm, i);
    }
    hprof_set_trace(w, 0);
}

unsigned sample_vm_run_passes(hprof_writer *w, const sample_vm *vm) {
    unsigned pass_count = 0;
    for (; hprof_start_pass(w); pass_count++)
        sample_vm_walk(w, vm);
    return pass_count;
}

static void assert_has_main_thread(const dump *d) {
    size_t local_count = 0;
    for (const dump_root *root = d->roots; root < d->roots + d->root_count; root++) {
        if (root->kind != SUB_ROOT_JAVA_FRAME)
            continue;
        local_count++;
        assert_int_equal(object_with_id(d, root->id)->count, LOCAL_LENGTH);
        const dump_root *thread = thread_with_serial(d, root->thread);
        assert_text(d, field_of(d, thread->id, "name"), "main");
        assert_int_equal(get_key(d, field_of(d, thread->id, "target"), "depth"), 2);
        assert_string_equal(frame_of(d, thread->trace, (size_t)root->frame)->method, "main");
    }
    assert_int_equal(local_count, 1);
}

void assert_has_sample_vm(const dump *d, const sample_vm *vm) {
    assert_text(d, static_of(d, GLOBALS_CLASS, "banner"), "sample vm");
    assert_int_equal(static_of(d, GLOBALS_CLASS, "row_count"), vm->row_count);
    assert_has_main_thread(d);
    for (size_t i = 0; i < vm->row_count; i++) {
        const hprof_id id = node_id(i);
        assert_string_equal(frame_of(d, object_with_id(d, id)->trace, 0)->method, "insert");
        if (is_row_mutated(vm, i))
            continue;
        assert_int_equal(get_key(d, id, "next"), get_next_row(vm, i));
        assert_int_equal(get_key(d, id, "index"), i);
        if (i % LABEL_PERIOD == 0)
            assert_text(d, view_text(d, get_key(d, id, "label")).string, "a label");
    }
    assert_false(dump_has_id(d, node_id(vm->row_count)));
}
