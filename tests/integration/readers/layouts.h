/* The formats and id sizes that the Java tests pass to sample.c and scenarios.c by name. */
#ifndef TESTS_LAYOUTS_H
#define TESTS_LAYOUTS_H

#include "hprof_writer.h"

/* `layout` is "android" or "standard4"; any other name selects the standard format with 8-byte
 * ids. */
static inline hprof_options get_layout_options(const char *layout) {
    const bool is_android = strcmp(layout, "android") == 0;
    return (hprof_options){.format = is_android ? HPROF_ANDROID : HPROF_STANDARD,
                           .id_size = is_android || strcmp(layout, "standard4") == 0 ? 4 : 8};
}

#endif
