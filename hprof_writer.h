/* hprof_writer: write HPROF heap dumps from any runtime. MIT licence; see LICENSE.
 *
 * Compile hprof_writer.c on its own, not as part of a unity build: it sets feature macros that must
 * precede all system headers. It is C99 or C++11 and needs only libc. You may define these for it:
 *
 *     HPROF_ASSERT(condition)   checks the library's invariants; by default it is empty
 *     HPROF_NO_SIMD             selects the portable loops
 *     HPROF_NO_OS               selects ISO C: no paths, no descriptors, and a spool from tmpfile
 *
 * This header is the reference manual. A dump holds objects, each with an id and a class, and
 * roots, the objects that are alive by definition. A reader, such as MAT or VisualVM, follows the
 * references from the roots. It says that an object retains the bytes that would be freed with it.
 * Here is a complete program:
 *
 *     #include "hprof_writer.h"
 *
 *     typedef struct Pair {
 *         struct Pair *next;
 *         int32_t weight;
 *     } Pair;
 *
 *     int main(void) {
 *         Pair last = {NULL, 2}, first = {&last, 1};
 *
 *         hprof_writer *w = hprof_open_path("heap.hprof", &(hprof_options){.follow = true});
 *         while (hprof_start_pass(w)) {
 *             hprof_root(w, hprof_address(&first));
 *             for (hprof_id id; (id = hprof_next(w)) != 0;) {
 *                 const Pair *pair = (const Pair *)(uintptr_t)id;
 *                 hprof_begin_node(w, id, "Pair", sizeof *pair);
 *                 hprof_add_named(w, "next", hprof_ref(hprof_address(pair->next)));
 *                 hprof_add_named(w, "weight", hprof_int32(pair->weight));
 *                 hprof_end(w);
 *             }
 *         }
 *         hprof_result result = hprof_close(w);
 *         if (result.status != HPROF_OK)
 *             fprintf(stderr, "heap dump: %s\n", result.message);
 *         return result.status != HPROF_OK;
 *     }
 *
 * That program writes nodes, which need no declarations and suit a dynamic runtime. If your objects
 * are C structs with fixed fields, hprof_class and hprof_instance are several times faster.
 *
 * Errors. The first error is kept, and hprof_close reports it, so you need to check only once.
 * After an error every call does nothing, and returns 0 if it returns an id or a serial. Any call
 * that writes can fail with HPROF_NO_MEMORY or HPROF_IO_ERROR. "Rejected" below means that the dump
 * fails with HPROF_MISUSE, as it does for a NULL pointer where the text gives NULL no meaning. A
 * NULL writer counts as one that ran out of memory. The library never aborts, prints or exits.
 *
 * Lifetimes. Names, descriptions and objects are copied during the call that passes them. Only the
 * FILE or descriptor, the contexts and the arena must last until hprof_close. Objects, elements and
 * text need no alignment.
 *
 * Threads. One thread at a time may use a writer; hprof_worker makes a writer for another thread.
 * Separate dumps share nothing. A thread may not be cancelled inside a call, and a callback may not
 * call the library on the dump that called it.
 *
 * Limits. Input past these limits is rejected at once:
 *
 *     own fields of a class; its statics         32,767 each
 *     a name (a node's are truncated instead)    16 MiB
 *     frames of a stack                          16,777,216
 *     an array, block, node or string            1 TiB
 *     an instance, a raw record                  2 GiB less 64 bytes (with `raw`, 4 GiB less 64)
 *     an id, with 4-byte ids                     0xFFFFFFFF; by default all passes get 2^27 ids
 *
 * Memory. The library holds its tables of names, classes and traces, and under 3 MiB of buffers (a
 * worker: about 1 MiB). Its memory grows with the heap only for `check` and `follow`, for output to
 * memory, and where this header says that something stays in memory. */
#ifndef HPROF_WRITER_H
#define HPROF_WRITER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define HPROF_VERSION "0.3.0"
#define HPROF_VERSION_MAJOR 0
#define HPROF_VERSION_MINOR 3
#define HPROF_VERSION_PATCH 0

#ifdef __GNUC__
#define HPROF_MUST_USE __attribute__((warn_unused_result))
#else
#define HPROF_MUST_USE
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Opening and closing ------------------------------------------------------------------- */

typedef struct hprof_writer hprof_writer;
typedef uint64_t hprof_id;     /* Identifies an object or class; usually its address. 0 is null. */
typedef uint32_t hprof_serial; /* Identifies a thread or a stack trace. 0 is none. */

typedef enum {
    HPROF_STANDARD, /* Version 1.0.2, as HotSpot writes it: for MAT, VisualVM and Shark. */
    HPROF_ANDROID,  /* Version 1.0.3, as ART writes it: for Android's tools. 4-byte ids only. */
    HPROF_LEGACY    /* Version 1.0.1. Only with `raw`. */
} hprof_format;

