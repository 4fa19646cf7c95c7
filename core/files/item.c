/* An item's description and content. */
#include "base/io.h"
#include "base/tree.h"
#include "files/file-tree.h"

#include <sys/param.h>
#include <time.h>
#ifdef __linux__
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#endif

uint64_t stamp_mix(uint64_t stamp, uint64_t value)
{
    stamp = (stamp ^ value) * UINT64_C(0x9E3779B97F4A7C15);
    return stamp ^ stamp >> 29;
}

int64_t item_nanoseconds(struct timespec time)
{
    return MAX(MIN(time.tv_sec, INT64_MAX / BILLION - 1), INT64_MIN / BILLION + 1) * BILLION + time.tv_nsec;
}

int64_t item_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return item_nanoseconds(now);
}

uint32_t item_type_of(mode_t mode)
{
    if (S_ISREG(mode))
        return CORDON_FILE;
    if (S_ISDIR(mode))
        return CORDON_DIRECTORY;
    if (S_ISLNK(mode))
        return CORDON_LINK;
    return CORDON_SPECIAL;
}

void item_describe(Item *item, const struct stat *status)
{
    SandboxEntry *entry = &item->entry;
    entry->type = item_type_of(status->st_mode);
    entry->mode = status->st_mode & 07777;
    entry->size = entry->type == CORDON_FILE ? (uint64_t)status->st_size : 0;
    entry->modified_ns = item_nanoseconds(status->st_mtim);
    item->device = status->st_dev;
    item->inode = status->st_ino;
    item->has_holes = (uint64_t)status->st_blocks * 512 < entry->size;
    /* No call can set the change time back, so a rewrite that keeps size and mtime still shows. */
    item->changed_ns = item_nanoseconds(status->st_ctim);
    item->stamp = stamp_mix(stamp_mix(status->st_ino, (uint64_t)item->changed_ns << 20), (uint64_t)item->changed_ns);
    item->stamp = stamp_mix(stamp_mix(item->stamp, (uint64_t)entry->modified_ns), status->st_mode);
}

static int read_memory(Item *item, SandboxBlock *block, SandboxError *error)
{
    (void)error;
    *block = (SandboxBlock){item->source, 0, item->entry.size - item->position};
    item->position = item->entry.size;
    return block->size > 0;
}

Item item_from_memory(const void *data, size_t size, uint32_t mode)
{
    return (Item){.entry = {.type = CORDON_FILE, .mode = mode, .size = size},
                  .read = read_memory,
                  .fd = -1,
                  .source = (void *)data};
}

void item_replace_content(Item *item, const void *data, size_t size)
{
    item->entry.size = size;
    item->same_as = NULL;
    item->has_holes = false;
    item->read = read_memory;
    item->fd = -1;
    item->position = 0;
    item->source = (void *)data;
}

bool item_next_run(const Item *item, uint64_t offset, SandboxBlock *run)
{
    uint64_t end = item->entry.size;
    if (item->has_holes && offset < end) {
        off_t data = lseek(item->fd, (off_t)offset, SEEK_DATA);
        if (data >= 0) {
            offset = (uint64_t)data;
            off_t hole = lseek(item->fd, data, SEEK_HOLE);
            if (hole > data)
                end = MIN((uint64_t)hole, end);
        } else if (errno == ENXIO) {
            /* The rest is one hole. */
            offset = end;
        }
    }
    *run = (SandboxBlock){.offset = offset, .size = end - MIN(offset, end)};
    return run->size > 0;
}

static int read_descriptor(Item *item, SandboxBlock *block, SandboxError *error)
{
    if (item->position >= item->run_end) {
        if (!item_next_run(item, item->position, block))
            return 0;
        item->position = block->offset;
        item->run_end = block->offset + block->size;
    }
    size_t wanted = MIN(item->run_end - item->position, CHUNK_SIZE);
    ssize_t size = RETRY(pread(item->fd, item->source, wanted, (off_t)item->position));
    if (size < 0)
        return file_fail(error, errno, "read", item->entry.path);
    *block = (SandboxBlock){item->source, item->position, (uint64_t)size};
    item->position += (uint64_t)size;
    return size > 0;
}

/* malloc() would put it 16 bytes into a page, where the kernel's copy runs at half speed on AMD's processors. */
void *item_new_chunk(void)
{
    return aligned_alloc(4096, CHUNK_SIZE);
}

void item_attach(Item *item, int fd, void *chunk)
{
    item->read = read_descriptor;
    item->fd = fd;
    item->source = chunk;
}

bool item_reflink(const Item *item, int fd)
{
#ifdef __linux__
    return item->read == read_descriptor && ioctl(fd, FICLONE, item->fd) == 0;
#else
    (void)item, (void)fd;
    return false;
#endif
}

size_t item_send(Item *item, int fd, size_t most)
{
#ifdef __linux__
    if (item->read != read_descriptor || item->has_holes || item->position >= item->entry.size)
        return 0;
    off_t offset = (off_t)item->position;
    ssize_t sent = sendfile(fd, item->fd, &offset, MIN(item->entry.size - item->position, most));
    if (sent <= 0)
        return 0;
    item->position += (uint64_t)sent;
    return (size_t)sent;
#else
    (void)item, (void)fd, (void)most;
    return 0;
#endif
}

/* Gives the sink the hole before the block, and the block, both from `offset` on. Moves `offset` past them. */
static int pour_block(const SandboxBlock *block, uint64_t *offset, const SandboxSink *sink)
{
    static const char zeros[4096];
    while (*offset < block->offset) {
        size_t size = MIN(block->offset - *offset, sizeof zeros);
        if (cordon_sink_write(sink, zeros, size) < 0)
            return -1;
        *offset += size;
    }
    uint64_t skipped = *offset - block->offset;
    if (skipped >= block->size)
        return 0;
    *offset = block->offset + block->size;
    return cordon_sink_write(sink, (const char *)block->data + skipped, block->size - skipped);
}

int item_pour(Item *item, uint64_t offset, const SandboxSink *sink, SandboxError *error)
{
    if (item->fd >= 0)
        item->position = offset;
    int more;
    do {
        SandboxBlock block;
        more = item->read(item, &block, error);
        if (more < 0)
            return -1;
        /* The file may end in a hole. */
        if (!more)
            block = (SandboxBlock){.offset = item->entry.size};
        if (pour_block(&block, &offset, sink) == 0)
            continue;
        if (sink->write)
            return CORDON_STOP;
        return file_fail(error, errno, "deliver", item->entry.path);
    } while (more);
    return CORDON_CONTINUE;
}
