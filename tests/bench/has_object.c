/* Times hprof_has_object on small and large sets of ids. */
#include "ids.h"

#if HAS_0_3_INTERFACE

constexpr size_t QUERY_COUNT = 4'000'000;

static hprof_writer *open_following() {
    hprof_writer *w = hprof_open_callback(discard_bytes, nullptr, &(hprof_options){.follow = true});
    hprof_begin_heap(w);
    hprof_root(w, hprof_array(w, HPROF_NEW, HPROF_INT8, nullptr, 0));
    return w;
}

/* Writes every other object, so half of the queries find one. Only the queries are timed. */
static timing query_ids(const void *input) {
    const id_sequence ids = *(const id_sequence *)input;
    hprof_writer *w = open_following();
    for (size_t i = 0; i < ids.count; i += 2)
        hprof_array(w, get_id(ids, i), HPROF_INT8, nullptr, 0);
    size_t found_count = 0;
    const double start = get_seconds();
    for (size_t done = 0; done < QUERY_COUNT; done += ids.count)
        for (size_t i = 0; i < ids.count; i++)
            found_count += hprof_has_object(w, get_id(ids, i));
    const timing t = {.seconds = get_seconds() - start};
    close_or_exit(w);
    if (found_count != QUERY_COUNT / 2)
        exit_with_error("hprof_has_object", "it did not find exactly half of the ids");
    return t;
}

typedef struct {
    id_sequence ids;
    bool queries;
} sweep;

/* Writes each object unless it is written already, as a sweep for leaked cycles does. */
static timing sweep_ids(const void *input) {
    const sweep s = *(const sweep *)input;
    const double start = get_seconds();
    hprof_writer *w = open_following();
    for (size_t i = 0; i < s.ids.count; i++) {
        const hprof_id id = get_id(s.ids, i);
        if (!s.queries || !hprof_has_object(w, id))
            hprof_array(w, id, HPROF_INT8, nullptr, 0);
    }
    close_or_exit(w);
    return (timing){.seconds = get_seconds() - start};
}

void report_has_object() {
    printf("\n%-24s %12s %12s %20s %12s\n", "hprof_has_object, in ns", "1,000 ids", "4 million",
           "a query and a write", "a write");
    for (id_pattern pattern = IN_ORDER; pattern <= SPARSE; pattern++) {
        const id_sequence few = {pattern, 1000}, many = {pattern, QUERY_COUNT};
        const timing small = measure_best(query_ids, &few, SLOW_RUNS);
        const timing large = measure_best(query_ids, &many, SLOW_RUNS);
        const timing swept = measure_best(sweep_ids, &(sweep){many, true}, SLOW_RUNS);
        const timing written = measure_best(sweep_ids, &(sweep){many, false}, SLOW_RUNS);
        printf("%-24s %12.1f %12.1f %20.1f %12.1f", get_pattern_label(pattern),
               get_nanoseconds_each(small, QUERY_COUNT), get_nanoseconds_each(large, QUERY_COUNT),
               get_nanoseconds_each(swept, QUERY_COUNT),
               get_nanoseconds_each(written, QUERY_COUNT));
        end_row(swept, 0);
    }
}

#endif
