/* Runs the recipes of docs/mapping.md, as they stand on that page, for RecipeTest.java:
 *
 *     recipes plain|blank PATH
 *
 * The heap has a record with a token as its key, a queue, and a leaked cycle that holds a buffer.
 * The Makefile extracts mapping_recipes.h from the page. */
#include "mapping_recipes.h"

#include <stdlib.h>

constexpr size_t CELL_COUNT = 10'000;

static Object token = {.kind = STRING, .size = 48, .count = 12, .text = "token-s3cr3t"};
static Object session = {.kind = LIST, .size = 64};
static Entry session_entry = {&token, &session};
static Object globals = {.kind = RECORD, .size = 96, .count = 1, .entries = &session_entry};

static Object parent, child;
static Object buffer = {.kind = LIST, .size = 1'000'000};
static Object *parent_items[] = {&child, &buffer};
static Object *child_items[] = {&parent};
static Object parent = {.kind = LIST, .size = 64, .count = 2, .items = parent_items};
static Object child = {.kind = LIST, .size = 64, .count = 1, .items = child_items};

/* The buffer precedes the cycle that holds it. */
const Object *get_next_allocated(const Object *previous) {
    static const Object *const allocated[] = {&buffer,  &globals, &parent,
                                              &session, &child,   nullptr};
    if (!previous)
        return allocated[0];
    size_t index = 0;
    while (allocated[index] != previous)
        index++;
    return allocated[index + 1];
}

static void write_long_queue(hprof_writer *w) {
    static Cell cells[CELL_COUNT];
    static const Queue queue = {cells};
    for (size_t i = 0; i < CELL_COUNT; i++)
        cells[i] = (Cell){.next = i + 1 < CELL_COUNT ? &cells[i + 1] : nullptr, .item = &session};
    write_queue(w, &queue);
    hprof_root(w, hprof_address(&queue));
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: recipes plain|blank PATH\n", stderr);
        return EXIT_FAILURE;
    }
    const hprof_options options = {.blank_arrays = strcmp(argv[1], "blank") == 0, .follow = true};
    hprof_writer *w = hprof_open_path(argv[2], &options);
    while (hprof_start_pass(w)) {
        write_root(w, "(globals)", &globals);
        write_long_queue(w);
        write_queued_objects(w);
        write_leaked_cycles(w);
    }
    const hprof_result result = hprof_close(w);
    if (result.status != HPROF_OK)
        fprintf(stderr, "recipes: %s\n", result.message);
    return result.status == HPROF_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
