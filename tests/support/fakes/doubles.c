#include "doubles.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void insist(bool holds, const char *complaint) {
    if (!holds) {
        fprintf(stderr, "%s\n", complaint);
        abort();
    }
}

void *counting_reallocate(void *allocator, void *block, size_t old_size, size_t new_size) {
    counting_allocator *a = allocator;
    insist(block || !old_size, "reallocate: a new block has an old size");
    insist(old_size <= a->live_bytes, "reallocate: the old size is more than was allocated");
    if (!new_size) {
        a->live_blocks -= block != NULL;
        a->live_bytes -= old_size;
        free(block);
        return NULL;
    }
    bool is_new = !block;
    bool refuse = ++a->requests == a->fail_at || (a->failures && a->keep_failing);
    void *moved = refuse ? NULL : realloc(block, new_size);
    if (!moved) {
        a->failures++;
        return NULL;
    }
    a->live_blocks += is_new;
    a->live_bytes += new_size - old_size;
    if (a->live_bytes > a->peak_bytes)
        a->peak_bytes = a->live_bytes;
    return moved;
}

int capture_write(void *output, const void *bytes, size_t size) {
    capture *c = output;
    insist(size, "write: the size is 0");
    insist(!c->fail_at || c->calls < c->fail_at, "write: called again after it failed");
    if (++c->calls == c->fail_at)
        return c->error ? c->error : ENOSPC;
    if (size > c->capacity - c->size) {
        c->capacity = 2 * c->size + size;
        uint8_t *moved = realloc(c->data, c->capacity);
        insist(moved, "write: out of memory");
        c->data = moved;
    }
    memcpy(c->data + c->size, bytes, size);
    c->size += size;
    return 0;
}

int discard_write(void *byte_count, const void *bytes, size_t size) {
    (void)bytes;
    if (byte_count)
        *(uint64_t *)byte_count += size;
    return 0;
}
