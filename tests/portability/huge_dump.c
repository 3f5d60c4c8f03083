/* huge_dump [PATH]: writes a dump of more than 2 GiB, to the path or through a spool to stdout. Its
 * array is too big for one record, and for a 32-bit ssize_t. So many classes follow the array that
 * a path has to move it. */
#include "hprof_writer.h"

int main(int argc, char **argv) {
    const hprof_options options = {.time_ms = 1};
    hprof_writer *w =
        argc > 1 ? hprof_open_path(argv[1], &options) : hprof_open_file(stdout, &options);
    hprof_root(w, hprof_array(w, HPROF_NEW, HPROF_INT64, NULL, ((size_t)1 << 28) + 1000));
    for (int i = 0; i < 1000; i++)
        hprof_class(w, &(hprof_class_info){.name = "Late"});
    const hprof_result result = hprof_close(w);
    if (result.status != HPROF_OK)
        fprintf(stderr, "huge_dump: %s\n", result.message);
    return result.status != HPROF_OK || result.size <= INT32_MAX;
}
