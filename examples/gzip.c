/* Compressing a dump as it is written, with the output in gzip_output.c. The walk runs twice, so
 * the uncompressed dump is never stored, and the only file is the compressed one.
 *
 *     cc -O2 -I. examples/gzip.c examples/gzip_output.c hprof_writer.c -lisal
 *     ./a.out heap.hprof.gz [NODE_COUNT]     a path of "-" is the standard output */
#define _POSIX_C_SOURCE 200809L
#include "gzip_output.h"
#include "hprof_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct Node {
    struct Node *left, *right;
    int64_t key;
} Node;

static void walk_heap(hprof_writer *w, const Node *root) {
    hprof_root(w, hprof_address(root));
    for (hprof_id id; (id = hprof_next(w)) != 0;) {
        const Node *node = (const Node *)(uintptr_t)id;
        hprof_begin_node(w, id, "vm.Node", sizeof *node);
        hprof_add_named(w, "left", hprof_ref(hprof_address(node->left)));
        hprof_add_named(w, "right", hprof_ref(hprof_address(node->right)));
        hprof_add_named(w, "key", hprof_int64(node->key));
        hprof_end(w);
    }
}

static hprof_result dump_heap(FILE *file, const Node *root) {
    gzip_output *gzip = gzip_output_create(file);
    hprof_writer *w =
        hprof_open_callback(gzip_output_write, gzip, &(hprof_options){.follow = true});
    while (hprof_start_pass(w))
        walk_heap(w, root);
    const hprof_result result = hprof_close(w);
    gzip_output_destroy(gzip);
    return result;
}

/* A dump holds secrets, so the file is new and only its owner can read it. */
static FILE *create_private_file(const char *path) {
    const int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return descriptor < 0 ? nullptr : fdopen(descriptor, "wb");
}

/* Returns a complete binary tree, whose keys count up level by level. */
static Node *create_tree(size_t count) {
    Node *nodes = calloc(count, sizeof *nodes);
    if (!nodes)
        abort();
    for (size_t i = 1; i < count; i++) {
        Node *parent = &nodes[(i - 1) / 2];
        *(i % 2 ? &parent->left : &parent->right) = &nodes[i];
        nodes[i].key = (int64_t)i;
    }
    return nodes;
}

int main(int argc, char **argv) {
    const char *path = argc > 1 ? argv[1] : "heap.hprof.gz";
    const size_t count = argc > 2 ? strtoul(argv[2], nullptr, 10) : 1'000'000;
    if (count == 0) {
        fputs("usage: gzip PATH [NODE_COUNT], where NODE_COUNT is at least 1\n", stderr);
        return 2;
    }
    const bool uses_stdout = strcmp(path, "-") == 0;
    FILE *file = uses_stdout ? stdout : create_private_file(path);
    if (!file) {
        perror(path);
        return 1;
    }
    Node *root = create_tree(count);
    const hprof_result result = dump_heap(file, root);
    free(root);
    if (fclose(file) == 0 && result.status == HPROF_OK)
        return 0;
    fprintf(stderr, "heap dump: %s\n",
            result.status != HPROF_OK ? result.message : strerror(errno));
    if (!uses_stdout)
        unlink(path);
    return 1;
}
