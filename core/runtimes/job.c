/* Turns a row's commands into one `sh` script. The code travels in its arguments, so that this needs no ability but
 * `argv`, and standard input stays the program's. */
#include "base/error.h"
#include "base/path.h"
#include "base/system.h"
#include "base/text.h"
#include "process/memory.h"
#include "runtimes/runtimes.h"

#include <inttypes.h>
#include <regex.h>
#include <sys/param.h>

/* Linux takes no single argument of 128 KiB, so code travels in pieces. */
enum { PIECE = 100000 };
enum { CLEANUP_MS = 10000, LEAST_HEAP_MB = 8, NODE_HEAP_MB = 4096 };

static const char node_imports[] = {
#include "conf/node-imports.inc"
    0};

static void define(Job *job, const char *name, const char *value)
{
    LIST_ADD(&job->arena, &job->placeholders, (Placeholder){arena_format(&job->arena, "{%s}", name), value});
}

/* The placeholder with which the text starts, or NULL. */
static const Placeholder *placeholder_at(const Job *job, const char *text)
{
    for (size_t i = 0; i < job->placeholders.count; i++)
        if (text_after(text, job->placeholders.items[i].name))
            return &job->placeholders.items[i];
    return NULL;
}

static const char *expand(Job *job, const char *text)
{
    AUTO_BUFFER Buffer out = {0};
    while (*text) {
        const Placeholder *placeholder = placeholder_at(job, text);
        if (placeholder) {
            buffer_add_text(&out, placeholder->value);
            text += strlen(placeholder->name);
        } else {
            size_t size = 1 + strcspn(text + 1, "{");
            buffer_add(&out, text, size);
            text += size;
        }
    }
    if (out.failed)
        job->arena.failed = true;
    return arena_text(&job->arena, buffer_text(&out));
}

/* The last group of the first pattern that matches. */
static const char *capture(Job *job, const cJSON *rule)
{
    const char *suffix = json_text(rule, "suffix");
    const char *fallback = json_text(rule, "default");
    const cJSON *pattern;
    cJSON_ArrayForEach(pattern, json_member(rule, "patterns")) {
        regex_t compiled;
        regmatch_t groups[10];
        if (regcomp(&compiled, pattern->valuestring, REG_EXTENDED | REG_NEWLINE) != 0)
            continue;
        size_t last = MIN(compiled.re_nsub, COUNT(groups) - 1);
        bool found = regexec(&compiled, job->code, COUNT(groups), groups, 0) == 0 && groups[last].rm_so >= 0;
        regfree(&compiled);
        if (found)
            return arena_format(&job->arena, "%.*s%s", (int)(groups[last].rm_eo - groups[last].rm_so),
                                job->code + groups[last].rm_so, suffix ? suffix : "");
    }
    return fallback ? fallback : "";
}

/* Whether the code has an opening tag, such as PHP's. That has several forms, so only its first two characters are
 * compared. One that starts a string or an XML declaration does not count. */
static bool has_opening(const char *code, const char *opening)
{
    char mark[3] = "";
    memcpy(mark, opening, strnlen(opening, 2));
    if (!*mark || *code == *mark)
        return strstr(code, mark);
    for (const char *at = strstr(code, mark); at; at = strstr(at + 1, mark))
        if (!strchr("\"'", at[-1]) && !text_after(at + strlen(mark), "xml"))
            return true;
    return false;
}

/* Code as an editor saved it must run like clean code, and not every language takes a BOM or CRLF. */
static const char *clean(Job *job, const char *code)
{
    const char *opening = json_text(job->row, "opening");
    code = text_skip_bom(code);
    if (!opening || has_opening(code, opening))
        opening = "";
    char *copy = (char *)arena_format(&job->arena, "%s%s", opening, code);
    if (job->arena.failed)
        return "";
    char *end = copy;
    for (const char *at = copy; *at; at++)
        if (at[0] != '\r' || at[1] != '\n')
            *end++ = *at;
    *end = '\0';
    return copy;
}

