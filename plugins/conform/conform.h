/* The conformance suite: a check by behaviour for each part of the contract and each guarantee. A guarantee's check has
 * a control, which shows the same action succeeding where the rule is off. Inside, it needs only `sh` and the usual
 * small tools. */
#ifndef CORDON_CONFORM_H
#define CORDON_CONFORM_H

#include "base/arena.h"
#include "base/buffer.h"

#include <cordon/cordon.h>

typedef enum Verdict { PASSED, FAILED, SKIPPED } Verdict;

/* What is under test. */
typedef struct Subject {
    SandboxConfig *config;   /* its plugins and their options, with none of the user's policy or files */
    const char *plugin;      /* a name or an absolute path */
    const char *other_image; /* or NULL */
    int64_t timeout_ms;      /* of each check */
    bool warm;               /* each script is started by warm Python */
} Subject;

/* What the process of a check leaves behind, in shared memory. */
typedef struct Finding {
    Verdict verdict;
    char why[2048];
    enum { STEP_OPEN, STEP_EXECUTE, STEP_DISPOSE, STEP_DONE } step; /* the latest call into the backend */
    bool broke;                                                     /* the fault is a general one, such as a crash */
    bool wraps;                                                     /* the plugin is a wrapper */
    uint64_t claimed;                                               /* of the first sandbox: its guarantees, */
    SandboxError error;                                             /* or why it did not open */
} Finding;

/* One check's surroundings. After its first failure or skip, every call does nothing, and results are empty. */
typedef struct Trial {
    const Subject *subject;
    const struct Check *check;
    Arena arena;
    const char *directory; /* on the host, empty at first, and removed afterwards */
    Finding *finding;
    Verdict verdict;
    const char *why;
    const SandboxPlugin *wrapper; /* goes around sandboxes that are opened from now on */
    LIST(Sandbox *) sandboxes;
    LIST(SandboxResult *) results;
    LIST(SandboxRequest *) requests;
    LIST(SandboxCommand *) commands;
} Trial;

/* Tables end with a zeroed entry. */
typedef struct Check {
    const char *claim;
    uint64_t guarantee, abilities; /* it is skipped for a backend that does not claim these */
    void (*run)(Trial *trial);
    const char *fix;   /* what the author of a backend that fails should do; or NULL */
    uint64_t optional; /* the ability that the backend could give up instead */
} Check;

extern const Check contract_checks[], hygiene_checks[], file_checks[], image_checks[], network_checks[], limit_checks[],
    kernel_checks[];

/* Runs a check in a process of its own. Fails only if it could not be started. */
int check_apart(const Subject *subject, const Check *check, Finding *finding, SandboxError *error);

/* Makes the subject's config from the user's, and lists in `unused` the settings that it leaves out. */
int subject_configure(Subject *subject, const SandboxConfig *given, Buffer *unused, SandboxError *error);
/* Finds out the plugin's kind, and opens a sandbox to learn its guarantees. */
int subject_read_claims(Subject *subject, uint64_t *claimed, SandboxError *error);

/* Opens a sandbox with these settings, as JSON, over the subject's. A refusal skips the check. */
Sandbox *trial_open(Trial *trial, const char *format, ...) CORDON_PRINTF(2, 3);
/* The same for a control, which need not have the guarantee. NULL if it was refused, which is no verdict. */
Sandbox *trial_open_control(Trial *trial, const char *format, ...) CORDON_PRINTF(2, 3);
void trial_close(Trial *trial, Sandbox *sandbox);

/* A request for a shell script, in whichever form the backend takes. */
SandboxRequest *trial_script(Trial *trial, const Sandbox *sandbox, const char *script);
const SandboxResult *trial_execute(Trial *trial, Sandbox *sandbox, const SandboxRequest *request);
/* The same in two steps, for commands that run side by side. */
SandboxCommand *trial_start(Trial *trial, Sandbox *sandbox, const SandboxRequest *request);
const SandboxResult *trial_wait(Trial *trial, SandboxCommand *command);
const SandboxResult *trial_sh(Trial *trial, Sandbox *sandbox, const char *format, ...) CORDON_PRINTF(3, 4);

/* `wanted` completes "expected ...". The result, which may be NULL, is shown on failure. */
bool trial_expect(Trial *trial, bool holds, const SandboxResult *result, const char *wanted);
void trial_expect_output(Trial *trial, const SandboxResult *result, const char *output);
void trial_skip(Trial *trial, const char *why);

/* Makes a file beneath the trial's directory, and returns its path. */
const char *trial_file(Trial *trial, const char *name, const char *text);
/* What such a file holds now, or NULL. */
const char *trial_read(Trial *trial, const char *name);
const char *trial_as_json(Trial *trial, const char *text);
const char *trial_as_word(Trial *trial, const char *text);

void trial_end(Trial *trial);

#endif