/* Zero is the default for every member, and a NULL pointer gives all the defaults. */
typedef struct {
    hprof_format format;
    unsigned id_size; /* 4 or 8. The default is 8, or 4 for HPROF_ANDROID. */

    /* The time in the file's header, in milliseconds since 1970. The default is now, or 0 with
     * `raw`. Set it to get the same bytes on each run. */
    uint64_t time_ms;

    /* The writer generates ids for objects that have no address. They are first_id + 8n. The
     * default is 0x7F00000000000000, or 0xC0000007 with 4-byte ids, and neither range holds an
     * aligned address. Choose a range that you do not use. If your own ids collide with generated
     * ones, the dump is rejected, at the latest by hprof_close. (Without `check` or `follow`, each
     * id from hprof_new_id that you never write can hide one such collision.) */
    hprof_id first_id;

    /* Keeps secrets out of the dump, which still has its references and sizes. Primitive arrays and
     * text hold zeros, and so does every number in a node, an instance or a static. The keys of
     * hprof_add_entry are omitted, and threads are numbered instead of named.
     *
     * These stay: ids; the names of classes and fields, those of hprof_add_named among them; stack
     * frames; boolean fields; the numbers that readers need (a String's coder, count and offset,
     * StringUTF16's statics, and Android's SDK_INT); and hprof_name's text and top-level records.
     * Rejected with `raw`. */
    bool blank_arrays;

    /* Rejects an id that is written twice, a reference or root to an id that is never written, and
     * a dump that has objects but no root, thread or reference static. Use it while you develop a
     * walker. It takes a few bytes an object, or up to 52 where ids are far apart. In a large dump
     * a repeated id may be reported a few calls late. hprof_close reports the other two. */
    bool check;

    /* Writes only the file's header and your raw records, in your order. The calls at the end of
     * this header work, except hprof_begin_subrecord; those for classes, objects and roots are
     * rejected. */
    bool raw;

    /* The allocator; the default is realloc and free. `block` is NULL for a new block, and a
     * new_size of 0 frees the block. When there is no memory, return NULL and leave the block. */
    void *(*reallocate)(void *context, void *block, size_t old_size, size_t new_size);

    /* Memory for the library to use in place of any allocator. With an arena and a descriptor or a
     * callback, the library calls only write, clock_gettime, memcpy and the like, so it works in a
     * signal handler and after malloc has failed. An arena has no spool: to a FILE, a descriptor or
     * a callback, write objects inside the loop of hprof_start_pass, or after hprof_begin_heap.
     *
     * To size an arena, see peak_memory in hprof_result. Or add these up:
     *
     *     48 KiB, plus 1 KiB for each class, thread, trace and distinct frame,
     *     plus 384 bytes for each field and static,
     *     plus 64 for each field that a class inherits and each frame of each stack,
     *     plus 32 for each byte of their names;
     *     for nodes, blocks or sized text, 64 KiB; for each shape of node, 8 KiB, plus 1 KiB for
     *     each key and 128 bytes for each byte of its class name and keys;
     *     32 KiB for each worker that is open at one time;
     *     for `check` or `follow`, 48 KiB, plus either 128 bytes for each object, or 400 bytes for
     *     each aligned 8 KiB of ids that holds an object, times the number of different values that
     *     the ids' low four bits have. For a heap from malloc that is a twentieth of its extent;
     *     and half as much again in all, if objects come before hprof_begin_heap.
     *
     * An open raw record, and with workers an open array, come on top. An eighth of the arena, up
     * to 1 MiB, becomes the output buffer, so 8 MiB gives full speed. Workers share at most half of
     * what is then free. Too small an arena gives HPROF_NO_MEMORY. */
    void *arena;
    size_t arena_size;

    /* The lock that hprof_worker needs; a plain mutex will do. The library never holds it between
     * two calls. Of your code, only the write and reallocate callbacks run under it. */
    void (*lock)(void *context);
    void (*unlock)(void *context);

    void *context; /* Passed to reallocate, lock and unlock. */

    /* Does what `check` does, and also queues the ids that are referred to, for hprof_next. It
     * takes about a fortieth of the memory that the objects lie in, or that much for each tag that
     * their ids carry in the low four bits. */
    bool follow;

    /* The quota for the tables of nodes' shapes; see hprof_begin_node. The default is 32 MiB. With
     * an arena, the tables also take no more than about half of that. */
    size_t max_shape_bytes;
} hprof_options;

/* An output of your own. It must write all the bytes and return 0, or return an errno value, after
 * which it is not called again. The size is never 0. A call can end anywhere in a record. */
typedef int hprof_write_fn(void *context, const void *bytes, size_t size);

/* The five calls that open a dump return NULL only when memory has run out. You need not test for
 * that: go on as usual, and hprof_close reports whatever went wrong in opening. */

/* Opens a dump to a new file. This is the fastest output. The file system must allow writes at any
 * offset, unless you call hprof_begin_heap first; where it does not, use hprof_open_fd.
 *
 * The dump is written to hprof-PID-N.part in the same directory, and takes its name only when it is
 * complete. A failed dump is removed, so only a killed process leaves a partial file. The directory
 * is the one that the path leads to now, even if it is renamed later. The file is not synced, so a
 * power cut soon after can still lose it. Its mode is 0600, except on WASI, exFAT and some FUSE
 * mounts. On Windows the path is in the process's code page, and the directory's permissions apply.
 *
 * An existing file is never replaced: the dump fails with EEXIST, or EISDIR for a directory. If a
 * complete dump cannot take its name, it fails too, but keeps the temporary name, which the message
 * gives. It fails with EFBIG past RLIMIT_FSIZE, and with ENOSYS on a system without POSIX files.
 *
 * Only the process that opened the dump can write or publish it. In a forked child the writer fails
 * and leaves the file to the parent, so open the dump after the fork. */
hprof_writer *hprof_open_path(const char *path, const hprof_options *options);

/* The next three outputs are streams, which receive the dump's bytes in order. Walk the heap in the
 * loop of hprof_start_pass, and they need no temporary file.
 *
 * What a stream has received cannot be taken back. If the dump fails, the writer ends it with a
 * truncated record where it can. MAT, VisualVM, Shark and ahat reject such a file, but the JDK's,
 * Android Studio's and Perfetto's parsers show a part of it, so discard a failed dump. Signals that
 * writing raises, such as SIGPIPE, are yours to handle. */

/* Opens a dump to a file descriptor, such as a pipe's or a socket's, which is never sought or
 * closed. Writes resume after EINTR and short counts, and wait if the descriptor is non-blocking.
 * On Windows it is a descriptor of the C runtime, and is put into binary mode. It fails with ENOSYS
 * on a system without descriptors. */
hprof_writer *hprof_open_fd(int descriptor, const hprof_options *options);

/* Opens a dump to a FILE, which is flushed but never sought or closed. On Windows the FILE is put
 * into binary mode. stdio cannot resume a write, so EINTR fails the dump, as does an error flag
 * that was already set. */
