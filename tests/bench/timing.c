/* Times one dump, from opening its output to closing it. */
#define _GNU_SOURCE
#include "bench.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#ifdef HAS_ISAL
#include "examples/gzip_output.h"
#endif

constexpr unsigned MAX_WORKERS = 8;

const char *dump_path;

double get_seconds() {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + (double)t.tv_nsec / 1e9;
}

void exit_with_error(const char *subject, const char *cause) {
    fprintf(stderr, "bench: %s: %s\n", subject, cause);
    exit(1);
}

void *allocate_zeroed(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        exit_with_error("the heap", strerror(errno));
    return memory;
}

hprof_result close_or_exit(hprof_writer *w) {
    hprof_result result = hprof_close(w);
    if (result.status != HPROF_OK)
        exit_with_error("a dump failed", result.message);
    return result;
}

int discard_bytes(void *, const void *, size_t) { return 0; }

static double select_shorter(double a, double b) { return !b || (a && a < b) ? a : b; }

timing select_faster(timing a, timing b) {
    timing best = select_shorter(a.seconds, b.seconds) == a.seconds ? a : b;
    best.baseline_seconds = select_shorter(a.baseline_seconds, b.baseline_seconds);
    return best;
}

double get_megabytes_per_second(timing t) { return t.bytes / t.seconds / 1e6; }

double get_nanoseconds_each(timing t, size_t count) { return t.seconds * 1e9 / (double)count; }

timing measure_best(timing (*run)(const void *input), const void *input, int runs) {
    timing best = {};
    for (int i = 0; i < runs; i++)
        best = select_faster(best, run_side_by_side(run, input));
    return best;
}

static void *count_memory(void *context, void *block, size_t old_size, size_t new_size) {
    memory_use *use = context;
    use->current += new_size - old_size;
    if (use->current > use->peak)
        use->peak = use->current;
    if (new_size)
        return realloc(block, new_size);
    free(block);
    return nullptr;
}

hprof_options add_memory_counter(hprof_options options, memory_use *use) {
    options.reallocate = count_memory;
    options.context = use;
    return options;
}

static FILE *create_dump_file() {
    FILE *file = fopen(dump_path, "wbx");
    if (!file)
        exit_with_error(dump_path, strerror(errno));
    return file;
}

static int write_descriptor(void *file, const void *bytes, size_t size) {
    return write(fileno(file), bytes, size) == (ssize_t)size ? 0 : EIO;
}

typedef struct {
    pthread_t thread;
    hprof_writer *worker;
    const heap *heap;
    heap_classes classes;
    size_t first, end;
} partition;

static void lock_mutex(void *mutex) { pthread_mutex_lock(mutex); }
static void unlock_mutex(void *mutex) { pthread_mutex_unlock(mutex); }

static void *walk_partition(void *argument) {
    const partition *s = argument;
    write_objects(s->worker, s->heap, s->classes, FROM_STRUCT, s->first, s->end);
    return nullptr;
}

static void walk_in_parallel(hprof_writer *w, const heap *h, heap_classes classes, unsigned count) {
    partition partitions[MAX_WORKERS];
    for (unsigned i = 0; i < count; i++) {
        partitions[i] = (partition){.worker = hprof_worker(w),
                                    .heap = h,
                                    .classes = classes,
                                    .first = h->count * i / count,
                                    .end = h->count * (i + 1) / count};
        if (pthread_create(&partitions[i].thread, nullptr, walk_partition, &partitions[i]) != 0)
            exit_with_error("workers", "cannot start a thread");
    }
    for (unsigned i = 0; i < count; i++) {
        pthread_join(partitions[i].thread, nullptr);
        close_or_exit(partitions[i].worker);
    }
}

/* The stream under a dump, for the outputs that have one. */
typedef struct {
    FILE *file;
    struct gzip_output *gzip;
} stream;

static FILE *create_pipe() {
    FILE *file = popen("cat >/dev/null", "w"); /* NOLINT(bugprone-command-processor) */
    if (!file)
        exit_with_error("popen", strerror(errno));
    return file;
}