static int begin_at(Job *job, const char *code, const char *language, uint64_t token, SandboxError *error)
{
    Sandbox *sandbox = job->sandbox;
    Arena *arena = &job->arena;
    if (strnlen(code, LARGEST_CODE + 1) > LARGEST_CODE)
        return cordon_fail(error, CORDON_E_LIMIT, 0, "code may hold at most 1 MiB; put it in the workspace instead");
    job->row = runtime_copy_row(sandbox, language, error);
    if (!job->row)
        return -1;
    job->code = clean(job, code);
    job->directory = arena_format(arena, "%s/cordon-%012" PRIx64, sandbox->facts.tmp, token >> 16);
    const cJSON *rule;
    cJSON_ArrayForEach(rule, json_member(job->row, "captures")) {
        const char *value = capture(job, rule);
        define(job, json_text(rule, "name"), value);
        job->has_captures |= *value != '\0';
    }
    define(job, "file", arena_format(arena, "%s/%s", job->directory, expand(job, json_text(job->row, "file"))));
    define(job, "dir", job->directory);
    /* Search paths such as PYTHONPATH have no way to quote a colon. */
    if (strchr(sandbox->facts.workspace, ':'))
        job->workspace_link = path_join(arena, job->directory, ".workspace");
    define(job, "workspace", job->workspace_link ? job->workspace_link : sandbox->facts.workspace);
    define(job, "node_imports", node_imports);
    /* Collectors that size themselves by the whole machine would pass the limit before they first ran. */
    uint64_t memory = sandbox->spec.abi.memory;
    if (!memory)
        memory = memory_allowed();
    uint64_t heap_mb = MAX(memory * 5 / 8 >> 20, LEAST_HEAP_MB);
    define(job, "heap_mb", arena_format(arena, "%" PRIu64, heap_mb));
    /* Node keeps under 4 GiB unasked, and any flag for its engine costs it its cache of compiled code. */
    define(job, "small_heap", heap_mb < NODE_HEAP_MB ? "yes" : "");
    define(job, "cold", job->is_warm ? "" : "yes");
    return arena_check(arena, error);
}

int job_begin(Job *job, Sandbox *sandbox, const char *code, const char *language, SandboxError *error)
{
    *job = (Job){.sandbox = sandbox};
    uint64_t token;
    if (system_random(&token, sizeof token) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "get random bytes");
    return begin_at(job, code, language, token, error);
}

int job_begin_warm(Job *job, Sandbox *sandbox, const char *language, uint64_t token, SandboxError *error)
{
    *job = (Job){.sandbox = sandbox, .is_warm = true};
    /* Ruby would not read on in a file that it had found empty. */
    return begin_at(job, " ", language, token, error);
}

/* Other commands may spell the row's own name for the file. */
static bool runs_file_directly(const cJSON *row)
{
    if (runtime_has_compiler(row))
        return false;
    const cJSON *word;
    cJSON_ArrayForEach(word, json_member(row, "run"))
        if (text_equal(word->valuestring, "{file}"))
            return true;
    return false;
}

const char *job_file_name(const Job *job, const char *path)
{
    const char *own = json_text(job->row, "file");
    if (!path || !runs_file_directly(job->row))
        return own;
    const char *name = path_last_part(path);
    const char *suffix = strrchr(name, '.');
    if (!suffix || !text_equal(suffix, strrchr(own, '.')))
        return own;
    return name;
}

void job_name_file(Job *job, const char *path)
{
    const char *name = job_file_name(job, path);
    if (text_equal(name, json_text(job->row, "file")))
        return;
    for (size_t i = 0; i < job->placeholders.count; i++)
        if (text_equal(job->placeholders.items[i].name, "{file}"))
            job->placeholders.items[i].value = path_join(&job->arena, job->directory, name);
}

/* A word that starts with "{if NAME}" is left out where that name's value is empty. */
static const char *unless_omitted(Job *job, const char *word)
{
    const char *name = text_after(word, "{if ");
    if (!name)
        return word;
    const char *end = strchr(name, '}');
    if (!end)
        return word;
    const char *value = expand(job, arena_format(&job->arena, "{%.*s}", (int)(end - name), name));
    if (!*value)
        return NULL;
    return end + 1;
}

static void add_words(Job *job, Buffer *script, const char *step)
{
    const cJSON *word;
    cJSON_ArrayForEach(word, json_member(job->row, step)) {
        const char *text = unless_omitted(job, word->valuestring);
        if (!text)
            continue;
        buffer_add_text(script, " ");
        text_add_shell_word(script, expand(job, text));
    }
}