hprof_writer *hprof_open_file(FILE *file, const hprof_options *options);

/* Opens a dump that is passed to your function. */
hprof_writer *hprof_open_callback(hprof_write_fn *write, void *context,
                                  const hprof_options *options);

/* Opens a dump in memory, which hprof_close returns. Rejected with an arena. */
hprof_writer *hprof_open_memory(const hprof_options *options);

typedef enum {
    HPROF_OK,
    HPROF_IO_ERROR,
    HPROF_NO_MEMORY,
    HPROF_MISUSE,
    HPROF_ABORTED
} hprof_status;

typedef struct {
    hprof_status status;
    char message[256]; /* The call, the cause, the values concerned, and a fix. */
    hprof_id id;       /* The object or class at fault, or 0. */
    int os_error;      /* errno of the failed operation, or 0. */
    uint64_t size;     /* Bytes in the dump; after a failure, those that a stream has received. */

    /* From hprof_open_memory: exactly `size` bytes, yours to free with free() or your reallocate.
     * NULL on failure. */
    void *data;

    /* The nodes that lost their class name, keys or numbers; see hprof_begin_node. */
    uint64_t degraded_node_count;

    /* The most bytes that the library held at one time. An arena of twice this size, plus 64 KiB,
     * holds the dump. With six times this size it also leaves enough quota for the shapes. */
    size_t peak_memory;
} hprof_result;

/* Completes the dump, or cleans up after a failed one, and frees the writer. It is rejected, but
 * still cleans up, while an object, a record or a worker is open, and if a second pass is due. */
HPROF_MUST_USE hprof_result hprof_close(hprof_writer *w);

/* Returns false once the dump has failed, so that a long walk can stop early. */
bool hprof_ok(const hprof_writer *w);

/* Returns the size of the dump so far, for showing progress. In the first of two passes it counts
 * the discarded objects too, and the second pass counts them anew. Class dumps and stacks count
 * from hprof_begin_heap or the second pass on, a node from its hprof_end, and another worker's
 * objects once that worker has written them out. */
uint64_t hprof_size(const hprof_writer *w);

/* Passes the output all the whole records that need not wait. Before hprof_begin_heap or the second
 * pass those are the names; later, the objects. If an object is open, the objects go out at its
 * hprof_end. */
void hprof_flush(hprof_writer *w);

/* Fails the dump with HPROF_ABORTED. You must still call hprof_close. */
void hprof_abort(hprof_writer *w);

/* ---- Passes and workers -------------------------------------------------------------------- */

/* Readers need the metadata, that is all names, classes and stacks, ahead of the objects, but most
 * walkers discover it as they go. The writer has three ways to put the two in order:
 *
 * - To a path or memory, it inserts the metadata at the end. That costs almost no time, and under
 *   64 KiB or 1% of the file. Raw records that follow objects stay in memory until then.
 * - To a stream, it has you walk the heap twice, through hprof_start_pass.
 * - To a stream without that loop, objects past the first MiB wait in a spool. That halves the
 *   speed, and takes as much space as the dump, which on a tmpfs is memory. The spool is a private,
 *   unlinked file in the directory that TMPDIR names, or else in /var/tmp (on Windows, in TEMP).
 *
 * A walker that can declare everything first needs none of them; see hprof_begin_heap. */

/* Starts the next walk over the heap, or returns false if none is needed or the dump has failed:
 *
 *     while (hprof_start_pass(w))
 *         walk_heap(w, vm);
 *
 * The loop runs once to a path or memory, and once if hprof_begin_heap precedes the first object
 * and root. Otherwise it runs twice, at any heap size: the first pass learns the metadata and
 * discards the objects, and the second writes them.
 *
 * Make the same calls in each pass, those that declare classes, threads and traces too. Their ids
 * and serials stay the same, but hprof_has_class, hprof_find_class, hprof_has_object and hprof_next
 * start afresh. Each pass generates its own ids for objects, so keep none from the first pass for
 * the second. Whatever you declare or get from hprof_new_id before the loop holds for both.
 *
 * The passes may differ. The dump has the objects, roots, statics and threads' objects of the
 * second. From the first it has the top-level raw records, and the statics of any class that the
 * second does not declare. A node whose shape or class name is new in the second pass is degraded,
 * as it is past the quota. A new class, thread, trace or name is rejected.
 *
 * Rejected while an object, a record or a worker is open, and if an object or root precedes both
 * the loop and hprof_begin_heap. */
bool hprof_start_pass(hprof_writer *w);

/* In the second pass, returns the size that the dump will have, going by the first; otherwise 0.
 * Compare it with hprof_size for a percentage, or with the free space. It is usually within 1%. */
uint64_t hprof_expected_size(const hprof_writer *w);

/* Promises that no new name, class, thread, trace or node will follow; from here on they are
 * rejected. Objects then go straight to any output. The call is optional, and a second one does
 * nothing. It is rejected while anything is open. */
void hprof_begin_heap(hprof_writer *w);

/* Returns a writer of objects and roots for one more thread. It starts with the parent's heap and
 * trace. Create and close it on the parent's thread, and close it before the parent, even if it was
 * rejected. A failure in any writer fails the dump; the other writers see that when they next write
 * out their buffer, or are closed.
 *
 * Workers that are open at the same time may leave up to a third of the generated ids unused.
 *
 * Rejected before hprof_begin_heap, without a lock, with `check` or `follow`, and on a worker. */
hprof_writer *hprof_worker(hprof_writer *w);

/* ---- Values -------------------------------------------------------------------------------- */

/* The numbers up to HPROF_INT64 are the format's own type codes. HPROF has no unsigned types:
 * use the signed one of the same size. */
