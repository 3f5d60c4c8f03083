/* check_dumps FILE...: fails unless the strict parser accepts each file. */
#include "support/parser/dump.h"

#include <stdio.h>

int main(int argc, char **argv) {
    bool all_valid = argc > 1;
    for (int i = 1; i < argc; i++) {
        dump *d = dump_parse_file(argv[i]);
        const char *error = dump_check(d, 0);
        if (error)
            fprintf(stderr, "%s: %s\n", argv[i], error);
        all_valid = all_valid && !error;
        dump_free(d);
    }
    return !all_valid;
}
