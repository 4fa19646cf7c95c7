/* `cordon run`, and what `cordon exec` and `cordon agent` share with it. */
#include "base/error.h"
#include "base/handles.h"
#include "base/io.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/cli.h"

#include <fcntl.h>
#include <string.h>

/* Before anything runs, and never through a link, which an earlier run may have left there. */
static int open_result_file(Invocation *invocation, int *fd, SandboxError *error)
{
    const char *path = option_value(invocation, "--result");
    if (!path)
        return 0;
    bool stream = path_within(path, "/dev") || path_within(path, "/proc");
    *fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY | (stream ? O_APPEND : O_TRUNC | O_NOFOLLOW), 0666);
    if (*fd < 0 && errno == ELOOP)
        return cordon_fail(error, CORDON_E_INVALID, 0, "--result '%s' is a symbolic link; name the file itself", path);
    if (*fd < 0)
        return cordon_fail(error, CORDON_E_INVALID, errno, "--result: write '%s'", path);
    if (stream)
        return 0;
    return cordon_config_guard(invocation->config, path, error);
}

static int write_line(int fd, char *text, SandboxError *error)
{
    AUTO_FREE char *held = text;
    if (!held)
        return fail_memory(error);
    if (output_write(fd, held, strlen(held)) < 0 || output_write(fd, "\n", 1) < 0)
        return cordon_fail(error, CORDON_E_IO, errno, "write the result");
    return 0;
}

static int read_request(Invocation *invocation, SandboxRequest *request, SandboxError *error)
{
    request->track_changes =
        invocation->json || option_value(invocation, "--result") || option_value(invocation, "--out");
    request->directory = option_value(invocation, "--workdir");
    request->context = option_value(invocation, "--context");
    bool may_be_code = !invocation->command->leads_with_profile;
    if (may_be_code && (code_is_given(invocation) || code_is_first_word(invocation))) {
        if (!option_value(invocation, "-c") && invocation->words.count)
            request->file_name = invocation->words.items[0];
        request->code = code_read(invocation, &request->language, error);
        if (!request->code)
            return -1;
    }
    if (!request->code && !invocation->words.count)
        return cordon_fail(error, CORDON_E_INVALID, 0, "nothing to run; add `-- COMMAND` or `--lang LANGUAGE -c CODE`");
    if (invocation->words.count)
        request->argv = invocation->words.items;
    return 0;
}

static int copy_changes(Sandbox *sandbox, SandboxResult *result, const char *directory, SandboxError *error)
{
    if (cordon_copy_changes(sandbox, result, directory, error) < 0)
        return cordon_fail_within(error, "--out");
    return 0;
}

static int print_changes(const SandboxResult *result, SandboxError *error)
{
    static const char *const verbs[] = {
        [CORDON_ADDED] = "add", [CORDON_MODIFIED] = "modify", [CORDON_DELETED] = "delete"};
    AUTO_BUFFER Buffer lines = {0};
    if (result->changes && !result->change_count)
        buffer_add_text(&lines, "cordon: dry run: no changes\n");
    for (size_t i = 0; result->changes && i < result->change_count; i++) {
        buffer_format(&lines, "cordon: would %s ", verbs[result->changes[i].kind]);
        for (const char *c = result->changes[i].path; *c; c++)
            buffer_add(&lines, *c == '\n' ? "?" : c, 1);
        buffer_add_text(&lines, "\n");
    }
    if (lines.failed)
        return fail_memory(error);
    /* With status 0, a missing list would pass for an empty one. */
    if (print_plain(stderr, buffer_text(&lines)) < 0 && result->exit_code == 0)
        return cordon_fail(error, CORDON_E_IO, errno, "list the changes");
    return 0;
}

int run_check_output(const SandboxResult *result, SandboxError *error)
{
    if (output_was_dropped() && result->exit_code == 0)
        return cordon_fail(error, CORDON_E_IO, 0, "the terminal had stopped, and missed the end of the output");
    return 0;
}

