/* A search's pattern, and a line. The clues that come before libc's matcher must lose no match, and add none. */
#include "workspace/pattern.h"
#include "fuzz.h"

#include <cordon/files.h>

SEEDS(SEED("ab+c?\\.d*?(?:e|f){1,2}[g-i\\w\\]]\\d$|\\tj\nabb.eg1"), SEED("^A\\bé*b[[:alpha:]]\naébc"));

void fuzz(Input *input)
{
    const char *text = fuzz_line(input), *line = fuzz_line(input);
    LinePattern pattern;
    if (line_pattern_compile(input->arena, text, input->size % 2 ? CORDON_IGNORE_CASE : 0, &pattern, &input->error) < 0)
        return;
    bool clued = !pattern.clues.count, found = line_pattern_matches(&pattern, line, 0, clock_us()) > 0;
    EACH_STRING(clue, pattern.clues.items)
        clued |= (pattern.folds ? strcasestr(line, *clue) : strstr(line, *clue)) != NULL;
    assert(pattern.plain ? found == clued : clued || !found);
    line_pattern_free(&pattern);
}
