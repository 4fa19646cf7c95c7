/* The `cordon` command. It uses libcordon as any other program would, and is the only part that prints or exits. */
#ifndef CORDON_CLI_H
#define CORDON_CLI_H

#include "base/handles.h"
#include "base/json.h"

#include <cordon/cordon.h>
#include <stdio.h>

enum { STATUS_CORDON_FAILED = 125 };

/* Tables end with a zeroed entry. */
typedef struct Option {
    const char *name;
    const char *value; /* how help shows it; NULL for a switch */
    const char *help;
    const char *key; /* the config key that it sets; without one, the command reads it */
    /* In place of a plain key, for a value that must be taken apart first. */
    int (*apply)(SandboxConfig *config, const char *value, SandboxError *error);
} Option;

/* The shared options, by what they bear on. Every command accepts them all, and its help lists those that apply. */
enum Topic {
    TOPIC_JSON = 1 << 0,
    TOPIC_BACKEND = 1 << 1,
    TOPIC_IMAGE = 1 << 2,
    TOPIC_ISOLATION = 1 << 3, /* what a sandbox sees of the host */
    TOPIC_CONTENT = 1 << 4,   /* what fills its workspace, and what becomes of that */
    TOPIC_RULES = 1 << 5,     /* of the network */
    TOPIC_TRAFFIC = 1 << 6,
    TOPIC_LIMITS = 1 << 7,

    /* For a command that opens a sandbox for Cordon's own use, and for one that runs the user's code in it. */
    TOPICS_TO_OPEN = TOPIC_BACKEND | TOPIC_IMAGE | TOPIC_ISOLATION | TOPIC_LIMITS,
    TOPICS_TO_RUN = TOPICS_TO_OPEN | TOPIC_CONTENT | TOPIC_RULES | TOPIC_TRAFFIC
};

typedef struct Given {
    const Option *option;
    const char *value;
} Given;

typedef struct Invocation {
    const struct Command *command; /* NULL for a plugin's */
    Arena arena;
    SandboxConfig *config;
    LIST(Given) options;
    Strings words;              /* the other arguments */
    Strings leading;            /* those of them that come before a wrapped command */
    size_t words_before_dashes; /* how many of them came before any `--` */
    bool has_dashes;            /* a `--` ended the options */
    bool json;
    SandboxResult *result; /* of a command that ran; an error that comes after it carries it */
} Invocation;

typedef struct Command {
    const char *name, *summary, *usage;
    const Option *options; /* its own, besides those that every command takes */
    unsigned topics;       /* Topic bits */
    size_t most_words;
    bool wraps_command;      /* options end at the command's first word, unless the words name code */
    size_t leading_words;    /* how many come before that */
    bool leads_with_profile; /* the first of those names one */
    bool reads_no_config;    /* so that a typo there cannot keep anyone from stopping a sandbox */
    /* Returns the exit status, or -1. */
    int (*run)(Invocation *invocation, SandboxError *error);
} Command;

extern const Command run_command, validate_command, runtimes_command, backends_command, config_command, doctor_command;
extern const Command ls_command, rm_command, cp_command, snapshot_command, prune_command;
extern const Command start_command, ps_command, exec_command, allow_command, deny_command, publish_command;
extern const Command agent_command, watch_command, logs_command, pause_command, resume_command, stop_command;
extern const Command contexts_command;
extern const Command diff_command, apply_command, discard_command;
extern const Command mcp_command, tools_command, tool_command, policy_command;
extern const Option rule_options[], traffic_options[], content_options[];

/* The command exits once its sandbox has closed. */
DEFINE_SCOPE(last_sandbox, Sandbox *, cordon_close_for_exit)

/* options.c. With no `command`, the options that Cordon does not know are left among the words, for a plugin. */
int options_parse(Invocation *invocation, const Command *command, char **arguments, SandboxError *error);
int options_apply(Invocation *invocation, SandboxError *error);
/* Returns -1. */
int options_misused(const Invocation *invocation, SandboxError *error);
void options_print(const Option *own, unsigned topics);
/* The last value given for the option, "" for a switch, or NULL. */
const char *option_value(const Invocation *invocation, const char *name);
Strings option_values(Invocation *invocation, const char *name);

/* run.c */
#define STREAM_OPTIONS                                                                                                 \
    {"--result", "FILE", "write the result object there, while the streams flow"},                                     \
        {"--tty", NULL, "give the command a terminal; the default when input and output are terminals"},               \
        {"--no-tty", NULL, "give it pipes"},                                                                           \
    {                                                                                                                  \
        "--clipboard", NULL, "let it read and set the clipboard through your terminal"                                 \
    }
