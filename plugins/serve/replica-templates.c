/* The first replica keeps every template and snapshot. The others fetch a copy for each new sandbox, so none can be out
 * of date. Both ways, what travels is a recipe on one line, and then its checkpoint. */
#include "base/error.h"
#include "base/io.h"
#include "base/json-message.h"
#include "base/percent.h"
#include "base/text.h"
#include "serve/replicas.h"

#include <cordon/checkpoint.h>
#include <sys/stat.h>

enum { PART_SIZE = 64 << 10 };

static void add_recipe(Buffer *out, const cJSON *recipe)
{
    AUTO_FREE char *text = cJSON_PrintUnformatted(recipe);
    if (text)
        buffer_format(out, "%s\n", text);
    else
        out->failed = true;
}

/* Adds the file's next part. Returns its size, or -1. */
static ssize_t read_part(int fd, Buffer *out)
{
    char *room = buffer_reserve(out, PART_SIZE);
    if (!room)
        return -1;
    ssize_t got = RETRY(read(fd, room, PART_SIZE));
    if (got > 0)
        buffer_commit(out, (size_t)got);
    return got;
}

/* Leaves the spool's offset at the checkpoint. NULL after refusing. */
static cJSON *read_recipe(Call *call)
{
    SandboxError error;
    AUTO_BUFFER Buffer start = {0};
    lseek(call->spool, 0, SEEK_SET);
    while (!strchr(buffer_text(&start), '\n') && start.size < LARGE_BODY)
        if (read_part(call->spool, &start) <= 0)
            break;
    size_t size = strcspn(buffer_text(&start), "\n");
    lseek(call->spool, (off_t)size + 1, SEEK_SET);
    cJSON *recipe = message_parse(buffer_text(&start), size, &error);
    if (!recipe)
        refuse(call, 500, "read another replica's template: %s", error.message);
    return recipe;
}

static const char *escape(Arena *arena, const char *text)
{
    AUTO_BUFFER Buffer escaped = {0};
    percent_add(&escaped, text);
    arena->failed |= escaped.failed;
    return arena_text(arena, buffer_text(&escaped));
}

static Flow produce_checkpoint(Call *call, Buffer *out)
{
    const Start *start = call->state;
    ssize_t got = read_part(start->checkpoint, out);
    if (got < 0)
        return FLOW_DROP;
    return got ? FLOW_MORE : FLOW_END;
}

static void release_start(Call *call)
{
    start_free(call->state);
}

int replicas_give_template(Call *call)
{
    SandboxError error;
    struct stat file;
    Start *start = arena_alloc(&call->arena, sizeof *start);
    if (!start)
        return -1;
    *start = NO_START;
    call->state = start;
    call->release = release_start;
    if (start_find(call->tenant, call_query(call, "name"), start, &error) < 0)
        return refuse_error(call, &error);
    if (fstat(start->checkpoint, &file) < 0)
        return refuse(call, 503, "this template is not in every replica's config");
    add_recipe(&call->out, start->recipe);
    uint64_t size = call->out.size + (uint64_t)file.st_size;
    return reply_stream(call, 200, "application/octet-stream", size, produce_checkpoint);
}

static int fetch_start(Call *call, const char *reference, Start *start)
{
    enum { LONGEST_REFERENCE = 300 };
    Arena *arena = &call->arena;
    const char *name = escape(arena, arena_format(arena, "%.*s", LONGEST_REFERENCE, reference));
    Question question = {"GET", arena_format(arena, REPLICA_PATHS "template?name=%s", name), .spools_answer = true};
    AUTO(answer_free) Answer answer = {0};
    if (replica_ask_or_refuse(call, FIRST_REPLICA, question, &answer) < 0)
        return -1;
    start->recipe = read_recipe(call);
    if (!start->recipe)
        return -1;
    start->origin = template_named(call->tenant, json_text(start->recipe, "base"));
    if (!start->origin)
        return refuse(call, 503, "'%s' was made from a template that is not in every replica's config", reference);
    start->checkpoint = call->spool;
    call->spool = -1;
    return 0;
}

int replicas_find_start(Call *call, const char *reference, Start *start)
{
    SandboxError error;
    if (!is_first_replica(call->server) && reference && !template_named(call->tenant, reference))
        return fetch_start(call, reference, start);
    if (start_find(call->tenant, reference, start, &error) < 0)
        return refuse_error(call, &error);
    return 0;
}

static int save_to_spool(Box *box, void *call, SandboxError *error)
{
    return cordon_checkpoint_save(box->sandbox, ((Call *)call)->spool, error);
}

/* Under a claim. */
static int spool_snapshot(Call *call)
{
    SandboxError error;
    struct stat file;
    AUTO_JSON cJSON *recipe = recipe_of_box(call->box);
    AUTO_BUFFER Buffer line = {0};
    add_recipe(&line, recipe);
    if (line.failed || call_spool(call, line.data, line.size) < 0)
        return -1;
    if (box_hold_still(call->box, save_to_spool, call, &error) < 0)
        return refuse_error(call, &error);
    if (fstat(call->spool, &file) < 0)
        return refuse(call, 500, "measure the snapshot: %s", strerror(errno));
    if (file.st_size > call->server->max_upload)
        return refuse(call, 413, "this snapshot must go to replica 0, and is larger than the server's --max-upload");
    /* It counts as an upload. */
    call->spooled = (uint64_t)file.st_size;
    return call_spool(call, "", 0);
}

int replicas_send_snapshot(Call *call, Reference reference, char id[static BOX_ID_SIZE])
{
    int status = spool_snapshot(call);
    box_unclaim(call->box);
    if (status < 0)
        return -1;
    /* Both are plain names. */
    const char *target = arena_format(&call->arena, REPLICA_PATHS "snapshot?tag=%s", reference.tag);
    if (reference.name)
        target = arena_format(&call->arena, "%s&name=%s", target, reference.name);
    Question question = {"POST", target, .sends_spool = true, .tenant = call->box->tenant};
    AUTO(answer_free) Answer answer = {0};
    if (replica_ask_or_refuse(call, FIRST_REPLICA, question, &answer) < 0)
        return -1;
    snprintf(id, BOX_ID_SIZE, "%s", buffer_text(&answer.body));
    return 0;
}

/* Answers with the template's id. */
int replicas_take_snapshot(Call *call)
{
    SandboxError error;
    char id[BOX_ID_SIZE];
    char build_id[BOX_ID_SIZE];
    AUTO_JSON cJSON *recipe = read_recipe(call);
    if (!recipe)
        return -1;
    if (random_text(build_id, sizeof build_id, BOX_ID_ALPHABET, &error) < 0 ||
        recipe_reserve(call->tenant, call_query(call, "name"), id, &error) < 0)
        return refuse_error(call, &error);
    NewBuild build = {id, build_id, (const char *const[]){call_query(call, "tag"), NULL}, recipe};
    if (recipe_add(call->tenant, &build, (Source){.checkpoint = call->spool}, &error) == 0)
        return reply_bytes(call, 201, "text/plain", id, strlen(id));
    recipe_abandon(call->tenant, id);
    return refuse_error(call, &error);
}
