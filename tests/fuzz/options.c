/* The command's arguments, a line each, on a host with no config files. What follows `--` is never an option. */
#include "cli/cli.h"
#include "fuzz.h"

#define cordon_config_load(...) 0
#define cordon_config_add_file(...) 0
#include "cli/options-network.c"
#include "cli/options.c"

SEEDS(SEED("--memory=1G\n--resolve\na.test=192.0.2.1\n--json\n--secret\nA@a.test,b.test\n--publish\n1:2\n--\n--help"),
      SEED("--backend\n./a\n--config\nb\n--env\nA=b\n--unconfined\n-h\nc\n--read"), SEED("--memroy\n--json"));

const Option workspace_options[] = {{0}};

bool code_is_given(const Invocation *invocation)
{
    return option_value(invocation, "-c");
}

void fuzz(Input *input)
{
    static const Option own[] = {{"-c", "CODE", ""}, {0}};
    const Command *const commands[] = {&(Command){"run", .options = own, .wraps_command = true}, &(Command){"ls"},
                                       NULL};
    Strings arguments = fuzz_lines(input);
    size_t last = 0;
    while (last < arguments.count && !text_equal(arguments.items[last++], "--"))
        continue;
    for (size_t i = 0; i < COUNT(commands); i++) {
        Invocation invocation = {.config = cordon_config_new()};
        if (options_parse(&invocation, commands[i], (char **)arguments.items, &input->error) == 0) {
            assert(invocation.words.count >= arguments.count - last);
            for (size_t back = 1; back <= arguments.count - last; back++)
                assert(invocation.words.items[invocation.words.count - back] ==
                       arguments.items[arguments.count - back]);
            assert(i || options_apply(&invocation, &input->error) == 0 || input->error.code != CORDON_E_MEMORY);
        }
        cordon_config_free(invocation.config);
        arena_free(&invocation.arena);
    }
}
