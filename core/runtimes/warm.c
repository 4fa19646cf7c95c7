/* When code runs warm, and when an interpreter is saved or started ahead. See warm.h.
 *
 * A pool's images are saved only in sandboxes that no caller has had. A sandbox that lives on saves its own, which no
 * other ever gets. */
#include "runtimes/warm.h"
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/text.h"
#include "process/launch.h"

#include <stdio.h>
#include <string.h>

enum { LARGEST_WARM_CODE = 60000 };

typedef struct Warm {
    atomic_bool busy; /* there is one directory for warm code, so one call at a time has it and the rest of this */
    Shelf *shared;    /* the pool's; or NULL */
    Shelf *own;       /* NULL until it is needed */
    uint64_t identity;
    bool is_blocked;         /* some code left that directory so that it cannot be removed */
    atomic_bool has_standby; /* an interpreter was started ahead, and no command has run since */
} Warm;

/* The sandboxes of a pool all give that directory the same name. */
static bool shares_tmp(const Sandbox *sandbox)
{
    const SandboxSpec *spec = &sandbox->spec.abi;
    for (size_t i = 0; i < spec->path_count; i++)
        if (path_within(sandbox->facts.tmp, spec->paths[i].target))
            return true;
    return false;
}

static bool can_be_warm(const Sandbox *sandbox)
{
    if (cJSON_IsFalse(config_value(sandbox->config, "warm")) || !(sandbox->facts.abilities & CORDON_CAN_WARM))
        return false;
    /* A warm command starts other programs before its interpreter. */
    if (sandbox->spec.abi.pids == 1)
        return false;
    /* A wrapper of the user's may look for the code in a command's arguments, where warm code is not. */
    if (cJSON_GetArraySize(config_value(sandbox->config, "wrappers")))
        return false;
    return !shares_tmp(sandbox) && !strchr(sandbox->facts.workspace, ':');
}

static bool changes_variables(const Sandbox *sandbox, const SandboxRequest *request)
{
    EACH_STRING(entry, request->env)
        if (!strings_contain(sandbox->env.items, *entry))
            return true;
    return request->rows && !environment_find(sandbox->env.items, "TERM");
}

/* Whether the interpreter would be started just as it is for no code at all. */
static bool is_plain(const Job *job, const SandboxRequest *request)
{
    if (request->directory || request->user || !json_member(job->row, "warm") || job->has_captures)
        return false;
    size_t size = strlen(job->code) + strlen(job_file_name(job, request->file_name));
    EACH_STRING(argument, request->argv)
        size += strlen(*argument) + 1;
    if (size > LARGEST_WARM_CODE)
        return false;
    return !changes_variables(job->sandbox, request);
}

static uint64_t identity_of(const Sandbox *sandbox)
{
    AUTO_ARENA Arena arena = {0};
    AUTO_BUFFER Buffer all = {0};
    EACH_STRING(entry, environment_for(sandbox, &arena, &request_defaults))
        buffer_format(&all, "%zu %s", strlen(*entry), *entry);
    /* A module may read the certificates as it is imported, and each sandbox may have an authority of its own. */
    const SandboxSpec *spec = &sandbox->spec.abi;
    for (size_t i = 0; i < spec->file_count; i++)
        if (spec->files[i].size)
            buffer_format(&all, "%.*s", (int)spec->files[i].size, (const char *)spec->files[i].data);
    AUTO_FREE char *limits = cordon_config_get(sandbox->config, "limits");
    buffer_add_text(&all, limits ? limits : "");
    return text_digest(buffer_text(&all));
}

/* Fails only where a module cannot be preloaded. Any other failure is the sandbox's, and a call will meet it by itself.
 * It gives up once `control_fd`, which may be -1, has something for the caller's own command. */
static int make(Sandbox *sandbox, Shelf *shelf, const char *language, int control_fd, SandboxError *error)
{
    const Warm *warm = stage_state(sandbox, &warm_stage);
    AUTO(job_end) Job job = {0};
    AUTO(interrupter_end) Interrupter interrupter = INTERRUPTER_NONE;
    Warmth made;
    SandboxError cause = {0};
    int status = job_begin_warm(&job, sandbox, language, shelf_token(shelf), &cause);
    if (status == 0)
        status = interrupter_begin(&interrupter, control_fd);
    if (status == 0)
        status = warm_make(&job, interrupter.control[0], &made, &cause);
    if (status == 0) {
        shelf_put(shelf, language, warm->identity, &made);
        return 0;
    }
    /* A sandbox's own calls are to get that error each time. A pool's go on cold. */
    bool is_refused = cause.code == CORDON_E_CONFIG;
    shelf_put(shelf, language, warm->identity, is_refused && shelf == warm->shared ? &(Warmth){.image = -1} : NULL);
    if (is_refused)
        return cordon_fail(error, cause.code, 0, "%s", cause.message);
    return 0;
}

/* The sandbox's own image comes first, since it has one only where the pool's would not do. */
static Warmth find(const Warm *warm, const char *language)
{
    Warmth own = {.image = -1};
    if (warm->own)
        own = shelf_find(warm->own, language, warm->identity);
    if (own.works || !warm->shared)
        return own;
    return shelf_find(warm->shared, language, warm->identity);
}

