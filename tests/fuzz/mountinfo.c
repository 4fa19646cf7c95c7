/* A directory, and then /proc/self/mountinfo: as it is, and as the kernel would print it if each line were a mount's
 * path. A vertical tab stands for a line break in a name. */
#include "fuzz.h"

static const char *listing;
#define io_read_file(directory, path, text, limit) (buffer_add_text(text, listing), 0)
#include "workspace/dry-run.c"

SEEDS(SEED("/a b\\\v\n/\n/a b\\\v\n/a b\\\v/c\n"), SEED("/a\n/ab/c\n/b/a/c\n1 2 0:3 / /a/b rw - tmpfs none rw\n"));

static const char *next_path(Input *input)
{
    char *line = (char *)arena_format(input->arena, "/%s", fuzz_line(input));
    for (char *at = line; (at = strchr(at, '\v'));)
        *at = '\n';
    return path_join(input->arena, "/", line);
}

void fuzz(Input *input)
{
    const char *directory = next_path(input);
    /* It holds the home, so it is never a workspace. */
    if (text_equal(directory, "/"))
        return;
    listing = input->text;
    holds_mount(directory);

    AUTO_BUFFER Buffer printed = {0};
    bool holds = false;
    while (input->size) {
        const char *point = next_path(input);
        holds |= path_within(point, directory) && !text_equal(point, directory);
        buffer_add_text(&printed, "1 2 0:3 /a/b ");
        for (const char *c = point; *c; c++)
            buffer_format(&printed, strchr(" \t\n\\", *c) ? "\\%03o" : "%c", (unsigned char)*c);
        buffer_add_text(&printed, " rw - tmpfs /a/b rw\n");
    }
    listing = buffer_text(&printed);
    assert(holds_mount(directory) == holds);
}