typedef enum {
    HPROF_REF = 2,  /* A reference; in your memory, an hprof_id. */
    HPROF_BOOL = 4, /* One byte. */
    HPROF_CHAR16,
    HPROF_FLOAT32,
    HPROF_FLOAT64,
    HPROF_INT8,
    HPROF_INT16,
    HPROF_INT32,
    HPROF_INT64,
    HPROF_POINTER, /* A reference; in your memory, a pointer. */
    HPROF_REF32    /* A reference; in your memory, a uint32_t. Written as it is stored. */
} hprof_type;

typedef struct {
    uint64_t bits;
    hprof_type type;
} hprof_value;

/* Returns the id for an address. */
static inline hprof_id hprof_address(const void *p) { return (uintptr_t)p; }

/* These make values. hprof_ref is right for a field of any of the three reference types. */
/* clang-format off */
static inline hprof_value hprof_ref(hprof_id v)    { hprof_value r = {v, HPROF_REF}; return r; }
static inline hprof_value hprof_bool(bool v)       { hprof_value r = {v, HPROF_BOOL}; return r; }
static inline hprof_value hprof_char16(uint16_t v) { hprof_value r = {v, HPROF_CHAR16}; return r; }
static inline hprof_value hprof_int8(int8_t v)     { hprof_value r = {(uint8_t)v, HPROF_INT8}; return r; }
static inline hprof_value hprof_int16(int16_t v)   { hprof_value r = {(uint16_t)v, HPROF_INT16}; return r; }
static inline hprof_value hprof_int32(int32_t v)   { hprof_value r = {(uint32_t)v, HPROF_INT32}; return r; }
static inline hprof_value hprof_int64(int64_t v)   { hprof_value r = {(uint64_t)v, HPROF_INT64}; return r; }
/* clang-format on */

static inline hprof_value hprof_float32(float v) {
    uint32_t bits;
    memcpy(&bits, &v, sizeof bits);
    hprof_value r = {bits, HPROF_FLOAT32};
    return r;
}

static inline hprof_value hprof_float64(double v) {
    hprof_value r = {0, HPROF_FLOAT64};
    memcpy(&r.bits, &v, sizeof r.bits);
    return r;
}

typedef struct {
    const char *name;
    hprof_value value;
} hprof_named_value;

/* Makes the two arguments `values, count` from a list: HPROF_VALUES({"x", hprof_int32(1)}, ...).
 * Each value is evaluated once. This macro is for C. In C++, hprof_object has an overload that
 * takes the braced list itself. */
#define HPROF_VALUES(...)                     \
    (const hprof_named_value[]){__VA_ARGS__}, \
        sizeof((const hprof_named_value[]){__VA_ARGS__}) / sizeof(hprof_named_value)

/* ---- Rules for all objects ----------------------------------------------------------------- */

/* Each call that writes an object takes the object's id, or HPROF_NEW for a generated id, and
 * returns the id. Write each object once, in any order. MAT drops the objects that no root reaches,
 * and in VisualVM they make the holders of what they point at look smaller, so write only live
 * ones.
 *
 * The ids 0 and 2^63 are rejected (MAT fails on the second), and so is an id or a reference that
 * does not fit the dump's id size. With `check` or `follow`, so is a reference to HPROF_NEW.
 *
 * An instance, array or record that you have begun is open until hprof_end. Meanwhile only these
 * work: the calls that add to it, hprof_new_id, hprof_has_object, hprof_has_class,
 * hprof_find_class, hprof_set_heap, hprof_set_trace, and hprof_trace for a known trace. Other
 * objects and roots are rejected. An open node is less strict; see hprof_begin_node.
 *
 * Names are UTF-8. A JVM's surrogate pairs are joined, and invalid bytes become U+FFFD. A line
 * break in a class's name or in a frame is written as the two characters \n or \r, because MAT
 * reads those names as lines. */
#define HPROF_NEW ((hprof_id)-1)

/* Generates an id, for an object that is referred to before it is written. Rejected when the
 * generated ids have run out. */
hprof_id hprof_new_id(hprof_writer *w);

/* Returns whether you have written or begun an object with this id, or declared such a class. A
 * runtime that counts references can use it to find the cycles that no root reaches. Rejected
 * without `check` or `follow`. */
bool hprof_has_object(hprof_writer *w, hprof_id id);

/* Ends the innermost open node, instance, array or record. Rejected if nothing is open, or if an
 * instance or array has not had all its values. */
void hprof_end(hprof_writer *w);

/* ---- Nodes and following: for dynamic runtimes --------------------------------------------- */

/* With `follow`, returns an id that a root, static, field or element has referred to and that is
 * not written yet. You must then write that object. Each id comes once, in no particular order, and
 * never a generated id or a declared class's. 0 means that no id is left for now, or that the dump
 * has failed.
 *
 * It works with every way of writing objects, also after a walk of your own. (It sees no references
 * in a raw instance of a class that is not declared yet.) Rejected without `follow`, and while
 * anything is open. */
hprof_id hprof_next(hprof_writer *w);

