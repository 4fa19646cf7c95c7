/* E2B's code interpreter, on the core's contexts. A context's id is its name. */
#include "base/ascii.h"
#include "base/text.h"
#include "serve/cell-stream.h"
#include "serve/files.h"

#include <limits.h>

/* As E2B's clients name them. Each has a context for the cells that name none. */
typedef struct Language {
    const char *name, *alias, *context;
} Language;

static const Language languages[] = {{"python", "py", "e2b-python"},
                                     {"javascript", "js", "e2b-javascript"},
                                     {"typescript", "ts", "e2b-typescript"},
                                     {"java", "java", "e2b-java"},
                                     {"r", "r", "e2b-r"},
                                     {"bash", "sh", "e2b-bash"}};

/* E2B starts the contexts of the first so many with each sandbox. Here they are listed, and made on first use. */
enum { ALWAYS_THERE = 2 };

static const Language *always_there(const char *id)
{
    for (size_t i = 0; i < ALWAYS_THERE; i++)
        if (text_equal(languages[i].context, id))
            return &languages[i];
    return NULL;
}

static const Language *find_language(Call *call)
{
    const char *name = json_text(call->json, "language");
    for (size_t i = 0; i < COUNT(languages); i++)
        if (!name || ascii_compare(name, languages[i].name) == 0 || ascii_compare(name, languages[i].alias) == 0)
            return &languages[i];
    refuse(call, 400, "a context runs python, javascript, typescript, java, r or bash, and not '%s'", name);
    return NULL;
}

static int refuse_missing(Call *call, const char *id)
{
    return refuse(call, 404, "Context %s not found", id);
}

/* The rest of these helpers need the call to have entered its box. */

static int add_context(Call *call, const char *id, const Language *language, const char *directory)
{
    SandboxError error;
    if (cordon_context_create(call->box->sandbox, id, language->name, directory, call->box->env.items, &error) == 0)
        return 0;
    if (error.code == CORDON_E_LIMIT)
        return refuse(call, 429,
                      "the sandbox has too many contexts; remove one, or raise --max-commands or limits.contexts");
    return refuse_error(call, &error);
}

/* NULL after refusing. */
static const char *language_of(Call *call, const char *id)
{
    SandboxError error;
    AUTO_JSON cJSON *contexts = contexts_read(call->box, &error);
    if (!contexts) {
        refuse_error(call, &error);
        return NULL;
    }
    const cJSON *context = contexts_find(contexts, id);
    if (!context) {
        refuse_missing(call, id);
        return NULL;
    }
    return arena_text(&call->arena, json_text(context, "language"));
}

static int choose_context(Call *call, CellLaunch *launch)
{
    launch->context = json_text(call->json, "context_id");
    const Language *language = always_there(launch->context);
    if (launch->context && !language) {
        launch->language = language_of(call, launch->context);
        return launch->language ? 0 : -1;
    }
    if (!language)
        language = find_language(call);
    if (!language)
        return -1;
    launch->context = language->context;
    launch->language = language->name;
    return add_context(call, language->context, language, call->box->directory);
}

static int prepare_cell(Call *call, CellLaunch *launch)
{
    AUTO_VISIT Visit visit = {0};
    if (call_enter(call, &visit) < 0 || choose_context(call, launch) < 0)
        return -1;
    SandboxError error;
    if (audit_cell(call, launch->context, launch->language, launch->code, &error) < 0)
        return refuse_error(call, &error);
    return 0;
}

static int execute(Call *call)
{
    CellLaunch launch = {.code = json_text(call->json, "code")};
    if (!launch.code || (json_text(call->json, "context_id") && json_text(call->json, "language")))
        return refuse(call, 400, "give `code`, and no more than one of `context_id` and `language`");
    Strings env = {0};
    if (call_variables(call, json_member(call->json, "env_vars"), &env) < 0)
        return -1;
    if (prepare_cell(call, &launch) < 0)
        return -1;
    /* It goes with the cell, since a context with variables of its own cannot start from the warm image. */
    if (text_equal(launch.language, "python"))
        strings_add(&call->arena, &env, "CORDON_JUPYTER=1");
    if (call->arena.failed)
        return -1;
    launch.env = env.items;
    return cell_stream(call, &launch);
}

static void put_context(JsonWriter *json, const char *id, const char *language, const char *directory)
{
    json_begin(json, NULL, '{');
    json_put_text(json, "id", id);
    json_put_text(json, "language", language);
    json_put_text(json, "cwd", directory);
    json_end(json, '}');
}

static int create(Call *call)
{
    const Language *language = find_language(call);
    const char *given = json_text(call->json, "cwd");
    const char *directory = call_path(call, given);
    if (strlen(directory) >= PATH_MAX)
        return refuse(call, 400, "`cwd` is too long");
    AUTO_VISIT Visit visit = {0};
    if (!language || call_enter(call, &visit) < 0)
        return -1;
    SandboxError error;
    if (given && cordon_make_directory(call->box->sandbox, directory, CORDON_AS_COMMAND, &error) < 0)
        return refuse_path(call, directory, &error);
    char id[33];
    if (random_text(id, sizeof id, HEX, &error) < 0)
        return refuse_error(call, &error);
    if (add_context(call, id, language, directory) < 0)
        return -1;
    JsonWriter json = {0};
    put_context(&json, id, language->name, directory);
    return reply_json(call, 200, &json);
}

static int list(Call *call)
{
    AUTO_VISIT Visit visit = {0};
    if (call_enter(call, &visit) < 0)
        return -1;
    SandboxError error;
    AUTO_JSON cJSON *contexts = contexts_read(call->box, &error);
    if (!contexts)
        return refuse_error(call, &error);
    JsonWriter json = {0};
    json_begin(&json, NULL, '[');
    for (size_t i = 0; i < ALWAYS_THERE; i++)
        put_context(&json, languages[i].context, languages[i].name, call->box->directory);
    const cJSON *each;
    cJSON_ArrayForEach(each, json_member(contexts, "contexts"))
        if (!always_there(json_text(each, "name")))
            put_context(&json, json_text(each, "name"), json_text(each, "language"), json_text(each, "directory"));
    json_end(&json, ']');
    return reply_json(call, 200, &json);
}

static int end_context(Call *call, int (*end)(Sandbox *sandbox, const char *name, SandboxError *error))
{
    AUTO_VISIT Visit visit = {0};
    if (call_enter(call, &visit) < 0)
        return -1;
    SandboxError error;
    if (end(call->box->sandbox, call->item, &error) == 0)
        return reply_text(call, 200, "{}");
    if (error.code != CORDON_E_NOT_FOUND)
        return refuse_error(call, &error);
    return always_there(call->item) ? reply_text(call, 200, "{}") : refuse_missing(call, call->item);
}

static int restart(Call *call)
{
    return end_context(call, cordon_context_restart);
}

static int destroy(Call *call)
{
    return end_context(call, cordon_context_remove);
}

const Route interpreter_routes[] = {
    {"POST", "/execute", execute, DIALECT_TEXT, BODY_LARGE_JSON, .tool = "execute_code"},
    {"POST", "/contexts", create, DIALECT_TEXT, .tool = "execute_code"},
    {"GET", "/contexts", list, DIALECT_TEXT},
    {"POST", "/contexts/*/restart", restart, DIALECT_TEXT, .tool = "execute_code"},
    {"DELETE", "/contexts/*", destroy, DIALECT_TEXT},
    {0},
};
