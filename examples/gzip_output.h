/* An output for hprof_open_callback that compresses a dump as it is written. Copy this file and
 * gzip_output.c into your project, and link with ISA-L (-lisal; Debian: libisal-dev).
 *
 *     gzip_output *gzip = gzip_output_create(file);
 *     hprof_writer *w = hprof_open_callback(gzip_output_write, gzip, &options);
 *     while (hprof_start_pass(w))
 *         walk_heap(w, vm);
 *     hprof_result result = hprof_close(w);
 *     gzip_output_destroy(gzip);
 *
 * The stream is a sequence of gzip members, as HotSpot's is, and the first states their maximum
 * size. Eclipse MAT opens such a file if its name ends in .hprof.gz; other readers need gunzip. */
#ifndef GZIP_OUTPUT_H
#define GZIP_OUTPUT_H

#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gzip_output gzip_output;

/* Returns an output for one dump to `file`, which must be in binary mode. It takes about 1.4 MiB,
 * in one allocation. If that fails it returns NULL, with which the dump fails with ENOMEM. */
gzip_output *gzip_output_create(FILE *file);

/* An hprof_write_fn whose context is a gzip_output. Each call writes and flushes whole members, so
 * hprof_close reports any write error, and nothing remains to be written after it. */
int gzip_output_write(void *context, const void *bytes, size_t size);

/* Frees the output, which may be NULL. The file stays open. */
void gzip_output_destroy(gzip_output *gzip);

#ifdef __cplusplus
}
#endif
#endif
