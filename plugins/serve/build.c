/* Runs a build's steps. See build.h. */
#include "serve/build.h"
#include "base/ascii.h"
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/text.h"
#include "serve/commands.h"

#include <inttypes.h>
#include <sys/param.h>

enum { BUILD_TIMEOUT_MS = 3600000, REMEMBER_MS = 3600000, LARGEST_LOG = 512 << 10, LONGEST_LINE = 4096 };
enum { LINE_COST = 128, LARGEST_VALUE = 128 << 10 };
#define ARCHIVE "/tmp/.cordon-copy.tar"

static const char copy_script[] = {
#include "plugins/serve/inside/copy.sh.inc"
    0};

typedef struct Builder {
    Build *build;
    Arena arena;
    Box *box;
    cJSON *recipe;
    const char *step; /* as clients name it: "base", a number from 1, or "finalize" */
    Buffer unfinished[STREAMS];
    Buffer captured;
    SandboxError error;
} Builder;

static void note(const Builder *self, const char *level, const char *text, size_t size)
{
    Build *build = self->build;
    HOLD(&build->tenant->build_lock);
    if (build->log_size > LARGEST_LOG)
        return;
    size = MIN(size, LONGEST_LINE);
    build->log_size += size + LINE_COST;
    LogLine line = {clock_wall_ms(), level, arena_bytes(&build->arena, text, size)};
    if (build->log_size > LARGEST_LOG)
        line = (LogLine){line.time_ms, "warn", "The rest of the log is left out."};
    LIST_ADD(&build->arena, &build->log, line);
}

static void say(const Builder *self, const char *level, const char *text)
{
    note(self, level, text, strlen(text));
}

static void log_output(void *context, int stream, const Buffer *output)
{
    Builder *self = context;
    Buffer *rest = &self->unfinished[stream];
    buffer_add(rest, output->data, output->size);
    size_t at = 0;
    while (at < rest->size) {
        const char *end = memchr(rest->data + at, '\n', rest->size - at);
        if (!end && output->size && rest->size - at < LONGEST_LINE)
            break;
        size_t size = end ? (size_t)(end - rest->data) - at : rest->size - at;
        note(self, "info", rest->data + at, size);
        at += size + 1;
    }
    buffer_drop(rest, MIN(at, rest->size));
}

static void capture_output(void *context, int stream, const Buffer *output)
{
    Builder *self = context;
    if (stream == STREAM_ERR)
        log_output(self, stream, output);
    else if (self->captured.size < LARGEST_VALUE)
        buffer_add(&self->captured, output->data, output->size);
}

/* NULL after failing. */
static const char *home_of(Builder *self, const char *user)
{
    const char *home = box_home_of(self->box, user);
    if (!home)
        box_fail_user(self->box, user, &self->error);
    return home;
}

static const char *default_user(const Builder *self)
{
    const char *user = json_text(self->recipe, "user");
    return user ? user : self->box->user;
}

/* `user` may be NULL or empty. */
static int run(Builder *self, const char *const *argv, const char *user, void (*take)(void *, int, const Buffer *))
{
    if (!user || !*user)
        user = default_user(self);
    const char *home = home_of(self, user);
    const char *directory = json_text(self->recipe, "cwd");
    if (!home)
        return -1;
    AUTO_ARENA Arena arena = {0};
    Strings env = {0};
    strings_extend(&arena, &env, self->box->env.items);
    strings_add(&arena, &env, arena_format(&arena, "HOME=%s", home));
    if (read_variables(&arena, json_member(self->recipe, "build_env"), &env, &self->error) < 0 ||
        arena_check(&arena, &self->error) < 0)
        return -1;
    Launch launch = {.argv = argv,
                     .env = env.items,
                     .directory = directory ? directory : home,
                     .timeout_ms = self->box->origin->timeout_ms,
                     .cpu_time_ms = self->box->origin->cpu_time_ms};
    int status = box_run(self->box, &launch, take, self, &self->error);
    for (int stream = 0; stream < STREAMS; stream++)
        log_output(self, stream, &(Buffer){0});
    if (status > 0)
        return cordon_fail(&self->error, CORDON_E_SETUP, 0, "exit status %d", status);
    return status;
}

static int run_script(Builder *self, const Strings *arguments, const cJSON *step)
{
    (void)step;
    const char *const argv[] = {"/bin/bash", "-c", arguments->items[0], NULL};
    return run(self, argv, arguments->items[1], log_output);
}

static int copy_files(Builder *self, const Strings *arguments, const cJSON *step)
{
    const Upload *upload = NULL;
    for (size_t i = 0; i < self->build->uploads.count; i++)
        if (text_equal(self->build->uploads.items[i].hash, json_text(step, "filesHash")))
            upload = &self->build->uploads.items[i];
    if (!upload)
        return cordon_fail(&self->error, CORDON_E_INVALID, 0, "its files were not uploaded");
    AUTO_VISIT Visit visit = {0};
    if (box_enter(self->box, &visit, &self->error) < 0 ||
        cordon_write_file_from(self->box->sandbox, ARCHIVE, upload->fd, 0, CORDON_AS_COMMAND, &self->error) < 0)
        return -1;
    const char *const *given = arguments->items;
    const char *mode = arguments->count > 3 ? given[3] : "";
    const char *const argv[] = {"/bin/sh", "-c", copy_script, "copy", ARCHIVE, given[0], given[1], mode, NULL};
    return run(self, argv, NULL, log_output);
}

