#include "path_layout.h"

#include "support/fixtures.h"

path_layout get_path_layout(const model *m, const dump *d) {
    size_t *offsets = allocate_array(m->plan.object_count, sizeof *offsets), first = d->size;
    for (const model_object *o = m->objects; o < m->objects + m->plan.object_count; o++) {
        const size_t offset = object_with_id(d, o->id)->offset;
        first = offset < first ? offset : first;
        if (o->write_index)
            offsets[o->write_index - 1] = offset;
    }
    path_layout layout = {.heap_size = d->size - first, .gap_left = dump_get_padding_size(d)};
    layout.table_size = first - layout.gap_left;
    for (size_t i = 1; i < m->pending_count; i++)
        layout.moved |= offsets[i] < offsets[i - 1];
    free(offsets);
    return layout;
}
