/* GET /files. The core pushes a file's content and libmicrohttpd pulls it, so a thread reads the file into a pipe. */
#include "base/io.h"
#include "base/system.h"
#include "base/text.h"
#include "serve/files.h"

#include <inttypes.h>
#include <sys/param.h>

enum { PART_SIZE = 64 << 10 };

typedef struct Download {
    Box *box;
    const char *path;
    int reading, writing;
    pthread_t thread;
    bool running;

    /* The thread's, until it has been joined. */
    uint64_t offset, left;
    bool failed;
    SandboxError error;
} Download;

/* A client that stops reading must not hold up the sandbox's end. */
static int pass_on(void *context, const void *data, size_t size)
{
    Download *download = context;
    const char *at = data;
    size = MIN(size, download->left);
    download->left -= size;
    while (size) {
        ssize_t put = RETRY(write(download->writing, at, size));
        if (put >= 0) {
            at += put;
            size -= (size_t)put;
        } else if (errno == EAGAIN && !download->box->ended) {
            io_wait(download->writing, POLLOUT, deadline_after(TICK_MS));
        } else {
            download->failed = true;
            cordon_fail(&download->error, CORDON_E_IO, errno, "send the file");
            return -1;
        }
    }
    if (!download->left)
        return -1;
    return 0;
}

static void *read_file(void *context)
{
    Download *download = context;
    Box *box = download->box;
    SandboxSink sink = {.write = pass_on, .context = download, .fd = -1};
    AUTO_VISIT Visit visit = {.kind = VISIT_LASTING};
    if (box_enter(box, &visit, &download->error) < 0 ||
        cordon_read_file_to(box->sandbox, download->path, download->offset, CORDON_AS_COMMAND, &sink,
                            &download->error) < 0)
        download->failed = true;
    close_fd(&download->writing);
    return NULL;
}

static void release_download(Call *call)
{
    Download *download = call->state;
    close_fd(&download->reading);
    if (download->running)
        pthread_join(download->thread, NULL);
    download->running = false;
    close_fd(&download->writing);
}

static Flow produce_content(Call *call, Buffer *out)
{
    Download *download = call->state;
    if (download->running) {
        if (io_wait(download->reading, POLLIN, deadline_after(TICK_MS)) == 0)
            return FLOW_MORE;
        char *room = buffer_reserve(out, PART_SIZE);
        if (!room)
            return FLOW_DROP;
        ssize_t size = RETRY(read(download->reading, room, PART_SIZE));
        if (size < 0)
            return FLOW_DROP;
        buffer_commit(out, (size_t)size);
        if (size > 0)
            return FLOW_MORE;
        release_download(call);
    }
    return download->failed ? FLOW_DROP : FLOW_END;
}

/* Returns once there is content or the file has ended, since until then the status is unknown. */
static int begin_download(Call *call, const char *path, uint64_t offset, uint64_t size)
{
    Download *download = arena_alloc(&call->arena, sizeof *download);
    int ends[2];
    if (call->arena.failed || system_pipe(ends) < 0)
        return refuse(call, 503, "the server is out of memory or descriptors");
    *download = (Download){
        .box = call->box, .path = path, .reading = ends[0], .writing = ends[1], .offset = offset, .left = size};
    call->state = download;
    call->release = release_download;
    if (io_set_nonblocking(download->writing) < 0 || thread_start(&download->thread, read_file, download) < 0)
        return refuse(call, 503, "the server cannot start a thread");
    download->running = true;
    while (download->running && !call->out.size)
        if (produce_content(call, &call->out) == FLOW_DROP && download->running)
            return -1;
    if (!download->running && download->failed)
        return refuse_lookup(call, path, &download->error);
    return 0;
}

/* One range, as bytes=FIRST-LAST with either left out. Any other form is ignored, as HTTP allows. */
static bool read_range(const char *header, uint64_t size, uint64_t *first, uint64_t *end)
{
    const char *text = text_after(header, "bytes=");
    if (!text || text[strspn(text, "0123456789-")] || text_equal(text, "-"))
        return false;
    const char *dash = strchr(text, '-');
    if (!dash || strchr(dash + 1, '-'))
        return false;
    uint64_t last = UINT64_MAX;
    if (dash[1])
        last = strtoull(dash + 1, NULL, 10);
    *end = size;
    if (dash == text) {
        /* The number counts from the end. */
        *first = size - MIN(size, last);
        return true;
    }
    *first = strtoull(text, NULL, 10);
    if (last < size)
        *end = last + 1;
    return true;
}

static int send_content(Call *call, unsigned status, const char *path, uint64_t offset, uint64_t size)
{
    if (begin_download(call, path, offset, size) < 0)
        return -1;
    reply_stream(call, status, "application/octet-stream", size, produce_content);
    reply_header(call, "Accept-Ranges", "bytes");
    reply_header(call, "X-Content-Type-Options", "nosniff");
    return 0;
}

static int send_range(Call *call, const char *path, uint64_t first, uint64_t end, uint64_t size)
{
    Arena *arena = &call->arena;
    if (first >= end) {
        refuse(call, 416, "the range lies outside the file");
        reply_header(call, "Content-Range", arena_format(arena, "bytes */%" PRIu64, size));
        return -1;
    }
    if (send_content(call, 206, path, first, end - first) < 0)
        return -1;
    reply_header(call, "Content-Range",
                 arena_format(arena, "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, first, end - 1, size));
    return 0;
}

int transfer_send_file(Call *call, const char *path)
{
    const char *range = call_header(call, "Range");
    if (range) {
        SandboxEntry entry;
        SandboxError error;
        uint64_t first, end;
        if (box_stat(call->box, path, &entry, &error) < 0)
            return refuse_lookup(call, path, &error);
        if (entry.type == CORDON_FILE && read_range(range, entry.size, &first, &end))
            return send_range(call, path, first, end, entry.size);
    }
    return send_content(call, 200, path, 0, MHD_SIZE_UNKNOWN);
}

int transfer_download(Call *call)
{
    if (call_check_user(call) < 0)
        return -1;
    return transfer_send_file(call, call_path(call, call_query(call, "path")));
}
