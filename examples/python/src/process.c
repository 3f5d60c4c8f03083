/* What Linux reports about the process's memory. */
#include "dumper.h"

typedef struct {
    uintptr_t start, end;
    bool is_anonymous;
} Mapping;

uint64_t read_resident_size() {
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file)
        return 0;
    char line[256];
    const char *second_column = fgets(line, sizeof line, file) ? strchr(line, ' ') : nullptr;
    fclose(file);
    return second_column ? strtoull(second_column, nullptr, 10) * sysconf(_SC_PAGESIZE) : 0;
}

/* A line is "start-end permissions offset device inode path". Shared anonymous memory has the path
 * of a device, and only a file's path or a device's has a slash. */
static void parse_mapping(Dumper *dumper, const char *line) {
    char *rest;
    Mapping mapping = {.start = strtoull(line, &rest, 16)};
    mapping.end = strtoull(rest + 1, &rest, 16);
    const char *path = strchr(rest, '/');
    mapping.is_anonymous = !path || !strcmp(path, "/dev/zero (deleted)\n") ||
                           !strcmp(path, "/anon_hugepage (deleted)\n");
    /* Some of the kernel's [vvar] pages fault although they are listed as readable. */
    if (rest[1] == 'r' && !strstr(rest, "[vvar"))
        check_allocation(dumper, vector_append(&dumper->mappings, &mapping, sizeof mapping));
}

static void read_mappings(Dumper *dumper) {
    dumper->has_read_mappings = true;
    FILE *file = fopen("/proc/self/maps", "re");
    if (!file)
        return;
    char *line = nullptr;
    for (size_t capacity = 0; getline(&line, &capacity, file) > 0;)
        parse_mapping(dumper, line);
    free(line);
    fclose(file);
}

/* Returns the index of the first mapping that ends after `address`. */
static size_t find_mapping(Dumper *dumper, uintptr_t address) {
    if (!dumper->has_read_mappings)
        read_mappings(dumper);
    const Mapping *mappings = dumper->mappings.items;
    size_t low = 0, high = dumper->mappings.count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (mappings[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static size_t count_mapped_bytes(Dumper *dumper, uintptr_t start, uintptr_t end, bool with_files) {
    if (start >= end)
        return 0;
    size_t count = 0;
    for (size_t i = find_mapping(dumper, start); i < dumper->mappings.count; i++) {
        const Mapping *mapping = (Mapping *)dumper->mappings.items + i;
        if (mapping->start >= end)
            break;
        if (with_files || mapping->is_anonymous)
            count += Py_MIN(end, mapping->end) - Py_MAX(start, mapping->start);
    }
    return count;
}

bool is_readable(Dumper *dumper, const void *start, size_t size) {
    return count_mapped_bytes(dumper, (uintptr_t)start, (uintptr_t)start + size, true) == size;
}

size_t count_anonymous_bytes(Dumper *dumper, uintptr_t start, uintptr_t end) {
    return count_mapped_bytes(dumper, start, end, false);
}
