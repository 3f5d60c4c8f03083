/* Runs Peer.java on each JDK, and finds the fastest one's time. */
#define _GNU_SOURCE
#include "bench.h"

#include <glob.h>
#include <stdlib.h>

static char *javas[16];
static size_t java_count;
static const char *peer_classes;

static void add_java(const char *path) {
    char *real = realpath(path, nullptr);
    bool is_new = real && java_count < COUNT_OF(javas);
    for (size_t i = 0; is_new && i < java_count; i++)
        is_new = strcmp(javas[i], real) != 0;
    if (!is_new) {
        free(real);
        return;
    }
    printf("HotSpot: %s\n", real);
    javas[java_count++] = real;
}

void use_jdks(const char *classes, const char *patterns) {
    char *list = strdup(patterns);
    peer_classes = classes;
    for (char *pattern = strtok(list, " "); pattern && *classes; pattern = strtok(nullptr, " ")) {
        glob_t found;
        if (glob(pattern, 0, nullptr, &found) != 0)
            continue;
        for (size_t i = 0; i < found.gl_pathc; i++)
            add_java(found.gl_pathv[i]);
        globfree(&found);
    }
    free(list);
    if (!java_count)
        puts("No JDK was found, so there are no HotSpot figures.");
}

/* A JDK that lacks the jcmd option prints nothing. `best` is that of the JDKs before this one. */
static timing run_peer(const char *java, const heap *h, peer_setup peer, timing best) {
    char command[4096], line[256];
    timing t = {};
    snprintf(command, sizeof command,
             "%s'%s' -Xms4g -Xmx4g -XX:+UseG1GC -cp '%s' Peer %d %zu %d %f '%s' %s",
             peer.one_core ? "taskset -c 0 " : "", java, peer_classes, (int)h->kind, h->count,
             peer.runs ? peer.runs : RUNS, best.seconds, dump_path,
             peer.jcmd_option ? peer.jcmd_option : "");
    fflush(stdout);
    FILE *process = popen(command, "r"); /* NOLINT(bugprone-command-processor) */
    if (process && fgets(line, sizeof line, process)) {
        char *rest;
        t.seconds = strtod(line, &rest);
        t.bytes = strtod(rest, nullptr);
    }
    if (!process || pclose(process) != 0)
        exit_with_error(java, "the peer failed");
    return t;
}

/* The JDK that was fastest on the previous heap runs first, so that the others can stop early. */
timing time_hotspot(const heap *h, peer_setup peer) {
    static size_t fastest_index;
    const size_t first_index = fastest_index;
    timing best = {};
    for (size_t i = 0; i < java_count; i++) {
        const size_t index = (first_index + i) % java_count;
        const double previous_seconds = best.seconds;
        best = select_faster(best, run_peer(javas[index], h, peer, best));
        if (best.seconds != previous_seconds)
            fastest_index = index;
    }
    return best;
}

timing time_hotspot_cached(const heap *h) {
    static timing known[LATE_CLASSES];
    if (h->count != get_default_count(h->kind))
        return time_hotspot(h, (peer_setup){});
    if (!known[h->kind].seconds)
        known[h->kind] = time_hotspot(h, (peer_setup){});
    return known[h->kind];
}
