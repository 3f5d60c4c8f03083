/* Memory straight from the system. Define _DEFAULT_SOURCE before any header. */
#ifndef TESTS_PAGES_H
#define TESTS_PAGES_H

#include "fixtures.h"

#include <sys/mman.h>
#include <unistd.h>

/* Zeros between two pages that fault when touched. Only what is written to takes memory. */
typedef struct {
    uint8_t *start, *end;
} pages;

static inline size_t page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static inline pages pages_map(size_t at_least) {
    const size_t page = page_size(), size = (at_least + page - 1) / page * page;
    uint8_t *guard =
        mmap(NULL, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_true(guard != MAP_FAILED);
    assert_int_equal(mprotect(guard + page, size, PROT_READ | PROT_WRITE), 0);
    return (pages){guard + page, guard + page + size};
}

static inline void pages_unmap(pages p) {
    assert_int_equal(munmap(p.start - page_size(), (size_t)(p.end - p.start) + 2 * page_size()), 0);
}

#endif