static hprof_writer *open_output(output to, stream *out, const hprof_options *options) {
    switch (to) {
    case TO_PATH: return hprof_open_path(dump_path, options);
    case TO_MEMORY: return hprof_open_memory(options);
    case TO_DISCARD: return hprof_open_callback(discard_bytes, nullptr, options);
    case TO_FILE: return hprof_open_file(out->file, options);
    case TO_CALLBACK: return hprof_open_callback(write_descriptor, out->file, options);
#ifdef HAS_ISAL
    case TO_GZIP:
        out->gzip = gzip_output_create(out->file);
        return hprof_open_callback(gzip_output_write, out->gzip, options);
#endif
#if HAS_0_3_INTERFACE
    case TO_DESCRIPTOR:
    case TO_PIPE: return hprof_open_fd(fileno(out->file), options);
#endif
    default: exit_with_error("open_output", "this build does not have the output");
    }
}

static stream open_stream(output to) {
    if (to == TO_PATH || to == TO_MEMORY || to == TO_DISCARD)
        return (stream){};
    return (stream){.file = to == TO_PIPE ? create_pipe() : create_dump_file()};
}

static void close_stream(output to, stream *out) {
#ifdef HAS_ISAL
    gzip_output_destroy(out->gzip);
#endif
    if (out->file && (to == TO_PIPE ? pclose(out->file) : fclose(out->file)) != 0)
        exit_with_error("close_stream", strerror(errno));
}

typedef struct {
    dump_fn *dump;
    const void *input;
    setup setup;
} dump_job;

static void run_walker(hprof_writer *w, const dump_job *job, [[maybe_unused]] double *start) {
    if (job->setup.passes == NO_PASS_LOOP) {
        job->dump(w, job->input, &job->setup);
        return;
    }
#if HAS_0_3_INTERFACE
    for (double pass_start; pass_start = get_seconds(), hprof_start_pass(w);) {
        if (job->setup.passes == TIME_LAST_PASS)
            *start = pass_start;
        job->dump(w, job->input, &job->setup);
    }
#endif
}

static timing dump_once(const void *input) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    const dump_job *job = input;
    const setup *s = &job->setup;
    memory_use use = {};
    hprof_options options = s->counts_memory ? add_memory_counter(s->options, &use) : s->options;
    if (s->workers) {
        options.lock = lock_mutex;
        options.unlock = unlock_mutex;
        options.context = &mutex;
    }
    double start = get_seconds();
    stream out = open_stream(s->to);
    hprof_writer *w = open_output(s->to, &out, &options);
    run_walker(w, job, &start);
    hprof_result result = close_or_exit(w);
    close_stream(s->to, &out);
    timing t = {.seconds = get_seconds() - start,
                .bytes = (double)result.size,
                .peak_memory = (double)use.peak};

    struct stat status;
    if (stat(dump_path, &status) == 0)
        t.bytes = (double)status.st_size;
    unlink(dump_path);
    free(result.data);
    return t;
}

timing time_calls(dump_fn *dump, const void *input, setup s) {
    return measure_best(dump_once, &(dump_job){dump, input, s}, s.runs ? s.runs : RUNS);
}

timing measure_memory(dump_fn *dump, const void *input, setup s) {
    s.counts_memory = true;
    s.runs = 1;
    return time_calls(dump, input, s);
}

void write_heap(hprof_writer *w, const void *input, const setup *s) {
    const heap *h = input;
    const heap_classes classes = declare_classes(w, h, s->method);
    if (!s->without_begin_heap)
        hprof_begin_heap(w);
    if (s->workers)
        walk_in_parallel(w, h, classes, s->workers);
    else if (s->options.follow)
        follow_references(w, h);
    else
        write_objects(w, h, classes, s->method, 0, h->count);
}

timing time_dump(const heap *h, setup s) { return time_calls(write_heap, h, s); }

/* Repeats one MiB, which stays in the cache, so no dump can have a cheaper source. */
static timing write_plain_file(const void *size) {
    static char block[1 << 20];
    memset(block, 1, sizeof block);
    const size_t bytes = *(const size_t *)size;
    const double start = get_seconds();
    FILE *file = create_dump_file();
    for (size_t remaining = bytes, n; remaining; remaining -= n) {
        n = remaining < sizeof block ? remaining : sizeof block;
        if (write_descriptor(file, block, n))
            exit_with_error(dump_path, "cannot write");
    }
    fclose(file);
    const timing t = {.seconds = get_seconds() - start, .bytes = (double)bytes};
    unlink(dump_path);
    return t;
}

timing time_plain_write(size_t bytes) { return measure_best(write_plain_file, &bytes, RUNS); }
