/* Opening a sandbox and running things in it. Calls on one sandbox may come from several threads at once. */
#ifndef CORDON_SANDBOX_H
#define CORDON_SANDBOX_H

#include <cordon/config.h>
#include <cordon/request.h>
#include <cordon/result.h>
#include <cordon/spec.h>

typedef struct Sandbox Sandbox;

/* Opens the first backend that meets the policy, or refuses. The config is copied; NULL means the defaults. */
CORDON_API int cordon_open(const SandboxConfig *config, Sandbox **sandbox, SandboxError *error);

/* Stores a named sandbox's files, where the backend does not keep them in place, and sends what buckets still lack.
 * Closing does the same, but cannot report a failure, so call this first. */
CORDON_API int cordon_save(Sandbox *sandbox, SandboxError *error);

/* Ends all that still runs inside. No other call on the sandbox may be under way. A forked child leaves its parent's
 * sandboxes alone: closing one would end it for both. */
CORDON_API void cordon_close(Sandbox *sandbox);

/* The same, for a program that exits next: once all inside is dead, it does not wait for the kernel to tidy up. */
CORDON_API void cordon_close_for_exit(Sandbox *sandbox);

/* Runs a command or code to its end. The caller frees the result with cordon_result_free(). */
CORDON_API int cordon_execute(Sandbox *sandbox, const SandboxRequest *request, SandboxResult **result,
                              SandboxError *error);

/* Short forms of cordon_execute(), with no input and captured output. */
CORDON_API int cordon_run(Sandbox *sandbox, const char *const *argv, SandboxResult **result, SandboxError *error);
CORDON_API int cordon_run_code(Sandbox *sandbox, const char *code, const char *language, SandboxResult **result,
                               SandboxError *error);

/* These last until cordon_close(). */
CORDON_API const char *cordon_backend_name(const Sandbox *sandbox);
CORDON_API const SandboxConfig *cordon_sandbox_config(const Sandbox *sandbox);
CORDON_API const SandboxSpec *cordon_spec(const Sandbox *sandbox);
CORDON_API const SandboxFacts *cordon_facts(const Sandbox *sandbox);

/* The rest give JSON text, to be released with free(). */

/* Asks about a running sandbox, or changes it. `arguments` is a JSON object, or NULL for none; `reply` may be NULL. The
 * outermost plugin that knows the operation serves it. If none does, it fails with CORDON_E_UNSUPPORTED.
 *
 *   pause, resume   stops every process inside, and lets them go on. A command's timeout stands still
 *   kill            ends every process inside. The sandbox stays open
 *   stop            does that, and refuses every later request. The files can still be saved or copied
 *   status          gives {"id", "ports", "paused"}
 *   logs            gives {"events": [{"number", "time", "event", "target", "detail"}], "ended"}: of the last 1,000,
 *                   those past the number {"after"}. If there are none, it waits for up to {"wait_ms"}
 *   usage           gives {"cpu_ms", "memory", "processes"}, of the whole sandbox as it is now
 *   rules           takes {"allow", "deny"}, lists that are added to the network's, and gives both in full. With
 *                   {"save": true}, they are added to the user's profile or config too
 *   policy          takes {"network", "secrets"} as in a config, in place of all rules so far. A secret can only lose
 *                   hosts. With {"headers": {HOST: {NAME: VALUE}}}, HTTPS requests there get those headers, and the
 *                   texts in {"hidden"} are masked in the responses. With {"proxy": {"address", "username",
 *                   "password", "network"}}, new connections go through that SOCKS5 proxy, which its `network` must
 * allow listening       gives {"ports"}, on which servers inside listen questions       gives {"questions": [{"number",
 * "kind", "subject", "detail", "text"}]}; see question.h answer          takes a question's {"number"}, and an
 * {"answer"} of "no", "once", "run" or "always" ports           takes {"publish"}, a list as in the config's `ports`,
 * and gives {"ports"}: all that are published contexts        and create_context, restart_context and remove_context,
 * which take a {"name"}; see context.h
 */
CORDON_API int cordon_control(Sandbox *sandbox, const char *operation, const char *arguments, char **reply,
                              SandboxError *error);

/* Checks syntax with the language's own checker, without running the code:
 * {"valid", "errors": [], "warnings": [], "language"} */
CORDON_API int cordon_validate(Sandbox *sandbox, const char *code, const char *language, char **json,
                               SandboxError *error);

/* The language that the suffix of a file's name stands for, to be released with free(); NULL if there is none. */
CORDON_API int cordon_file_language(const SandboxConfig *config, const char *path, char **language,
                                    SandboxError *error);

/* {"runtimes": [{"name", "version", "available"}], "total_count", "available_count"} */
CORDON_API int cordon_runtimes(Sandbox *sandbox, char **json, SandboxError *error);

/* {"backends": [{"name", "available", "reason", "summary", "enforces": [], "abilities": []}]} */
CORDON_API int cordon_backends(const SandboxConfig *config, char **json, SandboxError *error);

#endif