/* Sets the invocation's result. */
typedef int (*Executor)(Invocation *invocation, SandboxRequest *request, SandboxError *error);
/* Reads the request from the words, has it executed, and writes its result. */
int run_request(Invocation *invocation, Executor execute, SandboxError *error);
/* An Executor, but for `prepare`: unless that is NULL, it completes the request once the sandbox is open. */
typedef int (*Preparer)(Invocation *invocation, Sandbox *sandbox, SandboxRequest *request, SandboxError *error);
int run_in_fresh(Invocation *invocation, SandboxRequest *request, Preparer prepare, SandboxError *error);
/* Fails a success whose output did not all arrive. */
int run_check_output(const SandboxResult *result, SandboxError *error);

/* running.c: attaches to that sandbox, unless an option asks for what only a new one could have. */
int running_attach(const Invocation *invocation, const char *which, Sandbox **sandbox, SandboxError *error);

/* One line for an event of the operation "logs", with a label after its time unless that is NULL. */
void running_print_event(const char *label, const cJSON *event);

/* desktop.c: the command's SandboxAsker. */
int desktop_ask(void *context, const SandboxQuestion *question);

/* code.c */
#define CODE_OPTIONS                                                                                                   \
    {"--lang", "LANGUAGE", "the language of the code; see `cordon runtimes`"},                                         \
    {                                                                                                                  \
        "-c", "CODE", "the code itself, in place of a FILE"                                                            \
    }
bool code_is_given(const Invocation *invocation);
/* Whether the first word is a source file of a known language, and could not be run as a command. */
bool code_is_first_word(Invocation *invocation);
/* From -c, or from the first word, which it removes. NULL on failure. `language` is NULL for the default. */
const char *code_read(Invocation *invocation, const char **language, SandboxError *error);

/* contexts.c */
#define CONTEXT_OPTION                                                                                                 \
    {                                                                                                                  \
        "--context", "NAME", "run the code as a cell, which keeps its state and shows its last value"                  \
    }
/* The text of each of the result's values, on standard output. */
int contexts_print_results(const Invocation *invocation, SandboxError *error);

/* mcp-variables.c */
typedef struct Pinned {
    const char *name, *value;
} Pinned;

typedef struct ClientVariables {
    LIST(Pinned) pinned;
    Strings named; /* whose values are not to be written down */
} ClientVariables;

ClientVariables mcp_variables(Invocation *invocation);

/* print.c */
/* Prints JSON text, which it frees: as it is with --json, and otherwise through `show`. Returns the parsed data's
 * status from `show`, or -1. */
int print_data(const Invocation *invocation, char *text, int (*show)(const cJSON *data, bool quiet),
               SandboxError *error);
/* The error object, with the invocation's result if there is one. Free it. */
char *print_failure_json(const Invocation *invocation, const SandboxError *error);
/* Prints the text with each control character but line breaks and tabs made harmless: it may be a sandbox's. It fails
 * only for standard error, as other streams keep their error. */
int print_plain(FILE *stream, const char *text);
/* The same on standard output, as one line: a line break in a sandbox's text could pass for Cordon's own words. */
void print_one_line(const char *text);
/* "cordon: FIRST: SECOND" on standard error, where the second may be empty. */
void print_line(const char *first, const char *second);
void print_denial(const SandboxDenial *denial);
void print_progress(void *context, const char *line);

/* held.c: what a run held, on standard error; and the lines of `cordon ls` for all that is held. */
void held_print(const SandboxResult *result);
void held_print_sets(const cJSON *sets);

/* workspace.c. From now on, a long copy, save or restore draws a line on standard error, if that is a terminal. */
void progress_show(void);

/* session.c: the caller's terminal and signals, while a command runs. */
typedef struct Session {
    bool terminal; /* the command has one */
    int64_t timeout_ms;
    bool refuses_input; /* the backend takes none */
} Session;

int session_begin(Session *session, const Invocation *invocation, const SandboxFacts *facts, SandboxRequest *request,
                  SandboxError *error);
/* Each connection of a sandbox takes two descriptors. Commands start from a guest, which keeps its own limit. */
void session_raise_file_limit(void);
/* Tells the user that a question waits, as far as the command leaves the screen free. From any thread. */
void session_announce(const SandboxQuestion *question);
/* Restores the terminal, and prints the lines that waited for that. */
void session_end(Session *session);

/* output.c: the caller's standard output and error. */
/* Makes them the request's sinks. */
void output_connect(SandboxRequest *request, bool clipboard);
/* From that time on, or until that time, a reader that has stopped is not waited for. Safe in a signal handler. */
void output_set_deadline(int64_t when);
void output_note_ending(int64_t until);
/* Whether the command has sent escape sequences to a terminal, which could hide Cordon's lines. */
bool output_has_escapes(void);
/* Whether a terminal that had stopped missed some output. */
bool output_was_dropped(void);
/* Rings the terminal's bell, and has it show the text as a notification, between two of the command's sequences. */
void output_alert(const char *text);
/* Undoes the modes that the command left set. Safe in a signal handler. */
void output_restore(void);
/* As io_write_all(), for Cordon's own text. */
int output_write(int fd, const void *data, size_t size);

#endif