/* The interpreter may be one that earlier code put there, so the guards would have to watch it as it waits. */
static bool can_wait_unwatched(const Sandbox *sandbox)
{
    return !sandbox->spec.abi.workspace && !sandbox->spec.written.count;
}

static void start_ahead(Sandbox *sandbox, uint64_t token, Habit habit)
{
    if (habit.input == OTHER_INPUT || !can_wait_unwatched(sandbox))
        return;
    Warm *warm = stage_state(sandbox, &warm_stage);
    Warmth warmth = find(warm, habit.language);
    AUTO_FD int image = warmth.image;
    AUTO(job_end) Job job = {0};
    if (warmth.works && job_begin_warm(&job, sandbox, habit.language, token, NULL) == 0)
        warm->has_standby = warm_start_ahead(&job, image, habit);
}

static Habit habit_of(const char *language, const SandboxRequest *request)
{
    StreamShape shape = stream_shape(request);
    Habit habit = {.cpu_time_ms = request->cpu_time_ms, .one_output = shape.one_output};
    if (shape.has_input || shape.rows)
        habit.input = OTHER_INPUT;
    if (request_has_short_input(request))
        habit.input = SHORT_INPUT;
    snprintf(habit.language, sizeof habit.language, "%s", language);
    return habit;
}

/* Saving costs about two cold starts, so it waits for a second call, unless the user has asked for it. */
static int make_own(Job *job, Warm *warm, const SandboxRequest *request, SandboxError *error)
{
    const char *language = job->row->string;
    bool is_wanted = shelf_note_use(warm->own, language) > 1 || runtime_preload(job);
    if (request->last || !is_wanted)
        return 0;
    Warmth shared = {.image = -1};
    if (warm->shared)
        shared = shelf_find(warm->shared, language, warm->identity);
    AUTO_FD int image = shared.image;
    if (image >= 0 || !shelf_claim(warm->own, language, warm->identity, false))
        return 0;
    return make(job->sandbox, warm->own, language, request->control_fd, error);
}

static void forget_stale(Warm *warm, const char *language)
{
    shelf_note_stale(warm->own, language, warm->identity);
    if (warm->shared)
        shelf_note_stale(warm->shared, language, warm->identity);
    shelf_release(TAKE(warm->shared));
}

static int call_cold(Job *job, const SandboxRequest *request, SandboxResult **result, SandboxError *error)
{
    int status = job_call(job, (const char *const[]){"run", NULL}, request, result, error);
    job_spare_cleaning(job, request);
    job_clean(job); /* now, since that command would end the next standby */
    return status;
}

static int call(Job *cold, Warm *warm, Habit habit, const SandboxRequest *request, SandboxResult **result,
                SandboxError *error)
{
    Warmth warmth = find(warm, habit.language);
    AUTO_FD int image = warmth.image;
    bool is_ready = image >= 0 || (warm->has_standby && habit.input != OTHER_INPUT);
    if (!warmth.works || !is_ready)
        return call_cold(cold, request, result, error);
    AUTO(job_end) Job job = {0};
    bool is_stale = false;
    if (job_begin_warm(&job, cold->sandbox, habit.language, shelf_token(warm->own), error) < 0)
        return -1;
    int status = warm_call(&job, image, cold->code, request, result, &is_stale, error);
    job_spare_cleaning(&job, request);
    warm->is_blocked = !job_clean(&job);
    if (is_stale)
        forget_stale(warm, habit.language);
    return status;
}

static bool open_shelf(const Sandbox *sandbox, Warm *warm)
{
    if (!warm->own)
        warm->own = shelf_new(warm->shared ? shelf_token(warm->shared) : 0);
    if (!warm->identity)
        warm->identity = identity_of(sandbox);
    return warm->own != NULL;
}

static int run_in_turn(Job *job, Warm *warm, const SandboxRequest *request, SandboxResult **result, SandboxError *error)
{
    if (!open_shelf(job->sandbox, warm))
        return 0;
    Habit habit = habit_of(job->row->string, request);
    if (warm->shared) {
        shelf_note_use(warm->shared, habit.language);
        shelf_note_habit(warm->shared, habit);
    }
    if (make_own(job, warm, request, error) < 0 || call(job, warm, habit, request, result, error) < 0)
        return -1;
    if (!request->last && !warm->is_blocked)
        start_ahead(job->sandbox, shelf_token(warm->own), habit);
    return 1;
}

int warm_run(Job *job, const SandboxRequest *request, SandboxResult **result, SandboxError *error)
{
    Warm *warm = stage_state(job->sandbox, &warm_stage);
    if (!warm || !is_plain(job, request) || !can_be_warm(job->sandbox))
        return 0;
    if (atomic_exchange(&warm->busy, true))
        return 0;
    int served = 0;
    /* A sandbox that runs one piece of code, with no pool, gains nothing. */
    bool gains = warm->shared || warm->own || !request->last;
    if (gains && !warm->is_blocked)
        served = run_in_turn(job, warm, request, result, error);
    warm->busy = false;
    return served;
}

