/* Tars for the fuzzers, which would be slow to find a header whose checksum fits. */
#include "fuzz.h"

#define cordon_plugin_v1 archives_plugin
#include "archives/archives.c" /* NOLINT(bugprone-suspicious-include) */

#include <ctype.h>

enum { HOLE = 5000 };

/* NOLINTNEXTLINE(*reserved-identifier*) */
const void *__wrap_cordon_service(const SandboxConfig *config, const char *name, size_t size, SandboxError *error)
{
    (void)config, (void)size, (void)error;
    assert(text_equal(name, "archives"));
    return archives_plugin()->service;
}

static void add_member(SandboxArchive *archive, Arena *arena, const char *line, int64_t modified_seconds)
{
    size_t size = strcspn(line + 1, "\t");
    const char *text = line + 1 + size + (line[1 + size] != 0);
    int kind = tolower((unsigned char)*line);
    AUTO_BUFFER Buffer content = {0};
    if (kind == 't') {
        const char *inner = arena_format(arena, "f%s", text);
        AUTO_FD int fd = fuzz_archive(&(Input){inner, inner, strlen(inner), arena}, modified_seconds);
        io_read_all(fd, &content, 1 << 20);
    } else if (!strchr("dlhp", kind)) {
        buffer_add_text(&content, text);
    }
    /* libarchive's writer reads before a name such as "/" or "/.". Cordon gives it only plain ones. */
    bool bare = line[1] == '/' && strspn(line + 1, "/.") == size;
    const char *name = arena_format(arena, "%s%.*s", bare ? "." : "", (int)size, line + 1);
    SandboxBlock block = {content.data, kind == 's' ? HOLE : 0, content.size};
    SandboxMember member = {{.path = name,
                             .target = kind == 'l' ? text : NULL,
                             .type = kind == 'd'   ? CORDON_DIRECTORY
                                     : kind == 'l' ? CORDON_LINK
                                     : kind == 'p' ? CORDON_SPECIAL
                                                   : CORDON_FILE,
                             .mode = kind == *line ? 0755 : 07000,
                             .size = block.offset + block.size,
                             .modified_ns = modified_seconds * BILLION},
                            .same_as = kind == 'h' ? text : NULL,
                            .note = kind == 'd' && *text ? text : NULL,
                            .runs = &block,
                            .run_count = kind == 's'};
    if (write_member(archive, &member, NULL) == 0 && block.size)
        write_block(archive, &block, NULL);
}

int fuzz_archive(Input *input, int64_t modified_seconds)
{
    int fd = fuzz_file(&(Input){""});
    AUTO(archive_scope) SandboxArchive *archive = open_writer(fd, CORDON_TAR_PAX, NULL);
    for (const char *line; *(line = fuzz_line(input));)
        add_member(archive, input->arena, line, modified_seconds);
    finish(archive, NULL);
    lseek(fd, 0, SEEK_SET);
    return fd;
}
