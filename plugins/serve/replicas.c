/* Which replica this server is, and which sandboxes are its own. See replicas.h. */
#include "serve/replicas.h"
#include "base/error.h"
#include "base/text.h"

#include <sys/param.h>

static bool is_listed(const Server *server, const SandboxHost *host)
{
    for (size_t i = 0; i < server->replicas.count; i++)
        if (text_equal(server->replicas.items[i].name, host->name) && server->replicas.items[i].port == host->port)
            return true;
    return false;
}

static int add_replica(Server *server, const char *text, SandboxError *error)
{
    SandboxHost host;
    if (cordon_host_parse(text, strlen(text), &host, NULL) < 0 || !host.port)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "--replicas: expected HOST:PORT, as in 10.0.0.1:8790, not '%s'",
                           text);
    if (is_listed(server, &host))
        return cordon_fail(error, CORDON_E_CONFIG, 0, "--replicas: '%s' is given twice", text);
    if (server->replicas.count == MOST_REPLICAS)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "--replicas: there can be at most %d", MOST_REPLICAS);
    LIST_ADD(&server->arena, &server->replicas, host);
    return arena_check(&server->arena, error);
}

int replicas_read(Server *server, const cJSON *settings, SandboxError *error)
{
    const cJSON *address;
    cJSON_ArrayForEach(address, json_member(settings, "replicas"))
        if (add_replica(server, address->valuestring, error) < 0)
            return -1;
    int64_t index = schema_amount(KEY_COUNT, json_member(settings, "replica_index"));
    if (!has_replicas(server) && index < 0)
        return 0;
    if (index < 0 || (size_t)index >= server->replicas.count)
        return cordon_fail(error, CORDON_E_CONFIG, 0,
                           "--replica-index must give this server's place among the %zu --replicas, counted from 0",
                           server->replicas.count);
    if (server->key_generated)
        return cordon_fail(error, CORDON_E_CONFIG, 0,
                           "all replicas need the same key; set CORDON_API_KEY, or pass --key-file");
    if (server->certificate)
        return cordon_fail(error, CORDON_E_CONFIG, 0,
                           "replicas speak plain HTTP to each other; pass --plain-http, and have their load balancer "
                           "add TLS");
    server->replica_index = (size_t)index;
    return 0;
}

static int check_sandboxes(Server *server, SandboxError *error)
{
    HOLD(&server->lock);
    for (const Box *box = server->boxes; box; box = box->next) {
        size_t index = server->replica_index;
        if (box->id[0] != BOX_ID_ALPHABET[index] || box->serial != replicas_serial(box->started_ms, index))
            return cordon_fail(error, CORDON_E_CONFIG, 0,
                               "'%s' holds sandboxes that replica %zu did not make, so no other would find them; start "
                               "it as before and kill them, or give it another --state",
                               server->state_path, index);
    }
    return 0;
}

static int check_catalog(const Server *server, SandboxError *error)
{
    for (size_t i = 0; i < server->tenants.count; i++)
        for (size_t kind = 0; kind < KINDS; kind++)
            if (cJSON_GetArraySize(server->tenants.items[i].catalog[kind]))
                return cordon_fail(error, CORDON_E_CONFIG, 0,
                                   "'%s' holds templates, volumes or secrets, which only replica 0 can serve",
                                   server->state_path);
    return 0;
}

/* One whose list is too short would tell clients that this replica's sandboxes do not exist. */
static int check_others(const Server *server, SandboxError *error)
{
    for (size_t other = 0; other < server->replica_index; other++) {
        size_t count;
        AUTO_FD int fd = replica_connect(server, other, &count, &(SandboxError){0});
        if (fd >= 0 && count <= server->replica_index)
            return cordon_fail(error, CORDON_E_CONFIG, 0,
                               "replica %zu does not know of replica %zu; restart the others with the longer list of "
                               "--replicas first",
                               other, server->replica_index);
    }
    return 0;
}

int replicas_check(Server *server, SandboxError *error)
{
    if (!has_replicas(server))
        return 0;
    if (check_sandboxes(server, error) < 0)
        return -1;
    if (!is_first_replica(server) && check_catalog(server, error) < 0)
        return -1;
    return check_others(server, error);
}

int64_t replicas_part(const Server *server, int64_t amount)
{
    if (!has_replicas(server) || amount < 0)
        return amount;
    int64_t count = (int64_t)server->replicas.count;
    int64_t part = amount / count;
    if ((int64_t)server->replica_index < amount % count)
        part++;
    return part;
}

void replicas_sign_id(const Server *server, char *id)
{
    if (has_replicas(server))
        id[0] = BOX_ID_ALPHABET[server->replica_index];
}

size_t replicas_owner(const Server *server, const char *id)
{
    static const char alphabet[] = BOX_ID_ALPHABET;
    if (!looks_like_id(id))
        return server->replica_index;
    size_t index = (size_t)(strchr(alphabet, id[0]) - alphabet);
    if (index >= server->replicas.count)
        return server->replica_index;
    return index;
}

uint64_t replicas_serial(int64_t started_ms, size_t replica)
{
    return (uint64_t)started_ms * MOST_REPLICAS + replica;
}

uint64_t replicas_next_serial(Box *box)
{
    const Server *server = box->server;
    if (!has_replicas(server))
        return server->serial + 1;
    /* Serials number the pages of a list, so no two of a replica's boxes may start in the same millisecond. */
    int64_t latest_ms = (int64_t)(server->serial / MOST_REPLICAS);
    box->started_ms = MAX(box->started_ms, latest_ms + 1);
    return replicas_serial(box->started_ms, server->replica_index);
}
