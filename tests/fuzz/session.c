/* Opens a dump with any options, makes any calls on it and its workers, and verifies the result. */
#define _POSIX_C_SOURCE 200809L
#include "fuzz.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MAX_BYTES = 3 << 20 };

/* The callbacks' context. `host` is first, so that its lock can take the same pointer. */
typedef struct {
    host host;
    hprof_options plain; /* With the host's own callbacks. */
    enum { TO_CALLBACK, TO_MEMORY, TO_PATH, TO_DESCRIPTOR } output;
    int descriptor;
    bool output_failed;
} capped_host;

/* ---- Files --------------------------------------------------------------------------------- */

static char directory[512], path[544];

static void remove_directory(void) { assert(rmdir(directory) == 0); }

/* The directory is made on first use. It must be empty again when the fuzzer ends. */
static const char *get_dump_path(void) {
    if (!directory[0]) {
        const char *parent = getenv("TMPDIR");
        snprintf(directory, sizeof directory, "%s/hprof-fuzz-XXXXXX", parent ? parent : "/tmp");
        assert(mkdtemp(directory) && atexit(remove_directory) == 0);
        signal(SIGXFSZ, SIG_IGN); /* A descriptor's signals are the caller's to handle. */
        snprintf(path, sizeof path, "%s/heap.hprof", directory);
    }
    return path;
}

/* A limit keeps a huge object from filling the disk. Returns the limit before. */
static rlim_t limit_file_size(rlim_t size) {
    struct rlimit limit;
    assert(getrlimit(RLIMIT_FSIZE, &limit) == 0);
    const rlim_t before = limit.rlim_cur;
    limit.rlim_cur = size;
    assert(setrlimit(RLIMIT_FSIZE, &limit) == 0);
    return before;
}

/* ---- Opening ------------------------------------------------------------------------------- */

static void *capped_reallocate(void *context, void *block, size_t old_size, size_t new_size) {
    capped_host *h = context;
    return new_size > MAX_BYTES ? NULL : h->plain.reallocate(context, block, old_size, new_size);
}

static int capped_write(void *context, const void *bytes, size_t size) {
    capped_host *h = context;
    assert(!h->output_failed);
    const int error = h->host.output.size + size > MAX_BYTES ? EFBIG : host_write(h, bytes, size);
    h->output_failed = error != 0;
    return error;
}

static void take_rare_options(input *in, capped_host *h, hprof_options *options) {
    static const hprof_id first_ids[] = {UINT32_MAX - 400, UINT64_MAX - 400, UINT64_MAX, 0x100001};
    switch (take_byte(in) % 8) {
    case 0: h->host.allocator.fail_at = take_byte(in); break;
    case 1: h->host.output.fail_at = take_byte(in); break;
    case 2: options->first_id = TAKE_ONE_OF(in, first_ids); break;
    case 3: options->raw = true; break;
    case 4: options->format = (hprof_format)(take_byte(in) % 4); break;
    case 5: options->id_size = take_byte(in); break;
    case 6: options->lock = NULL; break;
    default: options->lock = options->unlock = NULL;
    }
}

static hprof_writer *open_output(capped_host *h, const hprof_options *options) {
    switch (h->output) {
    case TO_MEMORY: return hprof_open_memory(options);
    case TO_PATH: return hprof_open_path(get_dump_path(), options);
    case TO_DESCRIPTOR:
        h->descriptor = open(get_dump_path(), O_WRONLY | O_CREAT | O_EXCL, 0600);
        assert(h->descriptor >= 0);
        return hprof_open_fd(h->descriptor, options);
    default: return hprof_open_callback(capped_write, h, options);
    }
}

/* An arena's buffer is so small that a few calls make a path move its segments. Returns whether
 * the walker uses the loop of hprof_start_pass. */
static bool open_session(session *s, capped_host *h) {
    hprof_options options = h->plain = host_options(&h->host, take_layout(&s->in));
    const uint8_t flags = take_byte(&s->in), more_flags = take_byte(&s->in);
    if (flags & 1)
        h->output = TO_MEMORY;
    else if (more_flags & 1)
        h->output = more_flags & 8 ? TO_DESCRIPTOR : TO_PATH;
    options.reallocate = capped_reallocate;
    options.check = flags & 2;
    options.blank_arrays = flags & 4;
    options.follow = more_flags & 2;
    options.max_shape_bytes = more_flags & 16 ? 1 + take_bits(&s->in, 2) : 0;
    if (flags & 8) {
        options.arena_size = take_bits(&s->in, 2) << (more_flags & 4 ? 2 : 0);
        options.arena =
            memset(allocate_block(&s->in, options.arena_size), 0xA5, options.arena_size);
    }
    for (int count = flags >> 6; count > 1; count--)
        take_rare_options(&s->in, h, &options);
    s->has_raw_records = options.raw;
    s->follows = options.follow;
    s->checks = options.check || options.follow;
    s->allow = s->checks ? 0 : ALLOW_DANGLING_REFS;
    s->w = s->writers[0] = open_output(h, &options);
    make_usual_first_calls(s, flags >> 4 & 3);
    return more_flags & 0x60;
}

