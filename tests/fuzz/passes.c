/* The loop of hprof_start_pass. The second pass replays the steps of the first with changes. */
#include "fuzz.h"

/* Where in the input each step of a pass began. */
typedef struct {
    const uint8_t *starts[MAX_STEPS];
    size_t count;
} step_list;

/* Ids are written anew in each pass, except those of classes. */
bool start_pass(session *s) {
    if (!hprof_start_pass(s->w))
        return false;
    s->pass_count++;
    assert(s->pass_count <= 2);
    if (s->pass_count == 1) {
        s->walker_before_loop = s->walker;
        return true;
    }
    s->walker = s->walker_before_loop;
    index_free(&s->followed_ids);
    index_free(&s->used_ids);
    s->followed_ids = s->used_ids = (index_map){};
    return true;
}

/* Returns the index of the first step that failed, or SIZE_MAX. */
static size_t take_new_steps(session *s, step_list *steps, size_t max_count) {
    size_t failed_index = SIZE_MAX;
    while (steps->count < max_count && s->in.next < s->in.end) {
        steps->starts[steps->count++] = s->in.next;
        take_step(s);
        if (!hprof_ok(s->w) && failed_index == SIZE_MAX)
            failed_index = steps->count - 1;
    }
    return failed_index;
}

/* Takes a step from a copy of its bytes in which one argument differs. */
static void take_changed_step(session *s, const uint8_t *start, rng *r) {
    const uint8_t *const end = s->in.end;
    const size_t size = (size_t)(end - start), index = 1 + random_below(r, 8);
    uint8_t *copy = memcpy(allocate_block(&s->in, size), start, size);
    if (index < size)
        copy[index] = (uint8_t)random_bits(r);
    s->in.next = copy;
    s->in.end = copy + size;
    take_step(s);
    s->in.next = s->in.end = end;
}

static void repeat_step(session *s, const uint8_t *start) {
    s->in.next = start;
    take_step(s);
}

/* A seed of 0 repeats the steps as they were. Any other omits, repeats, moves and changes some. */
static void replay_steps(session *s, step_list *steps, size_t first, uint8_t seed) {
    rng r = {seed};
    const size_t change_period = 4 << seed % 4;
    for (size_t i = first; i < steps->count; i++) {
        const size_t later = i + random_below(&r, steps->count - i);
        const uint8_t *const start = steps->starts[i];
        switch (seed ? random_below(&r, change_period) : SIZE_MAX) {
        case 0: break;
        case 1:
            repeat_step(s, steps->starts[later]);
            repeat_step(s, start);
            break;
        case 2:
            repeat_step(s, steps->starts[later]);
            steps->starts[later] = start;
            break;
        case 3: take_changed_step(s, start, &r); break;
        default: repeat_step(s, start);
        }
    }
}

/* `check` and `follow` reject a dump that has no root, which would hide most of the others. */
static void add_root(const session *s) {
    if (s->checks && !s->has_raw_records)
        hprof_root(s->w, hprof_array(s->w, HPROF_NEW, HPROF_INT8, NULL, 1));
}

size_t walk_heap(session *s, size_t max_step_count, bool uses_loop) {
    step_list steps = {};
    const size_t early_count = uses_loop ? take_below(s, 4) : max_step_count;
    const uint8_t seed = take_byte(&s->in);
    size_t failed_index =
        take_new_steps(s, &steps, early_count < max_step_count ? early_count : max_step_count);
    if (!uses_loop)
        add_root(s);
    const size_t first = steps.count;
    for (bool is_first = true; uses_loop && start_pass(s); is_first = false) {
        if (is_first)
            failed_index = take_new_steps(s, &steps, max_step_count);
        else
            replay_steps(s, &steps, first, seed);
        close_workers(s);
        add_root(s);
    }
    return failed_index;
}
