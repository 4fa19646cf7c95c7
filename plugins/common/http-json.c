/* The parts of the HTTP client that need no libcurl: a reply's headers, its JSON, and errors that quote it. */
#include "base/ascii.h"
#include "base/error.h"
#include "base/json-message.h"
#include "base/percent.h"
#include "common/http-client.h"

#include <ctype.h>
#include <string.h>

enum { QUOTED_MOST = 600 };

/* An engine's list of containers has some hundred values for each, and more for each mount. */
enum { MOST_REPLY_VALUES = 1000000 };

void http_reply_free(HttpReply *reply)
{
    buffer_free(&reply->headers);
    buffer_free(&reply->body);
}

const char *http_header(Arena *arena, const HttpReply *reply, const char *name)
{
    size_t size = strlen(name);
    for (const char *line = buffer_text(&reply->headers); (line = strchr(line, '\n'));) {
        line++;
        if (ascii_compare_n(line, name, size) != 0 || line[size] != ':')
            continue;
        const char *value = line + size + 1 + strspn(line + size + 1, " \t");
        return arena_bytes(arena, value, strcspn(value, "\r\n"));
    }
    return NULL;
}

const char *http_escape(Arena *arena, const char *text)
{
    AUTO_BUFFER Buffer escaped = {0};
    percent_add(&escaped, text);
    if (escaped.failed)
        arena->failed = true;
    return arena_text(arena, buffer_text(&escaped));
}

cJSON *http_reply_json(const HttpReply *reply, SandboxError *error)
{
    return message_parse_up_to(buffer_text(&reply->body), reply->body.size, MOST_REPLY_VALUES, error);
}

int http_fail(const HttpClient *client, const HttpReply *reply, int code, SandboxError *error)
{
    AUTO_JSON cJSON *body = http_reply_json(reply, NULL);
    const char *said = json_text(body, "message");
    if (!said)
        said = buffer_text(&reply->body);
    /* It may end up on a terminal. */
    char text[QUOTED_MOST];
    size_t size = strnlen(said, sizeof text);
    for (size_t i = 0; i < size; i++)
        text[i] = iscntrl((unsigned char)said[i]) ? ' ' : said[i];
    while (size && text[size - 1] == ' ')
        size--;
    return cordon_fail(error, code, 0, "%s answered %ld%s%.*s", client->name, reply->status, size ? ": " : "",
                       (int)size, text);
}

cJSON *http_json(HttpClient *client, const HttpRequest *request, SandboxError *error)
{
    AUTO_REPLY HttpReply reply = {0};
    if (http_call(client, request, &reply, error) < 0)
        return NULL;
    if (reply.status / 100 != 2) {
        int code = CORDON_E_SETUP;
        if (reply.status == 401 || reply.status == 403)
            code = CORDON_E_DENIED;
        else if (reply.status == 404)
            code = CORDON_E_NOT_FOUND;
        http_fail(client, &reply, code, error);
        return NULL;
    }
    if (!reply.body.size)
        buffer_add_text(&reply.body, "{}");
    SandboxError cause;
    cJSON *json = http_reply_json(&reply, &cause);
    if (json)
        return json;
    if (reply.body.failed || cause.code == CORDON_E_MEMORY)
        fail_memory(error);
    else if (cause.code == CORDON_E_LIMIT)
        cordon_fail(error, CORDON_E_LIMIT, 0, "%s sent too large a reply", client->name);
    else
        cordon_fail(error, CORDON_E_SETUP, 0, "%s answered with something other than JSON", client->name);
    return NULL;
}
