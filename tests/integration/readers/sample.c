/* Writes a model's heap for SampleTest.java, in any layout and by any of five methods, and prints
 * what a reader must show for it:
 *
 *     sample standard8|standard4|android streamed|workers|jvm|dynamic|moved PATH
 *
 * "jvm" declares java.lang's classes itself. "dynamic" follows a heap with nodes. "moved" declares
 * so many classes after the objects that the writer has to move segments. */
#include "facts.h"
#include "layouts.h"

#include <stdlib.h>

enum { OBJECTS = 3000, WEAK_REFERENCE = 0x3000, REFERENT_SIZE = 1000 };

/* The workers take turns on one thread. */
static void skip_locking([[maybe_unused]] void *context) {}

/* The heap fills more than one buffer. It is tree-like because VisualVM gets retained sizes wrong
 * where a dead object refers to a live one, and where a root has exactly one holder.
 *
 * In the Android format its arrays are small. A large one can have a segment to itself, and if
 * `hprof-conv -z` leaves that segment empty, VisualVM rejects the file. */
static model_plan make_plan(const char *layout, const char *method) {
    const bool is_dynamic = strcmp(method, "dynamic") == 0, is_moved = strcmp(method, "moved") == 0;
    hprof_options options = get_layout_options(layout);
    options.time_ms = 1'700'000'000'123;
    options.lock = options.unlock = skip_locking;
    options.follow = is_dynamic;
    return (model_plan){.options = options,
                        .object_count = OBJECTS,
                        .spooled_count = is_dynamic || is_moved ? OBJECTS : 0,
                        .worker_count = strcmp(method, "workers") == 0 ? 2 : 0,
                        .usual_array = 1200,
                        .largest_array = options.format == HPROF_ANDROID ? 3000 : 100000,
                        .widest_class = 30,
                        .extra_classes = is_moved ? 500 : 0,
                        .compressed = options.id_size == 4,
                        .nodes = is_dynamic,
                        .tree_like = true,
                        .own_java_lang = strcmp(method, "jvm") == 0,
                        .record = true};
}

static void write_weak_reference(hprof_writer *w) {
    hprof_set_heap(w, HPROF_HEAP_APP);
    const hprof_id referent = hprof_array(w, HPROF_NEW, HPROF_INT8, nullptr, REFERENT_SIZE);
    hprof_root(w, hprof_object(w, WEAK_REFERENCE, "java.lang.ref.WeakReference",
                               HPROF_VALUES({"referent", hprof_ref(referent)})));
}

int main(int argc, char **argv) {
    if (argc != 4)
        return 2;
    const model_plan plan = make_plan(argv[1], argv[2]);
    model *m = model_create(&plan, (uint64_t)argv[1][strlen(argv[1]) - 1] << 8 | argv[2][0]);
    hprof_writer *w = hprof_open_path(argv[3], &plan.options);
    model_write(m, w, ANY_METHOD);
    write_weak_reference(w);
    const hprof_result result = hprof_close(w);
    dump *d = dump_parse_file(argv[3]);
    const char *fault = result.status == HPROF_OK ? dump_check(d, 0) : result.message;
    if (fault)
        fprintf(stderr, "sample: %s\n", fault);
    else
        print_facts(m, d);
    const bool failed = fault != nullptr;
    dump_free(d);
    model_free(m);
    return failed;
}
