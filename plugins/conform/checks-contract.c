/* What `execute` must do, ability by ability. */
#include "base/io.h"
#include "base/system.h"
#include "base/text.h"
#include "conform/conform.h"

#include <fcntl.h>

static void streams_and_status(Trial *trial)
{
    const SandboxResult *result = trial_sh(trial, trial_open(trial, "{}"), "echo out; echo err >&2; exit 3");
    trial_expect(trial, !text_equal(result->out, "err\n") || !text_equal(result->err, "out\n"), result,
                 "each stream in its own sink, but they are swapped");
    trial_expect(trial, !strstr(result->out, "err\n") && !strstr(result->err, "out\n"), result,
                 "each stream in its own sink, but they are merged");
    trial_expect(trial, result->exit_code != 3 << 8, result,
                 "status 3, but `exit_code` is the raw value from wait(), without WEXITSTATUS");
    trial_expect(trial, text_equal(result->out, "out\n") && text_equal(result->err, "err\n"), result,
                 "\"out\" on stdout alone and \"err\" on stderr alone");
    trial_expect(trial, result->outcome == CORDON_EXITED && result->exit_code == 3, result, "outcome exited, status 3");
}

static void exact_bytes(Trial *trial)
{
    const SandboxResult *result = trial_sh(trial, trial_open(trial, "{}"), "printf 'a\\000\\377\\r\\n'");
    trial_expect(trial, result->out_size == 5 && memcmp(result->out, "a\0\377\r\n", 5) == 0, result,
                 "the five bytes 61 00 ff 0d 0a");
}

static void large_output(Trial *trial)
{
    Sandbox *sandbox = trial_open(trial, "{\"limits\": {\"output\": 1000}}");
    const SandboxResult *result = trial_sh(trial, sandbox, "seq 200000; exit 5");
    trial_expect(trial,
                 result->truncated && result->exit_code == 5 && text_after(result->out, "1\n2\n") &&
                     strstr(result->out, "199999\n200000\n"),
                 result, "the head and the tail of 200000 lines, and status 5");
}

static void death_by_signal(Trial *trial)
{
    const SandboxResult *result = trial_sh(trial, trial_open(trial, "{}"), "kill -TERM $$; sleep 5");
    trial_expect(trial, result->exit_code == 128 + SIGTERM, result, "status 143");
}

static void code(Trial *trial)
{
    Sandbox *sandbox = trial_open(trial, "{\"runtimes\": {\"bash\": {\"run\": [\"sh\", \"{file}\"]}}}");
    SandboxRequest *request = trial_script(trial, sandbox, "");
    request->argv = NULL;
    request->code = "echo \"it's $((6 * 7))\"";
    request->language = "bash";
    trial_expect_output(trial, trial_execute(trial, sandbox, request), "it's 42\n");
}

static void words(Trial *trial)
{
    Sandbox *sandbox = trial_open(trial, "{}");
    SandboxRequest *request = trial_script(trial, sandbox, "");
    request->code = NULL;
    request->argv = (const char *const[]){"printf", "[%s]", "a b", "", "$HOME", "'\"\n;*", NULL};
    trial_expect_output(trial, trial_execute(trial, sandbox, request), "[a b][][$HOME]['\"\n;*]");
    request->argv = (const char *const[]){"no-such-program-anywhere", NULL};
    const SandboxResult *result = trial_execute(trial, sandbox, request);
    trial_expect(trial, result->exit_code == 127, result, "status 127 for a missing program");
}

static void environment(Trial *trial)
{
    setenv("CORDON_CONFORM_PRIVATE", "leaked", 1);
    Sandbox *sandbox = trial_open(trial, "{\"env\": {\"FROM_CONFIG\": \"a b\"}}");
    SandboxRequest *request = trial_script(trial, sandbox, "echo \"$FROM_CONFIG,$FROM_CALL,$CORDON_CONFORM_PRIVATE\"");
    request->env = (const char *const[]){"FROM_CALL=c=d", NULL};
    trial_expect_output(trial, trial_execute(trial, sandbox, request), "a b,c=d,\n");
}

static void directory(Trial *trial)
{
    Sandbox *sandbox = trial_open(trial, "{}");
    trial_expect_output(
        trial,
        trial_sh(trial, sandbox,
                 "[ . -ef \"$CORDON_WORKSPACE\" ] && : >here && : >\"$HOME/there\" && : >\"$TMPDIR/tmp\" && ls"),
        "here\n");
    SandboxRequest *request = trial_script(trial, sandbox, "[ . -ef /usr ] && echo moved");
    request->directory = "/usr";
    trial_expect_output(trial, trial_execute(trial, sandbox, request), "moved\n");
}

static void background(Trial *trial)
{
    const SandboxResult *result = trial_sh(trial, trial_open(trial, "{}"), "sleep 8 & echo hi");
    trial_expect_output(trial, result, "hi\n");
    trial_expect(trial, result->elapsed_us < 6000000, NULL, "the call to return without waiting for `sleep 8 &`");
}

