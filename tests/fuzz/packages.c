/* pip.conf and .npmrc. Every file is the input. */
#include "fuzz.h"

#include <fcntl.h>

static const Input *file;
#define open(...) fuzz_file(file)
#include "packages/index.c"

SEEDS(
    SEED("[global]\nIndex_URL = https://me:p%40ss@a.test/simple\nextra-index-url:\n  http://[::1]:8080\ncert = ~/a\n"),
    SEED("registry = \"https://a.test/b\"\n@c:registry=http://me@d.test ; note\n//a.test/:_authToken=${A?}b\n"
         "//d.test/:username=me\n//d.test/:_password=YQ==\n"));

void fuzz(Input *input)
{
    const Manager *const managers[] = {&pip_manager, &npm_manager};
    file = input;
    clearenv();
    setenv("HOME", "/home", 1);
    for (size_t i = 0; i < COUNT(managers); i++) {
        Recipe recipe = {input->arena};
        managers[i]->read_settings(&recipe, &input->error);
        EACH_STRING(line, recipe.settings.items)
            assert(!strpbrk(*line, "\r\n"));
    }
}
