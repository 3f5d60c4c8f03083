/* One small object, written through each of the library's calls. */
#ifndef BENCH_CALLS_H
#define BENCH_CALLS_H

#include "bench.h"

typedef struct {
    hprof_id refs[2];
    int32_t numbers[4];
} Sample;

/* What a walker knows about the dump that it writes to. */
typedef struct {
    hprof_writer *w;
    hprof_id class_id; /* From declare_sample. */
    unsigned id_size;
} sample_dump;

typedef struct {
    const char *name;
    void (*write)(const sample_dump *d, hprof_id id, const Sample *s);
    bool is_node;       /* It is rejected after hprof_begin_heap. */
    bool needs_real_id; /* It does not take HPROF_NEW. */
} writing_call;

enum { CALL_COUNT = 13 };

extern const writing_call CALLS[CALL_COUNT];

hprof_id declare_sample(hprof_writer *w);

#endif
