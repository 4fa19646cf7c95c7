/* The files of skills and of memory. */
#include "fuzz.h"

#include <fcntl.h>

static const Input *file;
#define openat(...) fuzz_file(file)
#include "tools/front-matter.c"

SEEDS(SEED("\xEF\xBB\xBF---\r\nName: 'it''s' # note\r\ndescription: >-\r\n  one\r\n\r\n  two\r\n---\r\nbody"),
      SEED("---\nname: \"a\\\"\\n\"\ndescription: a\n b # note\n---\n"));

void fuzz(Input *input)
{
    Document document;
    file = input;
    if (document_read(input->arena, -1, "SKILL.md", input->size, &document) < 0)
        abort();
    EACH_STRING(name, ((const char *const[]){"name", "description", NULL})) {
        const char *value = document_field(input->arena, &document, *name);
        assert(!value || !strchr(value, '\n'));
    }
}
