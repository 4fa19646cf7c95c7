/* What a backend under trial prints of its processor time, and the arguments of `cordon conform`, a line each. */
#include "conform/conform.h"
#include "fuzz.h"

static SandboxResult printed;
#define trial_sh(trial, sandbox, ...) ((void)(trial), (void)(sandbox), &printed)
#include "conform/checks-limits.c"
#include "conform/conform.c"

SEEDS(SEED("rounds 5\ntimes\n0m0.010s 0m0.000s\n0m0.250s 0m0.010s\n"),
      SEED("./a.so\n--patience\n5s\n--other-image=b\n--json\nfiles"));

void fuzz(Input *input)
{
    printed.out = input->text;
    assert(measure_effort(NULL, NULL).pace >= 0);

    Strings argv = {0};
    Run run = {0};
    strings_add(input->arena, &argv, "conform");
    strings_extend(input->arena, &argv, fuzz_lines(input).items);
    if (read_arguments(input->arena, &run, (char **)argv.items, &(bool){false}, &input->error) == 0)
        assert(run.subject.patience_ms >= 0 && (*run.subject.plugin == '/' || !strchr(run.subject.plugin, '/')));
}
