/* The stage that shows what is prebuilt, and the choice of what one piece of code is compiled with. See prebuilt.h. */
#include "runtimes/prebuilt.h"
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/tree.h"
#include "host/cache.h"

#include <fcntl.h>
#include <regex.h>

#define MOUNT_POINT "/.cordon/prebuilt"

static const char cpp_script[] = {
#include "conf/prebuilt/cpp.sh.inc"
    0};
static const char go_script[] = {
#include "conf/prebuilt/go.sh.inc"
    0};
static const char java_script[] = {
#include "conf/prebuilt/java.sh.inc"
    0};

typedef struct Held {
    const char *name;
    int hold;
} Held;

typedef struct Prebuilt {
    CacheMount mount; /* the directory of all entries' files */

    pthread_mutex_t lock; /* for the rest */
    Arena arena;
    LIST(Held) held; /* until the end, since the sandbox may keep links to their files */
} Prebuilt;

static int plan(Sandbox *sandbox, SandboxError *error)
{
    (void)error;
    Prebuilt *prebuilt = stage_state(sandbox, &prebuilt_stage);
    prebuilt->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    return 0;
}

static bool has_hosts_compilers(const Sandbox *sandbox)
{
    const Spec *spec = &sandbox->spec;
    for (size_t i = 0; i < spec->placements.count; i++)
        if (grants_is_system(spec->placements.items[i].at))
            return false;
    return !spec->abi.image && (sandbox->facts.abilities & CORDON_CAN_HOST_TOOLS);
}

/* No mount can be added later, so the directory is shown even while it is empty. Under root, commands have another
 * uid, so all may read it; the cache above it is closed. */
static const char *make_directory(Arena *arena)
{
    if (!cache_is_own(arena))
        return NULL;
    const char *path = path_join(arena, cache_root(arena), PREBUILT_FILES);
    const char *real = path_real(arena, path);
    if (real)
        return real;
    if (tree_make_parents(AT_FDCWD, arena_format(arena, "%s/.", path), 0700) < 0 || chmod(path, 0755) < 0)
        return NULL;
    return path_real(arena, path);
}

static int fetch(Sandbox *sandbox, SandboxError *error)
{
    Spec *spec = &sandbox->spec;
    Prebuilt *prebuilt = stage_state(sandbox, &prebuilt_stage);
    if (!cache_mount_begin(&prebuilt->mount, sandbox->backend.plugin.name))
        return 0;
    if (cJSON_IsFalse(config_value(sandbox->config, "caches.prebuilt")))
        return 0;
    if (!cache_suits(spec, &sandbox->facts) || !has_hosts_compilers(sandbox))
        return 0;
    SandboxPath rule = {make_directory(&spec->arena), MOUNT_POINT, CORDON_READ, CORDON_PATH_TOOLCHAIN};
    if (rule.source)
        cache_mount_add(&prebuilt->mount, spec, &sandbox->facts, rule);
    return arena_check(&spec->arena, error);
}

static bool fall_back(Sandbox *sandbox, const SandboxError *error)
{
    Prebuilt *prebuilt = stage_state(sandbox, &prebuilt_stage);
    if (!cache_mount_is_named(&prebuilt->mount, error))
        return false;
    return cache_mount_decline(&prebuilt->mount, sandbox->backend.plugin.name);
}

static void release(Sandbox *sandbox)
{
    Prebuilt *prebuilt = stage_state(sandbox, &prebuilt_stage);
    for (size_t i = 0; i < prebuilt->held.count; i++)
        cordon_cache_release(prebuilt->held.items[i].hold);
    arena_free(&prebuilt->arena);
    pthread_mutex_destroy(&prebuilt->lock);
}

const Stage prebuilt_stage = {
    .state_size = sizeof(Prebuilt), .plan = plan, .fetch = fetch, .fall_back = fall_back, .release = release};

/* Takes the hold over. Returns whether the sandbox now has one on that entry. */
static bool keep(Prebuilt *prebuilt, const char *name, int hold)
{
    HOLD(&prebuilt->lock);
    size_t count = prebuilt->held.count;
    bool is_held = false;
    for (size_t i = 0; i < count; i++)
        is_held |= text_equal(prebuilt->held.items[i].name, name);
    if (!is_held)
        LIST_ADD(&prebuilt->arena, &prebuilt->held, (Held){arena_text(&prebuilt->arena, name), hold});
    if (prebuilt->held.count > count)
        return true;
    cordon_cache_release(hold);
    return is_held;
}

static bool matches(const char *pattern, const char *code)
{
    regex_t compiled;
    if (!pattern)
        return true;
    if (regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB) != 0)
        return false;
    bool found = regexec(&compiled, code, 0, NULL, 0) == 0;
    regfree(&compiled);
    return found;
}

static const cJSON *find_row(const cJSON *table, const Job *job)
{
    const cJSON *row;
    cJSON_ArrayForEach(row, json_member(table, "prebuilt"))
        if (text_equal(json_text(row, "language"), job->row->string) && matches(json_text(row, "when"), job->code))
            return row;
    return NULL;
}