int run_in_fresh(Invocation *invocation, SandboxRequest *request, Preparer prepare, SandboxError *error)
{
    SandboxResult **result = &invocation->result;
    AUTO(last_sandbox_scope) Sandbox *sandbox = NULL;
    Session session = {0};
    const char *out = option_value(invocation, "--out");
    progress_show();
    /* Only code has a use for that mount. */
    if (!request->code && cordon_config_set(invocation->config, "caches.prebuilt", "false", "a command", error) < 0)
        return -1;
    if (cordon_open(invocation->config, &sandbox, error) < 0)
        return -1;
    if (prepare && prepare(invocation, sandbox, request, error) < 0)
        return -1;
    /* With no result, this only checks the directory, before anything runs. */
    if (out && copy_changes(sandbox, NULL, out, error) < 0)
        return -1;
    if (session_begin(&session, invocation, cordon_facts(sandbox), request, error) < 0)
        return -1;
    const char *way = cordon_config_text(invocation->config, "dry_run");
    bool dry = way && !text_equal(way, "off");
    if (dry)
        request->track_changes = true;
    request->last = true;
    int status = cordon_execute(sandbox, request, result, error);
    session_end(&session);
    /* After a failure, closing saves what it can. */
    if (status < 0)
        return -1;
    if (dry && !invocation->json)
        status = print_changes(*result, error);
    if (out && copy_changes(sandbox, *result, out, error) < 0)
        status = -1;
    /* Also if a file could not be copied out, since others may have been held. */
    if (!invocation->json)
        held_print(*result);
    if (status < 0 || cordon_save(sandbox, error) < 0)
        return -1;
    return run_check_output(*result, error);
}

int run_request(Invocation *invocation, Executor execute, SandboxError *error)
{
    AUTO(request_scope) SandboxRequest *request = cordon_request_new();
    AUTO_FD int result_file = -1;
    if (!request)
        return fail_memory(error);
    if (read_request(invocation, request, error) < 0 || open_result_file(invocation, &result_file, error) < 0)
        return -1;
    if (execute(invocation, request, error) < 0) {
        if (result_file >= 0)
            write_line(result_file, print_failure_json(invocation, error), NULL);
        return -1;
    }
    const SandboxResult *result = invocation->result;
    if (result->outcome == CORDON_TIMED_OUT || result->outcome == CORDON_CPU_TIMED_OUT)
        output_note_ending(NEVER);
    if (!invocation->json && contexts_print_results(invocation, error) < 0)
        return -1;
    if (result_file >= 0 && write_line(result_file, cordon_result_json(result), error) < 0)
        return -1;
    if (invocation->json && write_line(STDOUT_FILENO, cordon_result_json(result), error) < 0)
        return -1;
    return result->exit_code;
}

static int execute_in_fresh(Invocation *invocation, SandboxRequest *request, SandboxError *error)
{
    return run_in_fresh(invocation, request, NULL, error);
}

static int run(Invocation *invocation, SandboxError *error)
{
    return run_request(invocation, execute_in_fresh, error);
}

static const Option options[] = {
    CODE_OPTIONS,
    CONTEXT_OPTION,
    {"--workdir", "DIR", "start there, relative to the workspace"},
    {"--out", "DIR", "copy the files that the run adds or changes there"},
    STREAM_OPTIONS,
    {0},
};

const Command run_command = {
    .name = "run",
    .summary = "run a command or code in a fresh sandbox",
    .usage = "cordon run [OPTIONS] [--] COMMAND [ARG...]\n"
             "       cordon run [OPTIONS] FILE [ARG...]\n"
             "       cordon run [OPTIONS] --lang LANGUAGE (-c CODE | FILE | -) [-- ARG...]\n\n"
             "FILE is source code on the host, and its suffix gives its language.\n"
             "Input and output flow byte for byte; --json captures the output in a result object instead.\n"
             "The status is the command's own, or: 124 timeout, 125 Cordon failed or refused, 126 cannot\n"
             "execute, 127 not found, 128+N signal N (137 when out of memory).",
    .options = options,
    .topics = TOPICS_TO_RUN | TOPIC_JSON,
    .most_words = SIZE_MAX,
    .wraps_command = true,
    .run = run,
};