static void state(Trial *trial)
{
    Sandbox *first = trial_open(trial, "{}");
    Sandbox *second = trial_open(trial, "{}");
    trial_sh(trial, first, "echo kept >note");
    trial_expect_output(trial, trial_sh(trial, first, "cat note"), "kept\n");
    trial_expect_output(trial, trial_sh(trial, second, "ls"), "");
}

static void input(Trial *trial)
{
    enum { SIZE = 500000 };
    Sandbox *sandbox = trial_open(trial, "{}");
    SandboxRequest *request = trial_script(trial, sandbox, "cat");
    char *bytes = arena_alloc(&trial->arena, SIZE);
    for (size_t i = 0; bytes && i < SIZE; i++)
        bytes[i] = (char)(i % 251);
    request->input = bytes;
    request->input_size = SIZE;
    const SandboxResult *result = trial_execute(trial, sandbox, request);
    trial_expect(trial, bytes && result->out_size == SIZE && memcmp(result->out, bytes, SIZE) == 0, result,
                 "500000 bytes of input to come back from cat unchanged");
    AUTO_FD int fd = open(trial_file(trial, "input", "from a descriptor"), O_RDONLY | O_CLOEXEC);
    request->input = NULL;
    request->input_fd = fd;
    trial_expect_output(trial, trial_execute(trial, sandbox, request), "from a descriptor");
    trial_expect_output(trial, trial_sh(trial, sandbox, "cat; echo ended"), "ended\n");
}

static void terminal(Trial *trial)
{
    Sandbox *sandbox = trial_open(trial, "{}");
    SandboxRequest *request = trial_script(trial, sandbox, "[ -t 0 ] && [ -t 1 ] && sleep 0.2 && stty size");
    request->rows = 31;
    request->columns = 97;
    trial_expect_output(trial, trial_execute(trial, sandbox, request), "31 97\r\n");
    trial_expect_output(trial, trial_sh(trial, sandbox, "[ -t 1 ] || echo pipe"), "pipe\n");
}

typedef struct Cue {
    int fd;
    SandboxControl control;
} Cue;

static int send_on_output(void *context, const void *data, size_t size)
{
    (void)data, (void)size;
    Cue *cue = context;
    if (cue->control.kind)
        cordon_control_send(cue->fd, cue->control);
    cue->control.kind = 0;
    return 0;
}

/* The script says something on stderr once it is ready for the control record. */
static const SandboxResult *run_with_control(Trial *trial, Sandbox *sandbox, const char *script, SandboxControl control)
{
    int ends[2] = {-1, -1};
    trial_expect(trial, system_pipe(ends) == 0, NULL, "to make a pipe");
    AUTO_FD int reading = ends[0];
    AUTO_FD int writing = ends[1];
    SandboxRequest *request = trial_script(trial, sandbox, script);
    Cue *cue = arena_alloc(&trial->arena, sizeof *cue);
    if (trial_expect(trial, cue != NULL, NULL, "memory") && cue)
        *cue = (Cue){writing, control};
    request->control_fd = reading;
    request->err = (SandboxSink){send_on_output, cue, -1};
    return trial_execute(trial, sandbox, request);
}

static void signals(Trial *trial)
{
    Sandbox *sandbox = trial_open(trial, "{}");
    const char *script =
        "trap 'echo caught; exit 0' TERM; echo ready >&2; for i in $(seq 100); do sleep 0.1; done; exit 1";
    trial_expect_output(
        trial, run_with_control(trial, sandbox, script, (SandboxControl){CORDON_CONTROL_SIGNAL, SIGTERM}), "caught\n");
    const char *deaf = "trap '' TERM; echo ready >&2; for i in $(seq 100); do sleep 0.1; done; echo late";
    const SandboxResult *result = run_with_control(trial, sandbox, deaf, (SandboxControl){CORDON_CONTROL_CANCEL});
    trial_expect(trial, result->outcome == CORDON_CANCELLED && !*result->out, result, "outcome cancelled");
}

/* Each of the two can end only while the other runs. */
static void overlap(Trial *trial)
{
#define MEET(mine, other) ": >" mine "; for i in $(seq 200); do [ -e " other " ] && echo met && exit; sleep 0.05; done"
    Sandbox *sandbox = trial_open(trial, "{}");
    SandboxCommand *other = trial_start(trial, sandbox, trial_script(trial, sandbox, MEET("a", "b")));
    trial_expect_output(trial, trial_sh(trial, sandbox, MEET("b", "a")), "met\n");
    const SandboxResult *result = trial_wait(trial, other);
    trial_expect(trial, text_equal(result->out, "met\n"), result, "both calls to run at once");
}