static void add_file(Job *job, Buffer *script, const char *name, const char *text)
{
    buffer_add_text(script, "printf %s ");
    text_add_shell_word(script, text);
    buffer_add_text(script, " >");
    text_add_shell_word(script, path_join(&job->arena, job->directory, name));
    buffer_add_text(script, " && ");
}

static void add_helpers(Job *job, Buffer *script, const char *list)
{
    const cJSON *name;
    cJSON_ArrayForEach(name, json_member(job->row, list))
        add_file(job, script, name->valuestring, runtime_helper(name->valuestring));
}

const cJSON *runtime_preload(const Job *job)
{
    return json_member(config_value(job->sandbox->config, "preload"), job->row->string);
}

static void add_warm_helpers(Job *job, Buffer *script)
{
    AUTO_BUFFER Buffer modules = {0};
    const cJSON *module;
    cJSON_ArrayForEach(module, runtime_preload(job))
        buffer_join(&modules, " ", module->valuestring);
    add_file(job, script, "preload", buffer_text(&modules));
    script->failed |= modules.failed;
    add_helpers(job, script, "warm");
}

/* Adds the commands that write the code to its file, and the code's pieces as their arguments. */
static void add_placing(Job *job, Buffer *script, Strings *argv)
{
    /* Each warm command has the same directory, of which something may be left. */
    if (job->is_warm) {
        buffer_add_text(script, "rm -rf ");
        text_add_shell_word(script, job->directory);
        buffer_add_text(script, " && ");
    }
    buffer_add_text(script, job->has_directory ? "test -d " : "mkdir -m 700 ");
    text_add_shell_word(script, job->directory);
    if (job->workspace_link) {
        buffer_add_text(script, " && ln -s ");
        text_add_shell_word(script, job->sandbox->facts.workspace);
        buffer_add_text(script, " ");
        text_add_shell_word(script, job->workspace_link);
    }
    buffer_add_text(script, " && printf %s \"$1\"");
    size_t size = strlen(job->code);
    size_t pieces = size / PIECE + 1;
    for (size_t i = 0; i < pieces; i++) {
        strings_add(&job->arena, argv, arena_bytes(&job->arena, job->code + i * PIECE, MIN(size - i * PIECE, PIECE)));
        if (i)
            buffer_format(script, " \"${%zu}\"", i + 1);
    }
    buffer_add_text(script, " >");
    text_add_shell_word(script, expand(job, "{file}"));
    buffer_format(script, " && shift %zu && ", pieces);
    add_helpers(job, script, "helpers");
    if (job->is_warm)
        add_warm_helpers(job, script);
    if (cJSON_GetArraySize(json_member(job->row, "prepare"))) {
        add_words(job, script, "prepare");
        buffer_add_text(script, " && ");
    }
    job->placed = true;
}

/* The row's variables are defaults: one that the user set stays. */
static const char *const *environment(Job *job, const char *const *given)
{
    Strings defaults = {0};
    const cJSON *entry;
    cJSON_ArrayForEach(entry, json_member(job->row, "env"))
        strings_add(&job->arena, &defaults, expand(job, entry->valuestring));
    Strings merged = environment_merge(&job->arena, defaults.items, job->sandbox->env.items);
    return environment_merge(&job->arena, merged.items, given).items;
}

void job_label(const Job *job, const char *purpose, SandboxRequest *request)
{
    request->source = job->code;
    request->source_language = job->row->string;
    request->purpose = purpose;
}

/* The first words of the shell's command line. The script comes later. */
static Strings begin_script(Job *job, Buffer *script)
{
    Strings argv = {0};
    strings_extend(&job->arena, &argv, (const char *const[]){"/bin/sh", "-c", "", "cordon", NULL});
    if (!job->placed)
        add_placing(job, script, &argv);
    return argv;
}

static int end_script(Job *job, const Buffer *script, Strings argv, SandboxRequest *request, SandboxError *error)
{
    const char *text = arena_text(&job->arena, buffer_text(script));
    strings_extend(&job->arena, &argv, request->argv);
    request->env = environment(job, request->env);
    if (job->arena.failed || script->failed || argv.count < 4)
        return fail_memory(error);
    argv.items[2] = text;
    request->argv = argv.items;
    request->code = NULL;
    request->language = NULL;
    request->program = NULL;
    return 0;
}

