/* A request to create that repeats an Idempotency-Key gets the sandbox that the first one made, for as long as that
 * exists. The key is kept in the sandbox's request, and so outlasts a restart. */
#include "base/text.h"
#include "serve/http.h"

#define KEY "cordonIdempotencyKey"
#define DIGEST "cordonIdempotencyDigest"

enum { LONGEST_KEY = 255 };

/* A key whose sandbox is being made. */
typedef struct Creation {
    const Tenant *tenant;
    const char *key;
    struct Creation *next;
} Creation;

/* The digest is of the request as it came, since a sandbox's network may change later. */
int idempotency_mark(Call *call)
{
    char digest[KEY_HASH_SIZE];
    const char *key = call_header(call, "Idempotency-Key");
    if (!key)
        return 0;
    if (!*key || strlen(key) > LONGEST_KEY)
        return refuse(call, 400, "an Idempotency-Key has 1 to %d characters", LONGEST_KEY);
    AUTO_FREE char *text = cJSON_PrintUnformatted(call->json);
    if (!text || key_hash(text, digest) < 0)
        return -1;
    if (!json_set_text(call->json, KEY, key) || !json_set_text(call->json, DIGEST, digest))
        return -1;
    return 0;
}

const char *idempotency_key(const cJSON *request)
{
    return json_text(request, KEY);
}

void idempotency_forget(cJSON *request)
{
    json_set_copy(request, KEY, NULL);
}

/* Under the server's lock. */
static bool is_under_way(const Server *server, const Creation *creation)
{
    for (const Creation *other = server->creations; other; other = other->next)
        if (other->tenant == creation->tenant && text_equal(other->key, creation->key))
            return true;
    return false;
}

static void take_turn(Server *server, Creation *creation)
{
    HOLD(&server->lock);
    while (is_under_way(server, creation))
        wait_a_tick(&server->changed, &server->lock);
    creation->next = server->creations;
    server->creations = creation;
}

static void end_turn(Server *server, const Creation *creation)
{
    HOLD(&server->lock);
    Creation **link = &server->creations;
    while (*link != creation)
        link = &(*link)->next;
    *link = creation->next;
    pthread_cond_broadcast(&server->changed);
}

static bool has_same(Box *box, const cJSON *request, const char *name)
{
    HOLD(&box->lock);
    return text_equal(json_text(box->request, name), json_text(request, name));
}

static int create_or_repeat(Call *call, int (*create)(Call *call))
{
    AUTO(boxes_release) Boxes boxes = {0};
    if (!boxes_gather(call->server, call->tenant, &boxes))
        return -1;
    for (size_t i = 0; i < boxes.count; i++) {
        if (!has_same(boxes.items[i], call->json, KEY))
            continue;
        if (!has_same(boxes.items[i], call->json, DIGEST))
            return refuse(call, 409, "this Idempotency-Key was used for a different request");
        JsonWriter json = {0};
        put_box(&json, NULL, boxes.items[i]);
        return reply_json(call, 201, &json);
    }
    return create(call);
}

int idempotency_create(Call *call, int (*create)(Call *call))
{
    Creation creation = {call->tenant, idempotency_key(call->json)};
    if (!creation.key)
        return create(call);
    take_turn(call->server, &creation);
    int status = create_or_repeat(call, create);
    end_turn(call->server, &creation);
    return status;
}
