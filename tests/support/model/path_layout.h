/* How a dump to a path inserted its metadata, as far as the finished file shows it. */
#ifndef TESTS_PATH_LAYOUT_H
#define TESTS_PATH_LAYOUT_H

#include "model.h"

typedef struct {
    size_t
        table_size;   /* The bytes ahead of the model's first object, without the padding record. */
    size_t heap_size; /* The bytes from that object on. */
    size_t gap_left;  /* The bytes of the padding record. */
    bool moved;       /* The objects are not in the order in which they were written. */
} path_layout;

/* The dump must be that of the model's last write. */
path_layout get_path_layout(const model *m, const dump *d);

#endif
