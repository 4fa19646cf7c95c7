/* Headers that the operation "policy" has Cordon set on requests to some hosts: {HOST[:PORT]: {NAME: VALUE}}. A host
 * may start with "*.", and has port 443 unless it names another. */
#include "base/error.h"
#include "egress/egress.h"

enum { HTTPS_PORT = 443, SHORTEST_HIDDEN = 8 };

static int parse_pattern(const char *text, SandboxHost *host, SandboxError *error)
{
    const char *name = text_after(text, "*.");
    if (!name)
        name = text;
    return cordon_host_parse(name, strlen(name), host, error);
}

int headers_check(const cJSON *headers, SandboxError *error)
{
    if (headers && !cJSON_IsObject(headers))
        return cordon_fail(error, CORDON_E_INVALID, 0, "`headers` is an object, with one for each host");
    const cJSON *host;
    cJSON_ArrayForEach(host, headers) {
        if (parse_pattern(host->string, &(SandboxHost){0}, error) < 0)
            return -1;
        const cJSON *header;
        cJSON_ArrayForEach(header, host)
            if (!header->string || !cJSON_IsString(header))
                return cordon_fail(error, CORDON_E_INVALID, 0, "a host's headers are an object of strings");
    }
    return 0;
}

const cJSON *headers_for(const cJSON *changed, const SandboxHost *to)
{
    const cJSON *best = NULL;
    size_t best_size = 0;
    size_t size = strlen(to->name);
    const cJSON *each;
    cJSON_ArrayForEach(each, json_member(changed, "headers")) {
        SandboxHost host;
        if (parse_pattern(each->string, &host, NULL) < 0 || (host.port ? host.port : HTTPS_PORT) != to->port)
            continue;
        size_t own = strlen(host.name);
        bool is_beneath = size > own && to->name[size - own - 1] == '.' && text_equal(to->name + size - own, host.name);
        bool matches = *each->string == '*' ? is_beneath : text_equal(to->name, host.name);
        if (matches && own > best_size) {
            best = each;
            best_size = own;
        }
    }
    return best;
}

bool headers_copy(const Connection *connection, Arena *arena, Strings *headers, Strings *hidden)
{
    HOLD(&connection->egress->lock);
    const cJSON *changed = connection->egress->changed;
    const cJSON *each;
    cJSON_ArrayForEach(each, headers_for(changed, &connection->to)) {
        strings_add(arena, headers, arena_text(arena, each->string));
        strings_add(arena, headers, arena_text(arena, each->valuestring));
    }
    cJSON_ArrayForEach(each, json_member(changed, "hidden"))
        if (headers->count && cJSON_IsString(each) && strlen(each->valuestring) >= SHORTEST_HIDDEN)
            strings_add(arena, hidden, arena_text(arena, each->valuestring));
    return !arena->failed;
}