/* Quotes the value so that a shell expands its variables, and runs no command in it. */
static const char *quote_value(Arena *arena, const char *value)
{
    AUTO_BUFFER Buffer quoted = {0};
    for (; *value; value++) {
        if (strchr("\\\"`", *value) || text_after(value, "$("))
            buffer_add_text(&quoted, "\\");
        buffer_add(&quoted, value, 1);
    }
    arena->failed |= quoted.failed;
    return arena_format(arena, "printf %%s \"%s\"", buffer_text(&quoted));
}

static int set_variables(Builder *self, const Strings *arguments, const cJSON *step)
{
    (void)step;
    if (arguments->count % 2)
        return cordon_fail(&self->error, CORDON_E_INVALID, 0, "it takes names and values in turn");
    for (size_t i = 0; i < arguments->count; i += 2) {
        const char *const argv[] = {"/bin/sh", "-c", quote_value(&self->arena, arguments->items[i + 1]), NULL};
        buffer_free(&self->captured);
        if (arena_check(&self->arena, &self->error) < 0 || run(self, argv, NULL, capture_output) < 0)
            return -1;
        cJSON *variables = json_member(self->recipe, "build_env");
        if (self->captured.failed || !json_set_text(variables, arguments->items[i], buffer_text(&self->captured)))
            return fail_memory(&self->error);
        if (cJSON_GetArraySize(variables) > MOST_BUILD_VARIABLES)
            return cordon_fail(&self->error, CORDON_E_INVALID, 0, "a build may set %d variables", MOST_BUILD_VARIABLES);
    }
    return 0;
}

static int set_directory(Builder *self, const Strings *arguments, const cJSON *step)
{
    (void)step;
    const char *before = json_text(self->recipe, "cwd");
    if (!before)
        before = home_of(self, default_user(self));
    if (!before)
        return -1;
    const char *path = path_join(&self->arena, before, arguments->items[0]);
    if (run(self, (const char *const[]){"mkdir", "-p", path, NULL}, NULL, log_output) < 0)
        return -1;
    if (self->arena.failed || !json_set_text(self->recipe, "cwd", path))
        return fail_memory(&self->error);
    return 0;
}

static int set_user(Builder *self, const Strings *arguments, const cJSON *step)
{
    (void)step;
    if (!home_of(self, arguments->items[0]))
        return -1;
    if (!json_set_text(self->recipe, "user", arguments->items[0]))
        return fail_memory(&self->error);
    return 0;
}

static int run_step(Builder *self, const cJSON *step, int number, int count)
{
    static const struct {
        const char *type;
        size_t least_arguments;
        int (*run)(Builder *self, const Strings *arguments, const cJSON *step);
    } kinds[] = {{"RUN", 1, run_script}, {"COPY", 2, copy_files},       {"ENV", 2, set_variables},
                 {"USER", 1, set_user},  {"WORKDIR", 1, set_directory}, {"ARG", 2, set_variables}};
    const char *type = json_text(step, "type");
    Strings arguments = json_strings(&self->arena, json_member(step, "args"));
    self->step = arena_format(&self->arena, "%d", number);
    for (size_t i = 0; type && i < COUNT(kinds); i++) {
        if (ascii_compare(type, kinds[i].type) != 0 || arguments.count < kinds[i].least_arguments)
            continue;
        const char *title = arena_format(&self->arena, "[%d/%d] %s %.200s", number, count, type, arguments.items[0]);
        say(self, "info", title);
        if (kinds[i].run(self, &arguments, step) < 0)
            return cordon_fail_within(&self->error, "%s", title);
        return 0;
    }
    return cordon_fail(&self->error, CORDON_E_INVALID, 0,
                       "step %d is not a RUN, COPY, ENV, USER or WORKDIR with its arguments", number);
}

/* A client can only lower a limit. */
static bool set_limit(Builder *self, const char *name, int64_t amount, uint64_t most)
{
    if (!amount)
        return true;
    if (most && (uint64_t)amount > most)
        say(self, "warn", arena_format(&self->arena, "The server's limit on %s, %" PRIu64 ", stays.", name, most));
    if (!json_member(self->recipe, "limits") && !json_set(self->recipe, "limits", cJSON_CreateObject()))
        return false;
    return json_set_text(json_member(self->recipe, "limits"), name, arena_format(&self->arena, "%" PRId64, amount));
}

