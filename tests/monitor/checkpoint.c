/* Copies one sandbox's private files to another, and prints them there. Usage: checkpoint CONFIG WORKSPACE */
#include <cordon/checkpoint.h>
#include <cordon/cordon.h>
#include <stdio.h>
#include <stdlib.h>

static SandboxError error;

static void check(int status)
{
    if (status == 0)
        return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

static void run(Sandbox *sandbox, const char *script)
{
    SandboxResult *result = NULL;
    check(cordon_run(sandbox, (const char *const[]){"sh", "-c", script, NULL}, &result, &error));
    fputs(result->out, stdout);
    cordon_result_free(result);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    SandboxConfig *config = cordon_config_new();
    check(cordon_config_add_file(config, argv[1], &error));
    check(cordon_config_set(config, "workspace", argv[2], "the test", &error));
    Sandbox *from = NULL;
    Sandbox *to = NULL;
    check(cordon_open(config, &from, &error));
    check(cordon_open(config, &to, &error));
    run(from, "echo in the home >~/note; echo in tmp >/tmp/note");
    check(cordon_checkpoint_copy(from, to, &error));
    run(to, "cat ~/note /tmp/note");
    cordon_close(from);
    cordon_close(to);
    cordon_config_free(config);
    return 0;
}
