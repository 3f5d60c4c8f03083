/* Small dumps for the tests of a leak detector or a parser, written into the current directory.
 *
 * Each has the same bytes on every run and platform, because
 *   - the time is fixed;
 *   - ids are constants or generated ids, never addresses;
 *   - a call that generates an id has a statement of its own. C leaves the order of evaluation open
 *     among arguments and among initializers, and compilers do differ. */
#include "hprof_writer.h"

#include <stdlib.h>

static const hprof_options STANDARD = {.time_ms = 1};

static void declare_statics(hprof_writer *w, const char *class_name,
                            const hprof_named_value *values, size_t count) {
    hprof_class(w,
                &(hprof_class_info){.name = class_name, .statics = values, .static_count = count});
}

/* LeakCanary's Shark reports Cache.lastActivity. It reads the Build classes to choose which of
 * Android's own leaks to look for, and fails without them. */
static hprof_result create_activity_leak() {
    hprof_writer *w = hprof_open_memory(&(hprof_options){.format = HPROF_ANDROID, .time_ms = 1});
    hprof_value text = hprof_ref(hprof_string(w, HPROF_NEW, "test", 4));
    declare_statics(w, "android.os.Build", HPROF_VALUES({"MANUFACTURER", text}, {"ID", text}));
    declare_statics(w, "android.os.Build$VERSION", HPROF_VALUES({"SDK_INT", hprof_int32(34)}));
    hprof_id activity = hprof_object(w, HPROF_NEW, "android.app.Activity",
                                     HPROF_VALUES({"mDestroyed", hprof_bool(true)}));
    declare_statics(w, "com.example.Cache", HPROF_VALUES({"lastActivity", hprof_ref(activity)}));
    return hprof_close(w);
}

/* The first node is referred to before it is written, so its id is generated first. */
static hprof_result create_cycle() {
    hprof_writer *w = hprof_open_memory(&STANDARD);
    hprof_id first = hprof_new_id(w);
    hprof_id second = hprof_object(w, HPROF_NEW, "Node", HPROF_VALUES({"next", hprof_ref(first)}));
    hprof_object(w, first, "Node", HPROF_VALUES({"next", hprof_ref(second)}));
    hprof_root(w, first);
    return hprof_close(w);
}

/* Nothing has the id 0xBAD0. Only `check` would reject that. */
static hprof_result create_dangling_reference() {
    hprof_writer *w = hprof_open_memory(&STANDARD);
    hprof_id node = hprof_object(w, HPROF_NEW, "Node", HPROF_VALUES({"next", hprof_ref(0xBAD0)}));
    hprof_root(w, node);
    return hprof_close(w);
}

/* It lacks the 9 bytes of the end record and the last 4 of the segment before it. */
static hprof_result create_truncated_dump() {
    hprof_result result = create_cycle();
    if (result.status == HPROF_OK)
        result.size -= 9 + 4;
    return result;
}

/* With `raw`, bytes put outside a record go out as they are, so a record's length can be wrong. */
static hprof_result create_wrong_length() {
    hprof_writer *w = hprof_open_memory(&(hprof_options){.raw = true});
    hprof_put_u1(w, HPROF_TAG_HEAP_DUMP_SEGMENT);
    hprof_put_u4(w, 0); /* The time. */
    hprof_put_u4(w, 5); /* The length, where 9 bytes follow. */
    hprof_put_u1(w, HPROF_TAG_ROOT_UNKNOWN);
    hprof_put_id(w, 0x1000);
    hprof_begin_record(w, HPROF_TAG_HEAP_DUMP_END, 0);
    hprof_end(w);
    return hprof_close(w);
}

static void save_dump(const char *path, hprof_result result) {
    if (result.status != HPROF_OK) {
        fprintf(stderr, "%s: %s\n", path, result.message);
        exit(1);
    }
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(result.data, (size_t)result.size, 1, file) != 1 || fclose(file) != 0) {
        perror(path);
        exit(1);
    }
    free(result.data);
}

int main() {
    save_dump("activity-leak.hprof", create_activity_leak());
    save_dump("cycle.hprof", create_cycle());
    save_dump("dangling-reference.hprof", create_dangling_reference());
    save_dump("truncated.hprof", create_truncated_dump());
    save_dump("wrong-length.hprof", create_wrong_length());
    return 0;
}
