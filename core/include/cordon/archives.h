/* The table of the `archives` service: tar and zip, one member at a time. It touches no file but the descriptor that it
 * is lent, and judges no name: the core does that. */
#ifndef CORDON_ARCHIVES_H
#define CORDON_ARCHIVES_H

#include <cordon/files.h>

typedef struct SandboxArchive SandboxArchive;

enum SandboxArchiveFormat {
    CORDON_TAR_PLAIN = 1, /* what every `tar` reads: no holes, whole seconds. In reading, several may follow */
    CORDON_TAR_PAX,
    CORDON_TAR_GZIP,
    CORDON_TAR_ZSTD,
    CORDON_ARCHIVE_ANY /* for reading: zip, or tar under any usual compression */
};

/* A run of a file's bytes. What no run covers is a hole. Frozen. */
typedef struct SandboxBlock {
    const void *data;
    uint64_t offset, size;
} SandboxBlock;

/* Frozen. */
typedef struct SandboxMember {
    SandboxEntry entry;
    const char *same_as;      /* for a hard link, the earlier member; otherwise NULL */
    const char *note;         /* text that other readers of the archive pass over; or NULL */
    const SandboxBlock *runs; /* in writing a file with holes: where its data will be; otherwise NULL */
    uint64_t run_count;
} SandboxMember;

typedef struct SandboxArchives {
    uint64_t size;
    /* Reading fails with CORDON_E_LIMIT past `most_bytes` of input, unless that is 0. */
    SandboxArchive *(*open_reader)(int fd, int format, uint64_t most_bytes, SandboxError *error);
    /* Both return 1, or 0 at the end, or -1. What they give lasts until the next call of the same function. */
    int (*read_member)(SandboxArchive *archive, SandboxMember *member, SandboxError *error);
    int (*read_block)(SandboxArchive *archive, SandboxBlock *block, SandboxError *error);

    SandboxArchive *(*open_writer)(int fd, int format, SandboxError *error);
    int (*write_member)(SandboxArchive *archive, const SandboxMember *member, SandboxError *error);
    int (*write_block)(SandboxArchive *archive, const SandboxBlock *block, SandboxError *error); /* in order */
    int (*finish)(SandboxArchive *archive, SandboxError *error);

    void (*close)(SandboxArchive *archive);
} SandboxArchives;

#endif
