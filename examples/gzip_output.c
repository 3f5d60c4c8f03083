#include "gzip_output.h"

#include <errno.h>
#include <isa-l/igzip_lib.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

/* MAT reads the maximum uncompressed size of a member from the first member's comment. */
static constexpr size_t MAX_MEMBER_SIZE = 1048576;
static const char FIRST_COMMENT[] = "HPROF BLOCKSIZE=1048576";

struct gzip_output {
    FILE *file;
    bool has_members;
    struct isal_zstream stream;
    alignas(max_align_t) uint8_t level_buffer[ISAL_DEF_LVL1_DEFAULT];
    uint8_t member[MAX_MEMBER_SIZE + 4096]; /* Incompressible input grows by its framing. */
};

gzip_output *gzip_output_create(FILE *file) {
    gzip_output *gzip = malloc(sizeof *gzip);
    if (gzip) {
        gzip->file = file;
        gzip->has_members = false;
    }
    return gzip;
}

/* Compresses the bytes into gzip->member. Returns the member's size, or 0 on failure. */
static size_t compress_member(gzip_output *gzip, const uint8_t *bytes, size_t size) {
    struct isal_zstream *stream = &gzip->stream;
    isal_deflate_stateless_init(stream);
    stream->level = 1;
    stream->level_buf = gzip->level_buffer;
    stream->level_buf_size = sizeof gzip->level_buffer;
    stream->next_in = (uint8_t *)bytes;
    stream->avail_in = (uint32_t)size;
    stream->next_out = gzip->member;
    stream->avail_out = sizeof gzip->member;
    stream->end_of_stream = 1;
    stream->gzip_flag = IGZIP_GZIP_NO_HDR; /* The trailer only: the header is written below. */

    struct isal_gzip_header header;
    isal_gzip_header_init(&header);
    if (!gzip->has_members) {
        header.comment = (char *)FIRST_COMMENT;
        header.comment_buf_len = sizeof FIRST_COMMENT;
    }
    gzip->has_members = true;
    if (isal_write_gzip_header(stream, &header) != 0 || isal_deflate_stateless(stream) != COMP_OK)
        return 0;
    return sizeof gzip->member - stream->avail_out;
}

static int write_member(gzip_output *gzip, const uint8_t *bytes, size_t size) {
    const size_t member_size = compress_member(gzip, bytes, size);
    if (member_size == 0)
        return EIO;
    errno = 0;
    if (fwrite(gzip->member, member_size, 1, gzip->file) == 1 && fflush(gzip->file) == 0)
        return 0;
    return errno ? errno : EIO;
}

/* The writer mostly passes 1 MiB at a time, so the input needs no buffer. */
int gzip_output_write(void *context, const void *bytes, size_t size) {
    int error = context ? 0 : ENOMEM;
    for (size_t offset = 0; !error && offset < size; offset += MAX_MEMBER_SIZE) {
        const size_t remaining = size - offset;
        error = write_member(context, (const uint8_t *)bytes + offset,
                             remaining < MAX_MEMBER_SIZE ? remaining : MAX_MEMBER_SIZE);
    }
    return error;
}

void gzip_output_destroy(gzip_output *gzip) { free(gzip); }