/* Begins a node: an object with a class name, a size in your heap, named values and elements.
 * Nothing is declared or counted first. Add values with hprof_add_named or hprof_add_entry and
 * elements with hprof_add or hprof_add_elements, in any order, and write the node with hprof_end.
 * You may write other objects and roots meanwhile, so hprof_ref(hprof_text(...)) can be an
 * argument. An open node takes under 16 MiB, whatever its length.
 *
 * Size. In MAT (1.15 or later) and VisualVM the id retains `size`, to within 8 bytes, and no size
 * adds much to the file. Only a node of more than 8 elements has a minimum: three ids, plus one for
 * each element and up to five for each part. (Or, for Shark's sake, any node if your own
 * java.lang.Object has ART's fields: up to 26 bytes.) A size of 0 asks for the natural size: two
 * ids plus the named values, or three ids plus one for each element, or with both their sum and one
 * id more, each rounded up to 8. VisualVM shows a retained size of 2 GiB or more only if the file
 * is that large too; docs/readers.md has a command that extends it.
 *
 * What readers show. Keys are fields. So are up to 8 elements, as "[0]", "[1]" and so on; more are
 * an array behind the field "(elements)". An array of over a million elements is an array of parts
 * of a million each (or of a smaller power of ten, in an arena of under 64 MB). For the class name
 * "Row", the classes are:
 *
 *     Row               The node. If its shape and size are common, it has its keys and its size.
 *                       If not, it refers to the classes below by "(fields)", "(elements)" and
 *                       "(size)". Nearly all the nodes of one name fall into a few classes.
 *     Row (fields)      The keys of such a node.
 *     Row (96 bytes)    A share of its size.
 *     Row[]             The elements; or the node itself, if it has nothing else.
 *
 * Names. A class name or key is truncated at 255 bytes. A key may be empty or repeated. In a class
 * name, brackets become parentheses and slashes become dots, and an empty name becomes "(unnamed)".
 * A name that readers know from Java, such as java.lang.String or the array int[], has " (node)"
 * added. hprof_find_class and hprof_object never see these classes.
 *
 * Quota. A node's shape is its class name, and its keys in order with their types. The tables for
 * shapes take at most max_shape_bytes. The default holds, for example, 12,000 shapes of 10 keys,
 * and reserves a share for class names that have used little and for shapes that soon recur. Past
 * the quota a node is degraded: its named references become elements, after its own, and its named
 * numbers are dropped. So are its keys past the 4,096th. A new class name becomes "(other)". No
 * reference and no byte is lost, and hprof_close reports how many nodes were degraded.
 *
 * Rejected after hprof_begin_heap, and so on a worker, and while another node is open. */
hprof_id hprof_begin_node(hprof_writer *w, hprof_id id, const char *class_name, size_t size);

/* The next three calls are rejected unless a node is open, and nothing is open inside it. */

/* Adds a field to the open node. A reference's name labels the edge in a reader's path to a root. A
 * NULL name adds an element, as hprof_add does. */
void hprof_add_named(hprof_writer *w, const char *name, hprof_value value);

/* As hprof_add_named, for a key that may be the program's data. The key needs no terminating NUL,
 * and one inside it is written as the two characters \0. With `blank_arrays` the field is named
 * "(key)". The key may be NULL only if key_length is 0. */
void hprof_add_entry(hprof_writer *w, const char *key, size_t key_length, hprof_value value);

/* Adds to the open node's size, for a runtime that learns the size as it visits the slots. */
void hprof_add_size(hprof_writer *w, size_t size);

/* ---- Text ---------------------------------------------------------------------------------- */

typedef enum { HPROF_UTF8, HPROF_LATIN1, HPROF_UTF16, HPROF_UTF32 } hprof_encoding;

/* Writes a java.lang.String that readers show as this text, and the array that holds the text.
 * `count` is in units of the encoding (1, 1, 2 or 4 bytes), in the host's byte order. Invalid text
 * shows as U+FFFD. ASCII text takes a byte a character if String has a `coder` field, as it does in
 * the standard format. Other text is a char[], which takes two.
 *
 * `size` is the string's size in your heap, or 0 to write the whole text at whatever it takes. With
 * a size, the id retains that size to within 64 bytes, and no size adds much to the file:
 *
 * - If the text would take more, it is truncated and ends in an ellipsis. At least 64 characters
 *   stay, so the minimum is three ids, those characters, and the String itself.
 * - If it takes much less, the id is a "java.lang.String (sized)" that refers to the String.
 * - All Strings of a dump have one shallow size. The writer chooses it so that the sized texts add
 *   up: short ASCII strings with a header of 24 bytes or more total within 10%. It cannot do that
 *   for a String class of your own, or if hprof_begin_heap precedes the texts.
 *
 * Text that is too big for one record (2 GiB) is truncated if it has a size, and otherwise becomes
 * a byte array of its units. Rejected for an unknown encoding, and if your own String class has no
 * reference field named `value`. */
hprof_id hprof_text(hprof_writer *w, hprof_id id, hprof_encoding encoding, const void *units,
                    size_t count, size_t size);

/* Writes `length` bytes of UTF-8, as hprof_text does with a size of 0. For a string of arbitrary
 * bytes, use hprof_array. */
hprof_id hprof_string(hprof_writer *w, hprof_id id, const char *utf8, size_t length);

/* ---- Classes and their instances: for structs ---------------------------------------------- */

/* Describes a field. If there is no struct, give only {.name = "next", .type = HPROF_REF}. */
typedef struct {
    const char *name;
    hprof_type type;
    size_t offset; /* From the pointer given to hprof_instance, for inherited fields too. */
    size_t size;   /* Of your member, to be checked against the type; 0 if there is no struct. */
} hprof_field;

