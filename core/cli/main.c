/* The command's entry point: finds the subcommand, prints help, and reports a failure. */
#include "base/error.h"
#include "base/text.h"
#include "cli/cli.h"

#include <fcntl.h>

/* In the order of `cordon --help`. */
static const Command *const commands[] = {
    &run_command,      &agent_command,    &watch_command,  &diff_command,   &apply_command,    &discard_command,
    &start_command,    &ps_command,       &exec_command,   &allow_command,  &deny_command,     &publish_command,
    &logs_command,     &pause_command,    &resume_command, &stop_command,   &contexts_command, &validate_command,
    &runtimes_command, &backends_command, &config_command, &doctor_command, &ls_command,       &rm_command,
    &cp_command,       &snapshot_command, &prune_command,  &mcp_command,    &tools_command,    &tool_command,
    &policy_command};

/* The shipped plugins, listed here so that the overview need not load them. */
static const Command plugin_commands[] = {
    {.name = "serve",
     .summary = "serve sandboxes over HTTP: E2B's protocol, REST and MCP",
     .topics = TOPICS_TO_RUN | TOPIC_JSON},
    {.name = "conform",
     .summary = "test that a backend does what it claims",
     .topics = TOPIC_BACKEND | TOPIC_IMAGE | TOPIC_JSON},
};

static unsigned topics_of_plugin(const char *name)
{
    for (size_t i = 0; i < COUNT(plugin_commands); i++)
        if (text_equal(plugin_commands[i].name, name))
            return plugin_commands[i].topics;
    /* Another's plugin gets the whole config, so any option may apply. */
    return TOPICS_TO_RUN | TOPIC_JSON;
}

static void print_overview(FILE *stream)
{
    fputs("Usage: cordon COMMAND [OPTIONS]\n\nRuns untrusted code in a sandbox, under one policy on any backend.\n\n",
          stream);
    for (size_t i = 0; i < COUNT(commands); i++)
        fprintf(stream, "  %-10s %s\n", commands[i]->name, commands[i]->summary);
    for (size_t i = 0; i < COUNT(plugin_commands); i++)
        fprintf(stream, "  %-10s %s\n", plugin_commands[i].name, plugin_commands[i].summary);
    fputs("\nTry:\n  cordon run --lang python -c 'print(2 + 2)'\n  cordon run --workspace . -- make test\n"
          "  cordon agent claude\n"
          "  cordon COMMAND --help\n",
          stream);
}

static int unknown_command(const char *name, SandboxError *error)
{
    Suggestion suggestion = {.word = name};
    for (size_t i = 0; i < COUNT(commands); i++)
        suggestion_offer(&suggestion, commands[i]->name);
    for (size_t i = 0; i < COUNT(plugin_commands); i++)
        suggestion_offer(&suggestion, plugin_commands[i].name);
    /* A shipped plugin that is not installed. The loader's error says where it looked. */
    if (text_equal(suggestion.best, name))
        return -1;
    if (suggestion.best)
        return cordon_fail(error, CORDON_E_INVALID, 0, "unknown command '%s'; did you mean '%s'?", name,
                           suggestion.best);
    return cordon_fail(error, CORDON_E_INVALID, 0,
                       "unknown command '%s'; a command comes first, as in `cordon run -- ls`, and "
                       "`cordon --help` lists them",
                       name);
}

static int run_plugin(Invocation *invocation, char **argv, SandboxError *error)
{
    SandboxPlugin plugin = {.size = sizeof plugin};
    strings_add(&invocation->arena, &invocation->words, argv[0]);
    if (strchr(argv[0], '/') || *argv[0] == '-')
        return unknown_command(argv[0], error);
    if (options_parse(invocation, NULL, argv + 1, error) < 0 || options_apply(invocation, error) < 0)
        return -1;
    if (cordon_plugin_load(invocation->config, argv[0], CORDON_COMMAND, &plugin, error) < 0) {
        if (error->code == CORDON_E_NOT_FOUND)
            return unknown_command(argv[0], error);
        return -1;
    }
    if (option_value(invocation, "--help")) {
        printf("%s\n", plugin.help ? plugin.help : plugin.name);
        options_print(NULL, topics_of_plugin(argv[0]));
        return 0;
    }
    if (invocation->json)
        strings_add(&invocation->arena, &invocation->words, "--json");
    return plugin.main(invocation->config, (int)invocation->words.count, (char **)invocation->words.items, error);
}

static int run_own(Invocation *invocation, const Command *command, char **arguments, SandboxError *error)
{
    invocation->command = command;
    if (options_parse(invocation, command, arguments, error) < 0)
        return -1;
    if (option_value(invocation, "--help")) {
        printf("Usage: %s\n", command->usage);
        options_print(command->options, command->topics);
        return 0;
    }
    if (invocation->words.count > command->most_words)
        return cordon_fail(error, CORDON_E_INVALID, 0, "unexpected argument '%s'; see `cordon %s --help`",
                           invocation->words.items[command->most_words], command->name);
    if (!command->reads_no_config && options_apply(invocation, error) < 0)
        return -1;
    return command->run(invocation, error);
}

static int dispatch(Invocation *invocation, char **argv, SandboxError *error)
{
    if (!argv[0]) {
        print_overview(stderr);
        return STATUS_CORDON_FAILED;
    }
    if (text_equal(argv[0], "help") && argv[1])
        return dispatch(invocation, (char *[]){argv[1], "--help", NULL}, error);
    if (text_equal(argv[0], "--help") || text_equal(argv[0], "-h") || text_equal(argv[0], "help")) {
        print_overview(stdout);
        return 0;
    }
    if (text_equal(argv[0], "--version") || text_equal(argv[0], "version")) {
        printf("cordon %s\n", cordon_version());
        return 0;
    }
    invocation->config = cordon_config_new();
    if (!invocation->config)
        return fail_memory(error);
    cordon_config_on_progress(invocation->config, print_progress, NULL);
    cordon_config_on_question(invocation->config, desktop_ask, NULL);
    for (size_t i = 0; i < COUNT(commands); i++)
        if (text_equal(commands[i]->name, argv[0]))
            return run_own(invocation, commands[i], argv + 1, error);
    return run_plugin(invocation, argv, error);
}

static void report_failure(const Invocation *invocation, const SandboxError *error)
{
    if (invocation->json) {
        AUTO_FREE char *json = print_failure_json(invocation, error);
        if (json)
            puts(json);
    }
    print_line(error->message, "");
}

int main(int argc, char **argv)
{
    /* Otherwise a socket of ours could take a closed stream's number, and get the command's output. */
    for (int fd = 0; fd < 3; fd++)
        if (fcntl(fd, F_GETFD) < 0 && errno == EBADF && open("/dev/null", O_RDWR) != fd)
            return STATUS_CORDON_FAILED;
    Invocation invocation = {0};
    SandboxError error = {0};
    if (argc > 0)
        argv++;
    int status = dispatch(&invocation, argv, &error);
    if (status >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
        status = cordon_fail(&error, CORDON_E_IO, errno, "write to standard output");
    if (status < 0) {
        report_failure(&invocation, &error);
        status = STATUS_CORDON_FAILED;
    }
    cordon_result_free(invocation.result);
    cordon_config_free(invocation.config);
    arena_free(&invocation.arena);
    return status;
}