/* ---- Closing and verifying ----------------------------------------------------------------- */

static hprof_result close_writer(session *s, size_t index) {
    const hprof_result result = hprof_close(s->writers[index]);
    expect_valid_result(&result);
    host_expect_unlocked();
    s->writers[index] = NULL;
    s->w = s->writers[0];
    return result;
}

/* Moves on to another writer, which is created from this one if need be, or closes a worker. */
static void change_writer(session *s) {
    const size_t choice = take_byte(&s->in), index = choice / 4 % MAX_WRITERS;
    if (index && !s->writers[index])
        s->writers[index] = hprof_worker(choice % 4 ? s->writers[0] : s->w);
    else if (index && choice % 4 == 0)
        close_writer(s, index);
    s->w = s->writers[index];
}

void take_step(session *s) {
    if (s->in.next < s->in.end && *s->in.next >= 0xF0 && take_byte(&s->in))
        change_writer(s);
    else
        make_any_call(s);
    host_expect_unlocked();
}

hprof_status close_workers(session *s) {
    hprof_status status = HPROF_OK;
    for (size_t i = 1; i < MAX_WRITERS; i++)
        if (s->writers[i])
            status = close_writer(s, i).status;
    return status;
}

static hprof_result close_session(session *s, bool parent_first) {
    hprof_result result = {};
    if (parent_first)
        result = close_writer(s, 0);
    const hprof_status workers = close_workers(s);
    if (!parent_first)
        result = close_writer(s, 0);
    assert(workers == HPROF_OK || workers == result.status);
    return result;
}

/* Takes the file's bytes as if the callback had received them. A path has only a whole dump, and a
 * descriptor is still open. */
static void collect_file(capped_host *h, const hprof_result *result) {
    capture *stream = &h->host.output;
    stream->data = read_whole_file(get_dump_path(), &stream->size);
    if (h->output == TO_DESCRIPTOR) {
        assert(close(h->descriptor) == 0);
        h->output_failed = stream->size == MAX_BYTES && result->status != HPROF_OK;
    } else {
        assert((stream->data != NULL) == (result->status == HPROF_OK));
    }
    assert(!stream->data || remove(get_dump_path()) == 0);
}

static void verify_result(const session *s, capped_host *h, const hprof_result *result) {
    capture *stream = &h->host.output;
    if (h->output == TO_PATH || h->output == TO_DESCRIPTOR)
        collect_file(h, result);
    assert(h->host.allocator.live_blocks == (result->data != NULL));
    assert(h->host.allocator.live_bytes == (result->data ? result->size : 0));
    assert(result->data || result->size == stream->size);
    assert(result->status != HPROF_OK || !(h->output_failed || h->host.allocator.failures));
    if (s->has_raw_records)
        return;
    if (result->status == HPROF_OK) {
        const void *bytes = result->data ? result->data : stream->data;
        const bool is_thread_unknown = s->has_thread_object && s->has_begun_heap;
        const unsigned allow = s->allow | (is_thread_unknown ? ALLOW_ANY_THREAD_OBJECT : 0);
        assert(result->peak_memory >= h->host.allocator.peak_bytes);
        assert(s->has_begun_node || !result->degraded_node_count);
        dump_free(expect_valid_dump(bytes, (size_t)result->size, allow));
    } else if (stream->size && !h->output_failed) {
        dump *d = dump_parse(stream->data, stream->size);
        assert(d->error[0]);
        dump_free(d);
    }
}

/* Returns how many calls came before the first that failed, or SIZE_MAX if none did. */
static size_t run_session(input in, size_t max_call_count) {
    session s = {.in = in, .element_type = HPROF_INT64};
    capped_host h = {0};
    const rlim_t usual_limit = limit_file_size(MAX_BYTES);
    const bool uses_loop = open_session(&s, &h);
    const bool parent_first = take_byte(&s.in) == 1;
    const size_t valid_call_count = walk_heap(&s, max_call_count, uses_loop);
    const hprof_result result = close_session(&s, parent_first);
    limit_file_size(usual_limit);
    verify_result(&s, &h, &result);
    index_free(&s.used_ids);
    index_free(&s.class_ids);
    index_free(&s.followed_ids);
    free(result.data);
    free(h.host.output.data);
    free_blocks(&s.in);
    return valid_call_count;
}

/* Most sequences hold a wrong call, so the part before it is verified as a dump of its own. */
void fuzz_calls(input in) {
    const size_t valid_call_count = run_session(in, MAX_STEPS);
    if (valid_call_count != SIZE_MAX && valid_call_count)
        run_session(in, valid_call_count);
}