/* Judges let a program recurse until its memory is gone. Each of its threads reserves as much, and the kernel refuses
 * a reservation that is larger than the machine. */
static void add_large_stack(Job *job, Buffer *script)
{
    if (!cJSON_IsTrue(json_member(job->row, "large_stack")) || config_value(job->sandbox->config, "limits.stack"))
        return;
    uint64_t size = memory_allowed() / 2;
    if (job->sandbox->spec.abi.memory)
        size = MIN(size, job->sandbox->spec.abi.memory);
    buffer_format(script, "{ ulimit -Ss %" PRIu64 " 2>/dev/null || ulimit -Ss \"$(ulimit -Hs)\"; } && ", size >> 10);
}

int job_prepare(Job *job, const char *const *steps, SandboxRequest *request, SandboxError *error)
{
    AUTO_BUFFER Buffer script = {0};
    Strings argv = begin_script(job, &script);
    EACH_STRING(step, steps) {
        job_label(job, *step, request);
        bool last = !step[1];
        bool runs = text_equal(*step, "run");
        if (runs)
            add_large_stack(job, &script);
        if (last)
            buffer_add_text(&script, "exec");
        add_words(job, &script, *step);
        if (runs)
            buffer_add_text(&script, " \"$@\"");
        else
            buffer_add_text(&script, " >&2 </dev/null"); /* standard input and output are the program's alone */
        if (!last)
            buffer_add_text(&script, " && ");
    }
    return end_script(job, &script, argv, request, error);
}

/* With room for one process, a script cannot start mkdir. If this fails, so will the script, which then says why. */
static void make_directory_apart(Job *job, const SandboxRequest *given)
{
    if (job->sandbox->spec.abi.pids != 1 || job->placed || !(job->sandbox->facts.abilities & CORDON_CAN_STATE))
        return;
    AUTO(result_scope) SandboxResult *result = NULL;
    SandboxRequest request = request_defaults;
    request.argv = (const char *const[]){"mkdir", "-m", "700", job->directory, NULL};
    request.user = given->user;
    request.purpose = "files";
    job->has_directory = sandbox_call(job->sandbox, &request, &result, NULL) == 0 && result->exit_code == 0;
}

int job_call(Job *job, const char *const *steps, const SandboxRequest *given, SandboxResult **result,
             SandboxError *error)
{
    make_directory_apart(job, given);
    SandboxRequest request = *given;
    if (job_prepare(job, steps, &request, error) < 0)
        return -1;
    return sandbox_call(job->sandbox, &request, result, error);
}

int job_call_in_directory(Job *job, const char *line, const SandboxRequest *given, SandboxResult **result,
                          SandboxError *error)
{
    make_directory_apart(job, given);
    AUTO_BUFFER Buffer script = {0};
    Strings argv = begin_script(job, &script);
    buffer_add_text(&script, "cd ");
    text_add_shell_word(&script, job->directory);
    buffer_format(&script, " && %s", line);
    SandboxRequest request = *given;
    request.purpose = "files";
    if (end_script(job, &script, argv, &request, error) < 0)
        return -1;
    return sandbox_call(job->sandbox, &request, result, error);
}

/* A temporary directory under a disk limit is private, and goes with the sandbox. */
void job_spare_cleaning(Job *job, const SandboxRequest *request)
{
    if (request->last && (job->sandbox->facts.guarantees & CORDON_ENFORCES_DISK))
        job->placed = false;
}

bool job_clean(Job *job)
{
    if (!job->placed || !(job->sandbox->facts.abilities & CORDON_CAN_STATE))
        return true;
    job->placed = false;
    AUTO(result_scope) SandboxResult *result = NULL;
    SandboxRequest request = request_defaults;
    request.argv = (const char *const[]){"/bin/rm", "-rf", job->directory, NULL};
    job_label(job, "clean", &request);
    request.directory = "/";
    request.timeout_ms = CLEANUP_MS;
    request.cpu_time_ms = 0;
    /* If no command can run, as in a pause, a later one will remove it. */
    return sandbox_call(job->sandbox, &request, &result, NULL) < 0 || result->exit_code == 0;
}

void job_end(Job *job)
{
    job_clean(job);
    cJSON_Delete(job->row);
    arena_free(&job->arena);
}