static void descriptor(Trial *trial)
{
    Sandbox *sandbox = trial_open(trial, "{}");
    if (!sandbox || cordon_facts(sandbox)->workspace_fd < 0) {
        trial_skip(trial, "not claimed: workspace_fd");
        return;
    }
    char text[16];
    trial_sh(trial, sandbox, "echo seen >note");
    io_read_setting((int)cordon_facts(sandbox)->workspace_fd, "note", text, sizeof text);
    trial_expect(trial, text_equal(text, "seen\n"), NULL, "a command's file to be beneath `workspace_fd`");
}

static int add_file(SandboxSetup *setup, SandboxError *error)
{
    SandboxFile file = {.name = "conform/note", .data = "made\n", .size = strlen("made\n"), .variables = "NOTE"};
    return cordon_spec_add_file(setup->spec, &file, error);
}

typedef struct Wrapper {
    SandboxBackend backend;
    SandboxBackend *inner;
} Wrapper;

static int pass_on(SandboxBackend *self, const SandboxRequest *request, SandboxResult *result, SandboxError *error)
{
    SandboxBackend *inner = ((Wrapper *)self)->inner;
    return inner->execute(inner, request, result, error);
}

static void unwrap(SandboxBackend *self)
{
    free(self);
}

static int wrap(SandboxSetup *setup, SandboxBackend **backend, SandboxError *error)
{
    Wrapper *wrapper = malloc(sizeof *wrapper);
    if (!wrapper)
        return cordon_fail(error, CORDON_E_MEMORY, ENOMEM, "make a wrapper");
    *wrapper = (Wrapper){{pass_on, unwrap}, setup->inner};
    *backend = &wrapper->backend;
    return 0;
}

static void generated_files(Trial *trial)
{
    static const SandboxPlugin wrapper = {sizeof wrapper, CORDON_WRAPPER, "conform-note", .prepare = add_file,
                                          .create = wrap};
    trial->wrapper = &wrapper;
    Sandbox *sandbox = trial_open(trial, "{}");
    trial_expect_output(trial, trial_sh(trial, sandbox, "cat \"$NOTE\""), "made\n");
}

const Check contract_checks[] = {
    {"stdout, stderr and the status stay apart", 0, 0, streams_and_status,
     "write stdout to `request->out` and stderr to `request->err`, set `outcome` and `exit_code`, and return 0 even "
     "if the command failed"},
    {"output arrives byte for byte", 0, 0, exact_bytes,
     "pass output on with its size, not as a C string, and through no terminal or text encoding"},
    {"large output keeps its head, its tail and the status", 0, 0, large_output,
     "give the sinks all of the output, to its end; the core does the capping"},
    {"death by a signal shows in the status", 0, 0, death_by_signal,
     "set `outcome` to CORDON_SIGNALED, and `signal` to its number"},
    {"code runs", 0, 0, code, "with CORDON_CAN_CODE, run `code` as `language`; without it, /bin/sh must be inside"},
    {"arguments arrive as given, and a missing program is 127", 0, CORDON_CAN_ARGV, words,
     "keep each word of `argv` apart, and report a missing program as a result, as a shell does", CORDON_CAN_ARGV},
    {"the environment is the request's alone", 0, CORDON_CAN_ARGV, environment,
     "give the command exactly `request->env`, and nothing of the host's"},
    {"commands start in the workspace, or where asked", 0, CORDON_CAN_ARGV, directory,
     "start in `request->directory`, and make the facts' `workspace`, `home` and `tmp` separate writable directories"},
    {"a background process does not hold up the result", 0, CORDON_CAN_ARGV, background,
     "return when the command exits, without waiting for its pipes to close"},
    {"files last between calls, and belong to one sandbox", 0, CORDON_CAN_STATE, state,
     "make a workspace in each `create`, and keep it until `dispose`", CORDON_CAN_STATE},
    {"input comes from memory or a descriptor, and ends", 0, CORDON_CAN_INPUT, input,
     "feed `input` or `input_fd` while reading the output, and then close the stream", CORDON_CAN_INPUT},
    {"a terminal has the size that was asked for", 0, CORDON_CAN_TERMINAL, terminal,
     "open a terminal of `rows` by `columns` when `rows` is above 0, and only then", CORDON_CAN_TERMINAL},
    {"a command can be signalled and cancelled", 0, CORDON_CAN_SIGNALS, signals,
     "stream output as it comes, and act on each record from `control_fd`", CORDON_CAN_SIGNALS},
    {"calls overlap", 0, CORDON_CAN_OVERLAP | CORDON_CAN_STATE, overlap, "hold no lock while a command runs",
     CORDON_CAN_OVERLAP},
    {"the workspace's descriptor shows the workspace", 0, CORDON_CAN_STATE, descriptor,
     "open `workspace_fd` on the directory that commands see, or leave it -1"},
    {"a wrapper's files are made", 0, CORDON_CAN_ARGV, generated_files,
     "write the spec's `files` beneath the facts' `etc`, or leave `etc` NULL"},
    {0},
};
