/* What a walk of a tree finds, and a writer takes. */
#ifndef CORDON_FILES_ITEM_H
#define CORDON_FILES_ITEM_H

#include <cordon/archives.h>
#include <stdbool.h>
#include <sys/stat.h>

enum { CHUNK_SIZE = 128 << 10 };
#define BILLION INT64_C(1000000000)

/* One thing that a walk found, with a way to its content. */
typedef struct Item {
    SandboxEntry entry;
    const char *below;   /* its path from where the walk began */
    const char *same_as; /* for a further name of a file, the first one's `below` */
    uint64_t stamp;      /* differs once the file has changed */
    int64_t changed_ns;
    dev_t device;
    ino_t inode;
    bool unreadable, has_holes;
    int (*read)(struct Item *item, SandboxBlock *block, SandboxError *error); /* 1, 0 at the end, or -1 */
    int fd;
    uint64_t position, run_end;
    void *source;
    const char *attributes; /* for a writer to give the file, as from attributes_read(); or NULL */
} Item;

Item item_from_memory(const void *data, size_t size, uint32_t mode);
/* Gives a file other bytes, which it borrows. */
void item_replace_content(Item *item, const void *data, size_t size);
/* CHUNK_SIZE bytes, to be freed; or NULL. */
void *item_new_chunk(void);
/* The content of `fd`, read through such a chunk. */
void item_attach(Item *item, int fd, void *chunk);
/* The SandboxFileType of a `st_mode`. */
uint32_t item_type_of(mode_t mode);
/* A time that does not fit becomes the nearest that does. */
int64_t item_nanoseconds(struct timespec time);
/* The clock that dates files. */
int64_t item_now_ns(void);
void item_describe(Item *item, const struct stat *status);
/* Makes the empty file share the item's blocks. Returns false where the file system cannot. */
bool item_reflink(const Item *item, int fd);
/* Has the kernel add the item's next bytes to the file, which spares one copy. Returns how many. After 0, `read` gives
 * what is left, or the error. */
size_t item_send(Item *item, int fd, size_t most);
/* Finds the file's next run of data from `offset`. Returns false if there is none. */
bool item_next_run(const Item *item, uint64_t offset, SandboxBlock *run);
/* Gives the content from `offset` to a sink, holes included. Returns CORDON_STOP if the sink had enough. */
int item_pour(Item *item, uint64_t offset, const SandboxSink *sink, SandboxError *error);
uint64_t stamp_mix(uint64_t stamp, uint64_t value);

#endif
