/* one_record PATH: writes a file with one raw record. It is C99, like the library, because it is
 * also linked for a microcontroller. */
#include "hprof_writer.h"

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: one_record PATH\n", stderr);
        return 2;
    }
    const hprof_options options = {.raw = true};
    hprof_writer *w = hprof_open_path(argv[1], &options);
    hprof_begin_record(w, HPROF_TAG_STRING, 0);
    hprof_put_id(w, 1);
    hprof_put_u1_list(w, (const uint8_t *)"main", 4);
    hprof_end(w);
    const hprof_result result = hprof_close(w);
    if (result.status != HPROF_OK)
        fprintf(stderr, "one_record: %s\n", result.message);
    return result.status != HPROF_OK;
}