/* Gives the sandbox's state, with `busy` set; or NULL. */
static Warm *claim_for_preloading(const Job *job)
{
    Warm *warm = stage_state(job->sandbox, &warm_stage);
    if (!warm || !runtime_preload(job) || !json_member(job->row, "warm") || !can_be_warm(job->sandbox))
        return NULL;
    if (atomic_exchange(&warm->busy, true))
        return NULL;
    if (!warm->is_blocked && open_shelf(job->sandbox, warm))
        return warm;
    warm->busy = false;
    return NULL;
}

int warm_preload(Job *job, const SandboxRequest *request, SandboxError *error)
{
    Warm *warm = claim_for_preloading(job);
    if (!warm)
        return 0;
    if (warm->shared)
        shelf_note_use(warm->shared, job->row->string);
    int status = make_own(job, warm, request, error);
    warm->busy = false;
    return status;
}

static bool resume_in(WarmLoan *loan, const Warm *warm, const char *language, const char *script,
                      SandboxRequest *request)
{
    Sandbox *sandbox = loan->job.sandbox;
    job_end(&loan->job);
    loan->image = find(warm, language).image;
    if (job_begin_warm(&loan->job, sandbox, language, shelf_token(warm->own), NULL) < 0 || loan->image < 0)
        return false;
    SandboxRequest changed = *request;
    changed.argv = NULL;
    int status = warm_prepare(&loan->job, loan->image, script, &changed, &loan->start, &loan->program, NULL);
    /* By its end, the directory is another call's. */
    loan->job.placed = false;
    loan->start.directory = "";
    if (status == 0)
        *request = changed;
    return status == 0;
}

void warm_lend(WarmLoan *loan, Sandbox *sandbox, const char *language, const char *script, SandboxRequest *request)
{
    *loan = (WarmLoan){.image = -1, .program = -1};
    if (job_begin(&loan->job, sandbox, "", language, NULL) < 0)
        return;
    Warm *warm = claim_for_preloading(&loan->job);
    if (!warm)
        return;
    loan->busy = &warm->busy;
    if (!resume_in(loan, warm, language, script, request))
        warm_loan_begun(loan);
}

void warm_loan_begun(WarmLoan *loan)
{
    if (loan->busy)
        *loan->busy = false;
    loan->busy = NULL;
}

void warm_loan_end(WarmLoan *loan)
{
    if (!loan->job.sandbox)
        return;
    warm_loan_begun(loan);
    close_fd(&loan->image);
    close_fd(&loan->program);
    job_end(&loan->job);
}

static void release_shelf(void *shelf)
{
    shelf_release(shelf);
}

static int share(const SandboxConfig *config, PoolShare *share, SandboxError *error)
{
    Shelf *shelf = shelf_new(0);
    if (!shelf)
        return fail_memory(error);
    *share = (PoolShare){.data = shelf, .release = release_shelf};
    const cJSON *preloaded = config_value(config, "preload");
    if (!preloaded || !preloaded->child)
        return 0;
    share->must_try = true;
    SandboxRequest request = request_defaults;
    shelf_note_habit(shelf, habit_of(preloaded->child->string, &request));
    return 0;
}

static int make_shared(Sandbox *sandbox, const char *language, PoolNeed need, SandboxError *error)
{
    const Warm *warm = stage_state(sandbox, &warm_stage);
    if (!shelf_claim(warm->shared, language, warm->identity, need == POOL_AHEAD))
        return 0;
    /* Later, a module that has gone or does not fit a call's limits must not keep other work from running. */
    if (make(sandbox, warm->shared, language, -1, error) < 0 && need == POOL_FIRST)
        return -1;
    return 0;
}

static int pooled(Sandbox *sandbox, const PoolShare *share, PoolNeed need, SandboxError *error)
{
    Warm *warm = stage_state(sandbox, &warm_stage);
    if (!can_be_warm(sandbox))
        return 0;
    warm->shared = shelf_hold(share->data);
    warm->identity = identity_of(sandbox);
    const cJSON *preloaded = config_value(sandbox->config, "preload");
    const cJSON *modules;
    cJSON_ArrayForEach(modules, preloaded)
        if (make_shared(sandbox, modules->string, need, error) < 0)
            return -1;
    Habit habit = shelf_habit(warm->shared);
    if (!*habit.language)
        return 0;
    if (!json_member(preloaded, habit.language) && make_shared(sandbox, habit.language, need, error) < 0)
        return -1;
    if (need != POOL_NOW)
        start_ahead(sandbox, shelf_token(warm->shared), habit);
    return 0;
}

static void after_call(Sandbox *sandbox, SandboxResult *result)
{
    (void)result;
    Warm *warm = stage_state(sandbox, &warm_stage);
    warm->has_standby = false;
}

static void release(Sandbox *sandbox)
{
    Warm *warm = stage_state(sandbox, &warm_stage);
    shelf_release(warm->shared);
    shelf_release(warm->own);
}

const Stage warm_stage = {
    .state_size = sizeof(Warm), .share = share, .pooled = pooled, .after_call = after_call, .release = release};
