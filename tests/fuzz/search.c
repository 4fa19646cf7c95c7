/* A search's glob, a path, a text to find, and then a file, in pieces. It finds the lines that strstr() does. */
#include "workspace/search.c"
#include "fuzz.h"

SEEDS(SEED("./a/**/{b,c{d,e}}*.[ch]\na/f/g/cd.c\nab\nxab\r\n\nAB\nb\na ab ab"), SEED("**a/\na/b\nb\n\xEF\xBB\xBF"
                                                                                     "b\n"));

static int note_line(void *lines, const SandboxMatch *match)
{
    buffer_format(lines, "%d ", (int)match->line);
    return CORDON_CONTINUE;
}

static int read_piece(Item *item, SandboxBlock *block, SandboxError *error)
{
    (void)error;
    Seed piece = fuzz_piece(item->source);
    *block = (SandboxBlock){piece.data, item->position, piece.size};
    item->position += piece.size;
    return piece.size > 0;
}

void fuzz(Input *input)
{
    const char *glob = fuzz_line(input), *path = fuzz_line(input), *text = fuzz_line(input);
    AUTO_BUFFER Buffer found = {0}, wanted = {0};
    AUTO(search_end) Search search = {&(SearchJob){.visit = note_line, .context = &found}, .step = CORDON_CONTINUE};
    if (*glob && add_choices(&search, glob, &(int){MOST_CHOICES}) && *path && !strchr(path, '/'))
        assert(fits_glob(&search, path) || !text_equal(glob, path) || strpbrk(glob, "[{\\."));
    fits_glob(&search, arena_format(input->arena, "a%s", path));

    bool folds = input->size % 2;
    if (strlen(input->text) < input->size || strchr(text, '\r') ||
        line_pattern_compile(&search.arena, text, CORDON_LITERAL | (folds ? CORDON_IGNORE_CASE : 0), &search.pattern,
                             &input->error) < 0)
        return;
    Item item = {.entry.size = input->size, .read = read_piece, .fd = -1, .source = &(Input){0}};
    *(Input *)item.source = *input;
    bool comparable = search.pattern.plain && utf8_valid(text, strlen(text)) && utf8_valid(input->data, input->size);
    search_file(&search, &item, &input->error);
    for (int number = 1; input->size; number++) {
        const char *line = number == 1 ? text_skip_bom(fuzz_line(input)) : fuzz_line(input);
        if (folds ? strcasestr(line, text) : strstr(line, text))
            buffer_format(&wanted, "%d ", number);
    }
    assert(!comparable || fuzz_same(&found, &wanted));
    line_pattern_free(&search.pattern);
}
