/* The library's peak memory, buffers included, for one node with millions of elements. */
#include "ids.h"

constexpr hprof_id LIST_ID = 16;

static void write_list(hprof_writer *w, id_sequence ids) {
    hprof_root(w, hprof_begin_node(w, LIST_ID, "list", 64 + 8 * ids.count));
    for (size_t i = 0; i < ids.count; i++)
        hprof_add(w, hprof_ref(get_id(ids, i)));
    hprof_end(w);
}

static void write_list_alone(hprof_writer *w, const void *ids, const setup *) {
    write_list(w, *(const id_sequence *)ids);
}

/* One call passes all the elements, which are null. */
static void write_list_in_one_call(hprof_writer *w, const void *ids, const setup *) {
    const size_t count = ((const id_sequence *)ids)->count;
    hprof_root(w, hprof_begin_node(w, LIST_ID, "list", 64 + 8 * count));
    hprof_add_elements(w, nullptr, count);
    hprof_end(w);
}

static void write_list_and_objects(hprof_writer *w, const void *ids, const setup *) {
    write_list(w, *(const id_sequence *)ids);
    for (hprof_id id; (id = hprof_next(w)) != 0;) {
        hprof_begin_node(w, id, "object", 32);
        hprof_end(w);
    }
}

static void report_list(const char *label, dump_fn *dump, id_sequence ids, double target) {
    const timing t =
        measure_memory(dump, &ids, (setup){.options.follow = dump == write_list_and_objects});
    print_time(label, ids.count, t);
    print_memory(t, target);
    end_row(t, 0);
}

void report_huge_list() {
    print_time_heading("One list of distinct objects, 32 bytes apart");
    puts(" | peak memory");
    report_list("20 million with follow, in order", write_list_and_objects,
                (id_sequence){IN_ORDER, 20'000'000}, 40);
    report_list("20 million with follow, in random order", write_list_and_objects,
                (id_sequence){SHUFFLED, 20'000'000}, 40);
    report_list("The open node alone, 1 million", write_list_alone,
                (id_sequence){IN_ORDER, 1'000'000}, 16);
    report_list("The open node alone, 20 million", write_list_alone,
                (id_sequence){IN_ORDER, 20'000'000}, 16);
    report_list("The open node alone, 100 million", write_list_alone,
                (id_sequence){IN_ORDER, 100'000'000}, 16);
    report_list("20 million nulls in one hprof_add_elements", write_list_in_one_call,
                (id_sequence){IN_ORDER, 20'000'000}, 16);
}