static int begin_recipe(Builder *self, const Start *start)
{
    const Build *build = self->build;
    const char *image = json_text(build->order, "fromImage");
    self->recipe = start->recipe ? cJSON_Duplicate(start->recipe, true) : cJSON_CreateObject();
    bool whole =
        json_set_text(self->recipe, "base", start->origin->name) && json_set_text(self->recipe, "sandbox", NULL);
    if (image)
        whole &= json_set_text(self->recipe, "image", image) && json_set_text(self->recipe, "user", "user");
    if (!json_member(self->recipe, "build_env"))
        whole &= json_set(self->recipe, "build_env", cJSON_CreateObject());
    whole &= set_limit(self, "memory", build->memory_mb, start->origin->spec.memory >> 20);
    whole &= set_limit(self, "cpus", build->cpu_count, start->origin->spec.millicpus / 1000);
    return whole ? 0 : fail_memory(&self->error);
}

/* NULL after failing. */
static Box *open_box(Builder *self, const Template *origin, Source source)
{
    AUTO(box_scope) Box *box = box_new(self->build->tenant, origin, &self->error);
    if (!box)
        return NULL;
    box->is_helper = true;
    if (box_take_recipe(box, self->recipe, &self->error) < 0 ||
        box_take_request(box, &(cJSON){.type = cJSON_Object}, &self->error) < 0 ||
        box_create(box, NULL, source, BUILD_TIMEOUT_MS, &self->error) < 0)
        return NULL;
    return TAKE(box);
}

static int open_base(Builder *self)
{
    const char *image = json_text(self->build->order, "fromImage");
    const char *base = image ? "base" : json_text(self->build->order, "fromTemplate");
    AUTO(start_free) Start start = NO_START;
    say(self, "info", arena_format(&self->arena, "FROM %.400s", image ? image : base));
    if (start_find(self->build->tenant, base, &start, &self->error) < 0 || begin_recipe(self, &start) < 0)
        return -1;
    self->box = open_box(self, start.origin, (Source){.checkpoint = start.checkpoint});
    return self->box ? 0 : -1;
}

static int copy_box(Box *box, void *context, SandboxError *error)
{
    (void)error;
    Builder *self = context;
    AUTO(box_scope) Box *copy = open_box(self, box->origin, (Source){-1, box->sandbox});
    if (!copy)
        return -1;
    int status = box_start_services(copy, &self->error);
    box_close(copy, NULL);
    return status;
}

/* Under a claim. The start is tried in a copy, so that what it writes is not in the template. */
static int publish(Builder *self)
{
    Build *build = self->build;
    if (json_text(self->recipe, "start") || json_text(self->recipe, "ready")) {
        say(self, "info", "Trying the start and ready commands");
        if (box_hold_still(self->box, copy_box, self, &self->error) < 0)
            return -1;
    }
    NewBuild made = {build->template_id, build->id, build->tags.items, self->recipe};
    return box_hold_still(self->box, recipe_publish, &made, &self->error);
}

static int finalize(Builder *self)
{
    static const char *const commands[][2] = {{"startCmd", "start"}, {"readyCmd", "ready"}};
    self->step = "finalize";
    for (size_t i = 0; i < COUNT(commands); i++) {
        const char *command = json_text(self->build->order, commands[i][0]);
        if (command && *command && !json_set_text(self->recipe, commands[i][1], command))
            return fail_memory(&self->error);
    }
    if (!box_claim(self->box))
        return cordon_fail(&self->error, CORDON_E_LOST, 0, "the build's sandbox has ended");
    int status = publish(self);
    box_unclaim(self->box);
    return status;
}

static int build_all(Builder *self)
{
    if (open_base(self) < 0)
        return -1;
    const cJSON *steps = json_member(self->build->order, "steps");
    int count = cJSON_GetArraySize(steps);
    int number = 0;
    const cJSON *step;
    cJSON_ArrayForEach(step, steps) {
        number++;
        if (run_step(self, step, number, count) < 0)
            return -1;
    }
    return finalize(self);
}

static void conclude(const Builder *self, bool succeeded)
{
    Build *build = self->build;
    say(self, succeeded ? "info" : "error", succeeded ? "The template is ready" : self->error.message);
    HOLD(&build->tenant->build_lock);
    if (!succeeded) {
        build->failed_step = arena_text(&build->arena, self->step);
        build->failure = arena_text(&build->arena, self->error.message);
    }
    build_drop_inputs(build);
    build->forget_at = deadline_after(REMEMBER_MS);
    build->state = succeeded ? BUILD_READY : BUILD_FAILED;
}

void *build_run(void *build)
{
    Builder self = {.build = build, .step = "base"};
    Server *server = self.build->tenant->server;
    bool succeeded = build_all(&self) == 0;
    if (self.box)
        box_close(self.box, NULL);
    conclude(&self, succeeded);
    box_release(self.box);
    cJSON_Delete(self.recipe);
    for (int stream = 0; stream < STREAMS; stream++)
        buffer_free(&self.unfinished[stream]);
    buffer_free(&self.captured);
    arena_free(&self.arena);
    HOLD(&server->lock);
    server->builder_count--;
    pthread_cond_broadcast(&server->changed);
    return NULL;
}
