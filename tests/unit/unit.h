/* The library's source, for tests of its leaf modules. Include this first: the library sets feature
 * macros that must precede all system headers. */
#ifndef TESTS_UNIT_H
#define TESTS_UNIT_H

#include "hprof_writer.c" /* NOLINT(bugprone-suspicious-include): the modules are static */

#undef COUNT_OF
#include "support/fixtures.h"

/* What a leaf module gets from a writer: an error state, a lock and an allocator. */
typedef struct {
    hprof_result result;
    dump_lock lock;
    error_state error;
    memory_source source;
    allocator alloc;
    counting_allocator memory; /* Behind `alloc`, unless there is an arena. */
    size_t stop_count;         /* How often the error state has stopped the writer. */
} unit_fixture;

static inline void unit_count_stop(void *fixture) { ((unit_fixture *)fixture)->stop_count++; }

/* `arena` may be NULL. Misuse messages start with "unit: ". */
static inline void unit_init_with_arena(unit_fixture *u, void *arena, size_t arena_size) {
    *u = (unit_fixture){};
    alloc_init_source(&u->source, &(hprof_options){.reallocate = counting_reallocate,
                                                   .context = &u->memory,
                                                   .arena = arena,
                                                   .arena_size = arena_size});
    error_init(&u->error, &u->result, &u->lock, arena != nullptr, unit_count_stop, u);
    error_set_call(&u->error, "unit");
    alloc_init(&u->alloc, &u->source, &u->error);
}

static inline void unit_init(unit_fixture *u) { unit_init_with_arena(u, nullptr, 0); }

static inline void unit_fail_next_allocation(unit_fixture *u) {
    u->memory.fail_at = u->memory.requests + 1;
}

/* Frees the writer's pool, and expects this status and no block left. */
static inline void unit_finish(unit_fixture *u, hprof_status status) {
    alloc_free_pool(&u->alloc, &u->alloc.pool);
    if (u->result.status != status)
        fail_msg("status %d, not %d: \"%s\"", u->result.status, status, u->result.message);
    assert_int_equal(u->source.used_bytes, 0);
    assert_int_equal(u->memory.live_blocks, 0);
}

static inline void unit_assert_message_has(const unit_fixture *u, const char *fragment) {
    if (!strstr(u->result.message, fragment))
        fail_msg("no \"%s\" in \"%s\"", fragment, u->result.message);
}

#endif
