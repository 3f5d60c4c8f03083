/* The report.
 *
 *     bench DUMP_PATH PEER_CLASSES JAVA_PATTERNS BASELINE_PROGRAM [SECTION...]
 *     bench DUMP_PATH      as the baseline of another process; see baseline.c
 *
 * PEER_CLASSES and BASELINE_PROGRAM may be empty. */
#define _GNU_SOURCE
#include "bench.h"

#include <stdlib.h>
#include <unistd.h>

static const struct {
    const char *name;
    report_fn *report;
} SECTIONS[] = {
    /* These compare with HotSpot, if there is a JDK. */
    {"heaps", report_heaps},
    {"hard", report_hard_heaps},
    {"ways", report_write_methods},
    {"options", report_options},
    {"nodes", report_nodes},
    {"workers", report_workers},
    {"gzip", report_gzip},
    /* From here on, only `follow` starts a JVM. */
    {"outputs", report_outputs},
    {"new-ids", report_new_ids},
    {"cliffs", report_cliffs},
    {"shapes", report_shapes},
    {"shape-mix", report_shape_mix},
    {"dynamic", report_dynamic_heap},
    {"text", report_text},
    {"growth", report_growth},
    {"declaring", report_declaring},
    {"check", report_check},
    {"small", report_small_dump},
#if HAS_0_3_INTERFACE
    {"fork", report_fork},
    {"entries", report_entries},
    {"sizes", report_sizes},
    {"has-object", report_has_object},
    {"descriptors", report_descriptors},
    {"passes", report_passes},
#endif
    /* This and `passes` leave a large free block in malloc's heap, where a dump to memory would get
     * no huge pages. */
    {"follow", report_follow},
    /* These come last, because their gigabytes can keep the disk busy for a while. */
    {"huge-list", report_huge_list},
    {"node-growth", report_node_growth},
};

static report_fn *find_section(const char *name) {
    for (size_t i = 0; i < COUNT_OF(SECTIONS); i++)
        if (strcmp(SECTIONS[i].name, name) == 0)
            return SECTIONS[i].report;
    return nullptr;
}

/* `names` ends with a null pointer, in this function and the next. */
static void validate_names(char **names) {
    for (; *names; names++) {
        if (find_section(*names))
            continue;
        fprintf(stderr, "bench: there is no section \"%s\". The sections are:", *names);
        for (size_t i = 0; i < COUNT_OF(SECTIONS); i++)
            fprintf(stderr, " %s", SECTIONS[i].name);
        fputs(" python\n", stderr);
        exit(2);
    }
}

static bool is_selected(const char *section, char **names) {
    for (char **name = names; *name; name++)
        if (strcmp(*name, section) == 0)
            return true;
    return !names[0];
}

int main(int argc, char **argv) {
    if (argc != 2 && argc < 5)
        exit_with_error("usage",
                        "bench DUMP_PATH PEER_CLASSES JAVA_PATTERNS BASELINE_PROGRAM [SECTION...]");
    dump_path = argv[1];
    if (argc == 2) {
        serve_sections(find_section);
        return 0;
    }
    char **names = argv + 5;
    validate_names(names);
    setvbuf(stdout, nullptr, _IOLBF, 0);
    unlink(dump_path);
    use_jdks(argv[2], argv[3]);
    if (*argv[4])
        start_baseline(argv[4]);
    for (size_t i = 0; i < COUNT_OF(SECTIONS); i++) {
        if (!is_selected(SECTIONS[i].name, names))
            continue;
        const double start = get_seconds();
        begin_baseline_section(SECTIONS[i].name);
        SECTIONS[i].report();
        printf("(ONLY=%s took %.0f s)\n", SECTIONS[i].name, get_seconds() - start);
    }
    stop_baseline();
    return 0;
}
