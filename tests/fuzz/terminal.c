/* Text that the command prints, which brings no control character to the terminal; and a side of `cordon cp`. */
#include "fuzz.h"

#include "cli/print.c"
#include "cli/workspace.c"

SEEDS(SEED("a\r\n\t\x1B[31m\xC2\x9B\x7F é"), SEED("box:a/b:c"), SEED("./a:b"));

void fuzz(Input *input)
{
    AUTO_FREE char *shown = NULL;
    size_t size;
    FILE *terminal = open_memstream(&shown, &size);
    print_plain(terminal, input->text);
    fclose(terminal);
    fuzz_expect_plain(shown, "\n\t");
    assert(!strstr(shown, "\xC2\x9B") && size >= strlen(input->text) / 2);

    const char *name = name_in(input->arena, input->text);
    assert(!name || (!strchr(name, '/') && text_after(input->text, name) == strchr(input->text, ':')));
}