static const char *find_script(const char *name)
{
    static const struct {
        const char *name, *text;
    } scripts[] = {{"cpp.sh", cpp_script}, {"go.sh", go_script}, {"java.sh", java_script}};
    for (size_t i = 0; i < COUNT(scripts); i++)
        if (text_equal(scripts[i].name, name))
            return scripts[i].text;
    return NULL;
}

/* A row is written for the shipped command, and nothing that a user or a client sets may reach the build. */
static bool is_customised(const Recipe *recipe)
{
    Job *job = recipe->job;
    const cJSON *own = cJSON_GetObjectItem(config_value(job->sandbox->config, "runtimes"), job->row->string);
    if (json_member(own, "compile") || json_member(own, "env"))
        return true;
    Strings names = json_strings(&job->arena, json_member(recipe->row, "unless"));
    strings_extend(&job->arena, &names, json_strings(&job->arena, json_member(recipe->row, "variables")).items);
    strings_add(&job->arena, &names, "PATH");
    EACH_STRING(name, names.items)
        if (environment_find(job->sandbox->spec.variables.items, *name) ||
            environment_find(recipe->request->env, *name))
            return true;
    return false;
}

/* Leaves out each word with a placeholder, and an option whose value starts with one. */
static Strings fixed_words(Arena *arena, const cJSON *command)
{
    Strings words = {0};
    const cJSON *word;
    cJSON_ArrayForEach(word, command) {
        bool takes_next = *word->valuestring == '-' && word->next && *word->next->valuestring == '{';
        if (!takes_next && !strchr(word->valuestring, '{'))
            strings_add(arena, &words, word->valuestring);
    }
    return words;
}

/* A compiler that the sandbox can change is its own code. */
static bool is_trusted(Arena *arena, const Spec *spec, const char *program)
{
    const char *real = path_real(arena, program);
    if (!real || !toolchains_show(spec, real))
        return false;
    return !grants_writable(spec, real) && !grants_writable(spec, program);
}

static bool complete(Recipe *recipe)
{
    Arena *arena = &recipe->job->arena;
    const Spec *spec = &recipe->job->sandbox->spec;
    recipe->script = find_script(json_text(recipe->row, "script"));
    recipe->command = fixed_words(arena, json_member(recipe->job->row, "compile"));
    if (!recipe->script || !recipe->command.count)
        return false;
    recipe->program = path_find_program_in(arena, spec->caller_path.inside, recipe->command.items[0]);
    const cJSON *name;
    cJSON_ArrayForEach(name, json_member(recipe->row, "variables")) {
        const char *value = environment_find(spec->tool_variables.items, name->valuestring);
        environment_add(arena, &recipe->variables, name->valuestring, value ? value : "");
    }
    return recipe->program && is_trusted(arena, spec, recipe->program);
}

/* Puts the script's `use` before the command, in the job's own copy of the row. */
static int wrap_command(const Recipe *recipe, const char *files, SandboxError *error)
{
    Job *job = recipe->job;
    const Spec *spec = &job->sandbox->spec;
    bool caches_last = cache_home_lasts(spec) || spec->keeps_caches;
    const char *script =
        arena_format(&job->arena, "%sfiles=$0 caches_last=%s\nuse \"$@\"", recipe->script, caches_last ? "yes" : "");
    Strings words = {0};
    strings_extend(&job->arena, &words, (const char *const[]){"/bin/sh", "-c", script, files, NULL});
    strings_extend(&job->arena, &words, json_strings(&job->arena, json_member(job->row, "compile")).items);
    if (arena_check(&job->arena, error) < 0)
        return -1;
    cJSON *command = cJSON_CreateStringArray(words.items, (int)words.count);
    if (command && cJSON_ReplaceItemInObjectCaseSensitive(job->row, "compile", command))
        return 0;
    cJSON_Delete(command);
    return fail_memory(error);
}

/* Leaves a result only if the request ends here. */
static int prepare(Job *job, const SandboxRequest *request, SandboxResult **result, SandboxError *error)
{
    Prebuilt *prebuilt = stage_state(job->sandbox, &prebuilt_stage);
    if (!prebuilt || !prebuilt->mount.shown)
        return 0;
    AUTO_JSON cJSON *table = cache_table();
    if (!table)
        return fail_memory(error);
    Recipe recipe = {.job = job, .request = request, .row = find_row(table, job)};
    if (!recipe.row || is_customised(&recipe) || !complete(&recipe))
        return 0;
    const char *name;
    int hold = prebuilt_hold(&recipe, &name);
    *result = recipe.interrupted;
    if (hold < 0 || !keep(prebuilt, name, hold))
        return 0;
    return wrap_command(&recipe, path_join(&job->arena, prebuilt->mount.shown, name), error);
}

int prebuilt_compile(Job *job, const SandboxRequest *request, SandboxResult **result, SandboxError *error)
{
    *result = NULL;
    if (prepare(job, request, result, error) < 0)
        return -1;
    if (*result)
        return 0;
    return job_call(job, (const char *const[]){"compile", NULL}, request, result, error);
}
