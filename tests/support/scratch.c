#define _POSIX_C_SOURCE 200809L
#include "fixtures.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

scratch scratch_create(void) {
    const char *parent = getenv("TMPDIR");
    scratch s;
    snprintf(s.directory, sizeof s.directory, "%s/hprof-test-XXXXXX", parent ? parent : "/tmp");
    assert_non_null(mkdtemp(s.directory));
    snprintf(s.path, sizeof s.path, "%s/heap.hprof", s.directory);
    return s;
}

static size_t visit_entries(const scratch *s, bool remove_them) {
    size_t count = 0;
    DIR *directory = opendir(s->directory);
    if (!directory) {
        fail_msg("cannot open %s", s->directory);
        return 0;
    }
    for (struct dirent *entry; (entry = readdir(directory));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        count++;
        char path[sizeof s->directory + sizeof entry->d_name];
        snprintf(path, sizeof path, "%s/%s", s->directory, entry->d_name);
        if (remove_them)
            assert_int_equal(remove(path), 0);
    }
    closedir(directory);
    return count;
}

size_t scratch_file_count(const scratch *s) { return visit_entries(s, false); }

void scratch_remove(const scratch *s) {
    visit_entries(s, true);
    assert_int_equal(rmdir(s->directory), 0);
}
