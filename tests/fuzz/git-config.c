/* Git's config. Every file that it includes is the same one again. */
#include "fuzz.h"

#include <fcntl.h>

static const Input *file;
#define open(...) fuzz_file(file)
#include "sandbox/git-config.c"

SEEDS(SEED("\xEF\xBB\xBF[Core]\r\n\thooksPath = \"a \\\" b\" # note\n[include] path = ~/other\n"),
      SEED("[includeIf \"gitdir/i:~/Work/\"]\npath=a\n[includeIf \"gitdir:project/\"]\npath = ./b ; note\n"));

void fuzz(Input *input)
{
    file = input;
    const char *value = git_config_value(input->arena, "/project/.git/config", "core.hookspath", "/project/.git");
    assert(!value || strlen(value) < input->size);
}
