/* Where a new sandbox goes: to the replica that got the call, unless that one lacks what it needs. */
#include "serve/replicas.h"

/* A volume is a directory of the first replica's, and header rules follow its secrets. */
static bool needs_the_first(const cJSON *request)
{
    return cJSON_GetArraySize(json_member(request, "volumeMounts")) || network_rules_of(request);
}

/* Returns whether only one replica will do. A repeated Idempotency-Key must come to where the first one went. */
static bool find_binding(const Call *call, size_t *replica)
{
    const char *key = idempotency_key(call->json);
    *replica = FIRST_REPLICA;
    if (needs_the_first(call->json))
        return true;
    if (!key)
        return false;
    size_t sum = 0;
    for (; *key; key++)
        sum += (unsigned char)*key;
    *replica = sum % call->server->replicas.count;
    return true;
}

static int reply_created(Call *call, const Answer *answer)
{
    call->refusal = 0;
    return reply_text(call, answer->status, buffer_text(&answer->body));
}

/* Each replica has only its part of a quota. If none has room, this one's refusal stands. */
static int try_others(Call *call, Question question)
{
    const Server *server = call->server;
    for (size_t i = 1; i < server->replicas.count; i++) {
        size_t replica = (server->replica_index + i) % server->replicas.count;
        AUTO(answer_free) Answer answer = {0};
        if (replica_ask(call, replica, question, &answer, &(SandboxError){0}) == 0 && answer.status == 201)
            return reply_created(call, &answer);
    }
    return -1;
}

int replicas_place(Call *call, int (*create)(Call *call))
{
    if (!has_replicas(call->server) || call->is_from_replica)
        return create(call);
    size_t replica;
    bool is_bound = find_binding(call, &replica);
    if (is_bound && replica == call->server->replica_index)
        return create(call);
    if (!is_bound && create(call) == 0)
        return 0;
    if (!is_bound && call->refusal != MHD_HTTP_TOO_MANY_REQUESTS)
        return -1;

    AUTO_FREE char *request = cJSON_PrintUnformatted(call->json);
    if (!request)
        return -1;
    Question question = {"POST", call->path, request};
    if (!is_bound)
        return try_others(call, question);
    AUTO(answer_free) Answer answer = {0};
    if (replica_ask_or_refuse(call, replica, question, &answer) < 0)
        return -1;
    return reply_created(call, &answer);
}
