/* What a target in tests/fuzz defines: its seeds, and fuzz(). It is linked with the core, and includes the source of
 * any other parser, with macros in place of that parser's I/O. It opens no socket, starts no process, and touches no
 * file outside its working directory. */
#ifndef CORDON_TESTS_FUZZ_H
#define CORDON_TESTS_FUZZ_H

#include "util/io.h"
#include "util/json.h"
#include "util/text.h"

#include <assert.h>

typedef struct Seed {
    const char *data;
    size_t size;
} Seed;

#define SEED(text)                                                                                                     \
    {                                                                                                                  \
        text, sizeof(text) - 1                                                                                         \
    }
#define SEEDS(...) const Seed fuzz_seeds[] = {__VA_ARGS__, {0}}
extern const Seed fuzz_seeds[];

/* Not `data` and `text` in one block, so that a step past the end of either is seen. */
typedef struct Input {
    const char *data, *text; /* the same bytes; `text` has a NUL after them */
    size_t size;
    Arena *arena;
    SandboxError error;
} Input;

void fuzz(Input *input);

/* Both take from the start of the input: a line without its break, and a few bytes in a block of just that size. */
const char *fuzz_line(Input *input);
Seed fuzz_piece(Input *input);

/* The rest of the input, as a file that has no name. */
int fuzz_file(const Input *input);

/* For a SandboxSink, whose context is a Buffer. */
int fuzz_collect(void *buffer, const void *data, size_t size);

bool fuzz_same(const Buffer *a, const Buffer *b);
void fuzz_expect_json(const char *text);

#endif
