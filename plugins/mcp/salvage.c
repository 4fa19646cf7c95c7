#include "mcp/server.h"

#include <string.h>
#include <sys/param.h>

enum { REACH = 1024 };

static const char key[] = "\"id\"";

static cJSON *value_after_key(const char *at, const char *end)
{
    char text[REACH + 1] = "";
    memcpy(text, at, MIN((size_t)(end - at), REACH));
    const char *colon = text + strspn(text, " \t"), *stop = "";
    AUTO_JSON cJSON *value = *colon == ':' ? cJSON_ParseWithOpts(colon + 1, &stop, false) : NULL;
    /* A number at the very end may have lost digits. */
    return rpc_is_token(value) && *stop ? message_parse(colon + 1, (size_t)(stop - colon - 1), NULL) : NULL;
}

static bool is_escaped(const char *start, const char *at)
{
    bool escaped = false;
    while (at > start && *--at == '\\')
        escaped = !escaped;
    return escaped;
}

/* Looks for the key among the outermost members, from one end. */
static cJSON *scan(const char *message, size_t size, bool forward)
{
    const char *end = message + size;
    bool quoted = false;
    int depth = 0;
    for (size_t n = 0; n < MIN(size, REACH); n++) {
        const char *at = forward ? message + n : end - 1 - n;
        if (!quoted && *at && strchr("{}[]", *at))
            depth += (*at == '{' || *at == '[') == forward ? 1 : -1;
        if (*at != '"' || is_escaped(message, at))
            continue;
        quoted = !quoted;
        bool named =
            quoted == forward && depth == 1 && (size_t)(end - at) > strlen(key) && !memcmp(at, key, strlen(key));
        cJSON *id = named ? value_after_key(at + strlen(key), end) : NULL;
        if (id)
            return id;
    }
    return NULL;
}

cJSON *salvage_id(const char *message, size_t size)
{
    cJSON *id = scan(message, size, true);
    return id ? id : scan(message, size, false);
}
