/* Languages, from conf/runtimes.json and the config. Everything here is built on `execute`. */
#ifndef CORDON_CORE_RUNTIMES_H
#define CORDON_CORE_RUNTIMES_H

#include "sandbox/stage.h"

enum { LARGEST_CODE = 1 << 20 };

extern const Key runtime_keys[];

/* table.c. An object with a member for each language; a row in the config adds to one of the same name. */
cJSON *runtime_table(const SandboxConfig *config, SandboxError *error);
/* The row for a name or an alias in any letter case, or for the default if `language` is NULL. */
const cJSON *runtime_find(const cJSON *table, const SandboxConfig *config, const char *language, SandboxError *error);
bool runtime_has_compiler(const cJSON *language);

/* helpers.c. The text of the built-in file of that name, or NULL. */
const char *runtime_helper(const char *name);

typedef struct Placeholder {
    const char *name; /* with its braces, as in "{file}" */
    const char *value;
} Placeholder;

/* One piece of code, and the directory inside the sandbox that holds it. */
typedef struct Job {
    Sandbox *sandbox;
    Arena arena;
    cJSON *row; /* its own copy */
    const char *code, *directory;
    const char *workspace_link; /* in the directory, where the workspace needs a plainer name; or NULL */
    LIST(Placeholder) placeholders;
    bool has_captures;  /* something in the code changes its commands */
    bool is_warm;       /* see warm.h */
    bool has_directory; /* it was made by a command of its own */
    bool placed;        /* the directory may exist */
} Job;

/* job.c. job_end() removes the directory, and is safe on a zeroed job. */
int job_begin(Job *job, Sandbox *sandbox, const char *code, const char *language, SandboxError *error);
/* For an interpreter whose code is not known yet, in the directory that `token` names. See warm.h. */
int job_begin_warm(Job *job, Sandbox *sandbox, const char *language, uint64_t token, SandboxError *error);
void job_end(Job *job);
/* Removes the directory now. Returns false if something in it stays. */
bool job_clean(Job *job);
/* Leaves the directory where it goes with the sandbox, which is closed after this request. */
void job_spare_cleaning(Job *job, const SandboxRequest *request);
/* The modules that the config names for the job's language; or NULL. */
const cJSON *runtime_preload(const Job *job);
/* The last part of the caller's `path` where the language allows, and otherwise the row's own. `path` may be NULL. */
const char *job_file_name(const Job *job, const char *path);
/* Gives the code's file that name. */
void job_name_file(Job *job, const char *path);

/* Tells wrappers which code the request is for, and why it is made. */
void job_label(const Job *job, const char *purpose, SandboxRequest *request);

/* Runs the row's commands that `steps` names, such as "compile", each only if the one before succeeded. The first
 * call also places the code. The last step gets the request's `argv` as its arguments. */
int job_call(Job *job, const char *const *steps, const SandboxRequest *request, SandboxResult **result,
             SandboxError *error);
/* Only makes the request one for that call. */
int job_prepare(Job *job, const char *const *steps, SandboxRequest *request, SandboxError *error);

/* Runs a line of the shell in the code's directory, as a file operation. It too places the code. */
int job_call_in_directory(Job *job, const char *line, const SandboxRequest *request, SandboxResult **result,
                          SandboxError *error);

/* program.c */
struct SandboxProgram {
    char *code, *language;
    bool is_compiled;      /* until then, a request with it only compiles */
    SandboxResult *packed; /* its output is the archive. NULL if each run has to start from the code */
};

/* Whether the backend can give a program's files out, and take them in. */
bool program_can_travel(const Sandbox *sandbox);
/* Both are for the request's `program`. The second leaves a result only if the run ends there. */
int program_pack(Job *job, const SandboxRequest *request, SandboxError *error);
int program_unpack(Job *job, const SandboxRequest *request, SandboxResult **result, SandboxError *error);

/* run.c: serves a request that has `code`. */
extern const Stage runtimes_stage;
/* As runtime_find(), in the sandbox's own table. The caller deletes the copy. */
cJSON *runtime_copy_row(const Sandbox *sandbox, const char *language, SandboxError *error);
/* Code has a timeout where neither the request nor the config gives one. */
void runtime_default_timeout(const Sandbox *sandbox, SandboxRequest *request);

#endif