/* clang-format off */
#define HPROF_FIELD(struct_type, member, type) \
    {#member, type, offsetof(struct_type, member), sizeof(((struct_type *)0)->member)} /* NOLINT */
/* clang-format on */

typedef struct {
    /* "com.example.Node" and "com.example.Node[]", or in the JVM's spelling "com/example/Node" and
     * "[Lcom/example/Node;". A class with an array's name and no fields is an array class. Other
     * brackets become parentheses where they would mislead readers: at a name's start or end, and
     * anywhere in an array class's name. An empty name becomes "(unnamed)". Classes may share a
     * name, except java.lang.String and the primitive arrays. */
    const char *name;

    hprof_id id;    /* Default: generated. A class is an object too, so no object may share it. */
    hprof_id super; /* Default: java.lang.Object. It may be declared later, before any instance. */

    const hprof_field *fields; /* The class's own, without the inherited ones. */
    size_t field_count;
    const hprof_named_value *statics;
    size_t static_count;

    /* The size of an instance in your heap. The default is what MAT shows whatever you declare: two
     * ids plus the fields, rounded up to an id for each class of the hierarchy and to 8 in all.
     * java.lang.Object always has two ids, since VisualVM derives all arrays' sizes from it. */
    uint32_t instance_size;

    /* A class with no loader is a root. So is one with a reference static, because only MAT assumes
     * that a loader holds its classes. If your loaders do refer to their classes, declare a
     * java.lang.ClassLoader with the reference field `classes`, as Java's has. */
    hprof_id loader, signers, protection_domain;
} hprof_class_info;

/* Declares a class and returns its id.
 *
 * Readers need the following built-in classes, and the writer makes each one that you have not
 * declared: java.lang.Object, Class, ClassLoader, String, StringUTF16 and Thread;
 * java.lang.ref.Reference, WeakReference, SoftReference, FinalReference and PhantomReference;
 * java.lang.Object[] and the eight primitive array classes. If you have your
 * own, declare them before any object or look-up. In your String and Thread the writer fills the
 * fields that it knows by name and type, and zeroes the rest. It needs the references
 * Reference.referent, String.value for text, and Thread.name for the thread objects that it makes.
 *
 * Rejected: a class after hprof_begin_heap, an id that was declared before, a built-in class that
 * the writer has already made, and a member whose size does not fit its type. A missing superclass
 * or a cycle of superclasses is rejected when the class is first used. */
hprof_id hprof_class(hprof_writer *w, const hprof_class_info *info);

/* Returns whether a class has this id. A walker can use it to declare each class when it first
 * meets it. */
bool hprof_has_class(const hprof_writer *w, hprof_id id);

/* Returns the first class with this name in either spelling, yours or built in; or 0. */
hprof_id hprof_find_class(hprof_writer *w, const char *name);

/* Writes an instance from your struct, by the offsets of the class's fields. This is the fastest
 * way to write an object. The bytes between the fields may be read too, but never reach the dump.
 * Rejected if the class is not declared, is an array class, or has a field without a size. */
hprof_id hprof_instance(hprof_writer *w, hprof_id id, hprof_id class_id, const void *object);

/* Writes an instance from named values, which is handy in tests. If no class has that name, the
 * call declares one with these fields. Fields that you leave out are zero. If a subclass reuses a
 * field's name, the name means the subclass's field. Rejected for a field that is unknown, given
 * twice, or given another type than it has. */
hprof_id hprof_object(hprof_writer *w, hprof_id id, const char *class_name,
                      const hprof_named_value *values, size_t count);

/* Begins an instance whose values you add incrementally with hprof_add: the class's own fields in
 * order, then its superclass's, and so on. This suits slots that need decoding. Rejected if the
 * class is not declared, or is an array class. */
hprof_id hprof_begin_instance(hprof_writer *w, hprof_id id, hprof_id class_id);

/* Adds the next field of the open instance, or the next element of the open array or node. In a
 * node, an element that is no reference is written as null, so that the indices stay right. In an
 * instance or array, a value of the wrong type or one too many is rejected. */
void hprof_add(hprof_writer *w, hprof_value value);

/* ---- Arrays -------------------------------------------------------------------------------- */

/* In all these calls, NULL elements are zeros. An array that is too big for one record (2 GiB)
 * becomes a reference array of its parts, which take 256 MiB each.
 *
 * MAT counts every reference in a dump as 4 bytes if one reference array's id lies inside the array
 * before it. To prevent that, the writer may put a separator array between the two: an empty
 * Object[] that nothing refers to. */

/* Writes an array of a primitive type. Rejected for any other type. */
hprof_id hprof_array(hprof_writer *w, hprof_id id, hprof_type type, const void *elements,
                     size_t count);

/* Writes an array of one of the three reference types. `class_id` is an array class, or 0 for
 * java.lang.Object[]. Rejected for any other type or class. */
hprof_id hprof_ref_array(hprof_writer *w, hprof_id id, hprof_id class_id, hprof_type type,
                         const void *elements, size_t count);

/* Writes an object of which you know only the size and what it points at. It becomes a reference
 * array, with `class_id` as for hprof_ref_array, whose id retains `size`. The minimum is three ids
 * plus the references. Up to 256 further bytes are null elements. More than that are held through
 * one last element, by objects of classes such as "Closure (512 bytes)"; after hprof_begin_heap,
 * these are named only "(512 bytes)". */
hprof_id hprof_block(hprof_writer *w, hprof_id id, hprof_id class_id, size_t size,
                     const hprof_id *refs, size_t count);

/* These begin an array whose `count` elements you add with hprof_add and hprof_add_elements, in any
 * mix. They are rejected as hprof_array and hprof_ref_array are. While there are workers, the open
 * array stays in memory until hprof_end. */
hprof_id hprof_begin_array(hprof_writer *w, hprof_id id, hprof_type type, size_t count);
hprof_id hprof_begin_ref_array(hprof_writer *w, hprof_id id, hprof_id class_id, hprof_type type,
                               size_t count);

/* Adds a run of elements: to the open array in the type that it was begun with, or to the open node
 * as hprof_id. Rejected if neither is open, or if they exceed the array's count. */
void hprof_add_elements(hprof_writer *w, const void *elements, size_t count);

/* ---- Roots, threads and traces ------------------------------------------------------------- */

/* Makes an object a global root, which every reader honours. A null id is skipped, and a repeat is
 * harmless. HPROF_NEW is rejected. */
void hprof_root(hprof_writer *w, hprof_id id);

typedef enum {
    HPROF_ROOT_JNI_GLOBAL = 0x01,
    HPROF_ROOT_JNI_LOCAL,    /* Has a thread and a frame. */
    HPROF_ROOT_JAVA_FRAME,   /* Has a thread and a frame: a local variable. */
    HPROF_ROOT_NATIVE_STACK, /* Has a thread. */
    HPROF_ROOT_STICKY_CLASS,
    HPROF_ROOT_THREAD_BLOCK, /* Has a thread. */
    HPROF_ROOT_MONITOR_USED,
    /* Android's kinds. HPROF_STANDARD writes them as JNI_GLOBAL. In the Android format, Shark does
     * not count the first five as roots, just as it does not in ART's own dumps. */
    HPROF_ROOT_INTERNED_STRING = 0x89,
    HPROF_ROOT_FINALIZING,
    HPROF_ROOT_DEBUGGER,
    HPROF_ROOT_REFERENCE_CLEANUP, /* Written as VM_INTERNAL, because ahat rejects its own tag. */
    HPROF_ROOT_VM_INTERNAL,
    HPROF_ROOT_JNI_MONITOR,   /* Always written as MONITOR_USED: VisualVM rejects its own tag. */
    HPROF_ROOT_UNKNOWN = 0xFF /* Shark does not count it as a root. */
} hprof_root_kind;

/* Makes an object a root of the given kind. For the kinds that have them, `thread` is a serial from
 * hprof_thread, and `frame` is an index into that thread's frames, or -1 for none. With thread 0,
 * such a kind is written as a global root. Rejected for an unknown kind or thread, and for a frame
 * that the thread does not have. */
void hprof_root_as(hprof_writer *w, hprof_id id, hprof_root_kind kind, hprof_serial thread,
                   int32_t frame);

enum { HPROF_LINE_UNKNOWN = -1, HPROF_LINE_COMPILED = -2, HPROF_LINE_NATIVE = -3 };

/* One call in a stack. Only the method is needed. */
typedef struct {
    /* Android's tools read an L in a signature as the start of a class name that ends at a
     * semicolon, so the writer appends a semicolon where one is missing. */
    const char *method, *signature, *file;

    /* The name of a class or a module; the default is "(no class)". If you never declare that
     * class, the writer makes an empty one, which hprof_find_class does not see. */
    const char *class_name;

    int32_t line; /* From 1; 0 for none; or an HPROF_LINE_ value. Anything lower means unknown. */
} hprof_frame;

typedef struct {
    const char *name;

    /* The thread's object. Readers need a java.lang.Thread, so unless this is one, the writer makes
     * one that holds the name and refers to this object. If it is, readers look for the name in its
     * field `name`. hprof_begin_heap has to decide early: if the dump has the class Thread by then,
     * it takes this for one, unless `check` or `follow` has seen it written as something else. */
    hprof_id object;

    const hprof_frame *frames; /* Innermost first. */
    size_t frame_count;
} hprof_thread_info;

/* Declares a thread with its stack, makes its object a root, and returns its serial. A coroutine
 * that can be collected is not a root, so write that as an ordinary object. Rejected after
 * hprof_begin_heap. */
hprof_serial hprof_thread(hprof_writer *w, const hprof_thread_info *info);

/* Returns the serial of a stack trace, for hprof_set_trace. The same frames give the same serial.
 * `thread` is 0 or a serial from hprof_thread; unless the frames are that thread's own stack, the
 * thread shows as an outermost frame, with the class "(thread)" and the thread's name as its
 * method.
 *
 * You can ask for a known trace at any time, on workers too. A new one is rejected after
 * hprof_begin_heap, and while an instance, array or record is open. */
hprof_serial hprof_trace(hprof_writer *w, hprof_serial thread, const hprof_frame *frames,
                         size_t count);

/* Sets where this writer's next classes and objects were allocated: a serial from hprof_trace, or 0
 * for nowhere. ahat and Android Studio show it; MAT, VisualVM and Shark do not. An unknown serial
 * is rejected. */
void hprof_set_trace(hprof_writer *w, hprof_serial allocated_at);

typedef enum {
    HPROF_HEAP_DEFAULT = 0,
    HPROF_HEAP_APP = 'A',
    HPROF_HEAP_IMAGE = 'I',
    HPROF_HEAP_ZYGOTE = 'Z'
} hprof_heap;

/* Sets the Android heap of this writer's next classes and objects. It has no effect in the standard
 * format. An unknown heap is rejected. */
void hprof_set_heap(hprof_writer *w, hprof_heap heap);

/* ---- Raw records --------------------------------------------------------------------------- */

/* In the layouts, numbers are big-endian and nothing is padded. `id` has the dump's id size, `str`
 * is the id of a STRING record, `type` is a u1 hprof_type, and `n x (...)` repeats n times.
 *
 * A file is "JAVA PROFILE 1.0.2", a NUL, u4 id size, u8 time in ms, then records. A record is u1
 * tag, u4 microseconds since that time, u4 length, and this body: */
enum {
    HPROF_TAG_STRING = 0x01,       /* id, text without a NUL */
    HPROF_TAG_LOAD_CLASS = 0x02,   /* u4 class serial, id class, u4 trace, str name */
    HPROF_TAG_UNLOAD_CLASS = 0x03, /* u4 class serial */
    HPROF_TAG_FRAME = 0x04, /* id, str method, str signature, str file, u4 class serial, i4 line */
    HPROF_TAG_TRACE = 0x05, /* u4 trace, u4 thread, u4 n, n x (id frame) */
    /* u2 flags, u4 cutoff ratio, u4 live bytes, u4 live objects, u8 allocated bytes, u8 allocated
     * objects, u4 n, n x (type or 0, u4 class serial, u4 trace, those four counts as u4) */
    HPROF_TAG_ALLOC_SITES = 0x06,
    /* u4 live bytes, u4 live objects, u8 allocated bytes, u8 allocated objects */
    HPROF_TAG_HEAP_SUMMARY = 0x07,
    /* u4 thread, id object, u4 trace, str name, str group, str parent group */
    HPROF_TAG_START_THREAD = 0x0A,
    HPROF_TAG_END_THREAD = 0x0B,        /* u4 thread */
    HPROF_TAG_HEAP_DUMP = 0x0C,         /* sub-records: a whole heap, with no end record */
    HPROF_TAG_CPU_SAMPLES = 0x0D,       /* u4 total, u4 n, n x (u4 samples, u4 trace) */
    HPROF_TAG_CONTROL_SETTINGS = 0x0E,  /* u4 flags, u2 trace depth */
    HPROF_TAG_HEAP_DUMP_SEGMENT = 0x1C, /* whole sub-records: a part of a heap */
    HPROF_TAG_HEAP_DUMP_END = 0x2C      /* empty; follows the last segment */
};

/* A sub-record is u1 tag and this body. It has no length. */
enum {
    HPROF_TAG_ROOT_UNKNOWN = 0xFF,       /* id */
    HPROF_TAG_ROOT_JNI_GLOBAL = 0x01,    /* id, id handle */
    HPROF_TAG_ROOT_JNI_LOCAL = 0x02,     /* id, u4 thread, i4 frame index */
    HPROF_TAG_ROOT_JAVA_FRAME = 0x03,    /* id, u4 thread, i4 frame index */
    HPROF_TAG_ROOT_NATIVE_STACK = 0x04,  /* id, u4 thread */
    HPROF_TAG_ROOT_STICKY_CLASS = 0x05,  /* id */
    HPROF_TAG_ROOT_THREAD_BLOCK = 0x06,  /* id, u4 thread */
    HPROF_TAG_ROOT_MONITOR_USED = 0x07,  /* id */
    HPROF_TAG_ROOT_THREAD_OBJECT = 0x08, /* id, u4 thread, u4 trace */
    /* id, u4 trace, id super, id loader, id signers, id protection domain, 2 x (id reserved),
     * u4 instance size, u2 n, n x (u2 constant index, type, value), u2 n, n x (str static, type,
     * value), u2 n, n x (str field, type) */
    HPROF_TAG_CLASS_DUMP = 0x20,
    /* id, u4 trace, id class, u4 byte count, its own fields' values and then inherited ones */
    HPROF_TAG_INSTANCE_DUMP = 0x21,
    HPROF_TAG_OBJECT_ARRAY_DUMP = 0x22,    /* id, u4 trace, u4 n, id class, n x (id) */
    HPROF_TAG_PRIMITIVE_ARRAY_DUMP = 0x23, /* id, u4 trace, u4 n, type, n x (value) */

    /* Android's: */
    HPROF_TAG_ROOT_INTERNED_STRING = 0x89,   /* id */
    HPROF_TAG_ROOT_FINALIZING = 0x8A,        /* id */
    HPROF_TAG_ROOT_DEBUGGER = 0x8B,          /* id */
    HPROF_TAG_ROOT_REFERENCE_CLEANUP = 0x8C, /* id */
    HPROF_TAG_ROOT_VM_INTERNAL = 0x8D,       /* id */
    HPROF_TAG_ROOT_JNI_MONITOR = 0x8E,       /* id, u4 thread, i4 frame index */
    HPROF_TAG_UNREACHABLE = 0x90,            /* id */
    HPROF_TAG_PRIMITIVE_ARRAY_NODATA = 0xC3, /* id, u4 trace, u4 n, type */
    HPROF_TAG_HEAP_DUMP_INFO = 0xFE          /* u4 hprof_heap, str name; holds for what follows */
};

/* Begins a top-level record. Append its body with the hprof_put calls, and end it with hprof_end,
 * which fills in its length. It stays in memory until then. Only the width of its ids is checked.
 *
 * The writer's own serials count from 1, and its string and frame ids from 0x40000001, so choose
 * others for yours. A record may name a trace, so this call first writes out the frames so far; a
 * frame's class that is not declared by then is made empty.
 *
 * Without `raw`, it is rejected after hprof_begin_heap, and for the three tags of heap records.
 * With `raw`, sub-records are plain bytes in a record that you began, and bytes that are put
 * outside any record go out as they are, which is how a test makes a corrupt file. */
void hprof_begin_record(hprof_writer *w, uint8_t tag, uint32_t time_us);

/* Begins a sub-record, which the writer puts into a segment. It is filled and ended as a record is.
 * A sub-record with one of the tags above is rejected if its length does not match its layout.
 * `check` learns an object's id, `follow` also learns its references, and a reference array gets a
 * separator array if it needs one. `blank_arrays` applies, and so rejects an instance whose class
 * hprof_class has not declared. Rejected with `raw`. */
void hprof_begin_subrecord(hprof_writer *w, uint8_t tag);

/* Returns the id of the STRING record with this text, which is written on first use. Rejected while
 * a record, instance or array is open, and for a new text after hprof_begin_heap. */
hprof_id hprof_name(hprof_writer *w, const char *utf8);

/* These append to the open record or sub-record; without `raw` they are rejected if none is open.
 * The lists take values in the host's byte order, or NULL for zeros. */
void hprof_put_u1(hprof_writer *w, uint8_t value);
void hprof_put_u2(hprof_writer *w, uint16_t value);
void hprof_put_u4(hprof_writer *w, uint32_t value);
void hprof_put_u8(hprof_writer *w, uint64_t value);
void hprof_put_id(hprof_writer *w, hprof_id value);
void hprof_put_u1_list(hprof_writer *w, const uint8_t *values, size_t count);
void hprof_put_u2_list(hprof_writer *w, const uint16_t *values, size_t count);
void hprof_put_u4_list(hprof_writer *w, const uint32_t *values, size_t count);
void hprof_put_u8_list(hprof_writer *w, const uint64_t *values, size_t count);
void hprof_put_id_list(hprof_writer *w, const hprof_id *values, size_t count);

/* These are for a count that is known only later: note the offset, put a u4, and patch it when you
 * know it. Offsets count from the start of the open body, and hold until hprof_end. A patch outside
 * the body is rejected. */
size_t hprof_offset(const hprof_writer *w);
void hprof_patch_u4(hprof_writer *w, size_t offset, uint32_t value);

#ifdef __cplusplus
}

extern "C++" {
#include <initializer_list>

/* hprof_object(w, HPROF_NEW, "Point", {{"x", hprof_int32(1)}, {"y", hprof_int32(2)}}) */
inline hprof_id hprof_object(hprof_writer *w, hprof_id id, const char *class_name,
                             std::initializer_list<hprof_named_value> values) {
    return hprof_object(w, id, class_name, values.begin(), values.size());
}
}
#endif
#endif
