/* replay DUMP...: writes each dump again in two ways, and exits with 1 on any difference.
 *
 *     raw      through the record buffer; the bytes must be the same
 *     typed    through the typed calls; the strict reader must find the same heap
 *
 * Both write to memory. The times run from open to close, and leave out parsing. */
#define _POSIX_C_SOURCE 200809L
#include "replay.h"

#include <stdlib.h>
#include <time.h>

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static bool report_writing(const char *mode, const hprof_result *result, double start) {
    double seconds = seconds_now() - start, megabytes = (double)result->size / 1e6;
    if (result->status == HPROF_OK)
        printf("  %-5s %8.2f MB in %7.2f ms, %5.0f MB/s\n", mode, megabytes, seconds * 1e3,
               megabytes / seconds);
    else
        printf("  %-5s failed: %s\n", mode, result->message);
    return result->status == HPROF_OK;
}

static bool replay_raw(const runtime *r) {
    double start = seconds_now();
    hprof_result result = write_raw(r);
    if (!report_writing("raw", &result, start))
        return false;
    const dump *d = r->original;
    const uint8_t *bytes = result.data;
    size_t same = 0;
    while (same < d->size && same < result.size && bytes[same] == d->bytes[same])
        same++;
    free(result.data);
    bool identical = same == d->size && same == result.size;
    if (!identical)
        printf("    the bytes differ from offset %zu\n", same);
    return identical;
}

static bool replay_typed(runtime *r) {
    double start = seconds_now();
    hprof_result result = write_typed(r);
    if (!report_writing("typed", &result, start))
        return false;
    dump *copy = dump_parse(result.data, (size_t)result.size);
    copy->owned = result.data;

    /* The ids are the original's, and so are its dangling references. */
    const char *fault = dump_check(copy, ALLOW_DANGLING_REFS | ALLOW_WIDE_ALIGNMENT);
    size_t differences = fault ? 0 : compare(r, copy);
    if (fault)
        printf("    the strict reader rejects it %s\n", fault);
    if (differences)
        printf("    %zu differences\n", differences);
    dump_free(copy);
    return !fault && !differences;
}

static void print_counts(const runtime *r) {
    const dump *d = r->original;
    size_t statics = 0, constants = 0, left_out = 0;
    for (size_t i = 0; i < d->class_count; i++) {
        statics += d->classes[i].static_count;
        constants += d->classes[i].constant_count;
    }
    for (size_t i = 0; i < d->object_count; i++)
        left_out += !r->objects_kept[i];
    printf("  1.0.%u, %u-byte ids: %zu classes, %zu statics, %zu objects, %zu roots, %zu threads, "
           "%zu traces\n",
           d->version, d->id_size, d->class_count, statics, d->object_count, d->root_count,
           d->thread_count, d->trace_count);
    if (left_out)
        printf("  raw only: %zu objects that repeat an id or have no class\n", left_out);
    if (constants)
        printf("  raw only: %zu constant pool entries, which no typed call writes\n", constants);
}

static bool replay(const char *path) {
    printf("%s\n", path);
    dump *original = dump_parse_file(path);
    bool same = false;
    if (original->error[0]) {
        printf("  %s\n", original->error);
    } else {
        runtime r = runtime_from(original);
        print_counts(&r);
        same = replay_raw(&r);
        same &= replay_typed(&r);
        runtime_free(&r);
    }
    dump_free(original);
    puts(same ? "  same" : "  FAILED");
    return same;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fputs("usage: replay DUMP...\n", stderr);
        return 2;
    }
    bool same = true;
    for (int i = 1; i < argc; i++)
        same &= replay(argv[i]);
    return !same;
}
