/* The records of the audit log that only the server can write: who got a sandbox, and the cells that they ran. */
#include "serve/box.h"
#include "serve/http.h"

#include <netdb.h>

static bool is_logged(const Box *box)
{
    return cordon_config_text(cordon_sandbox_config(box->sandbox), "audit");
}

static void find_client(const Call *call, char client[static NI_MAXHOST])
{
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(call->connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS);
    const struct sockaddr *address = info->client_addr;
    socklen_t size = address->sa_family == AF_INET6 ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in);
    getnameinfo(address, size, client, NI_MAXHOST, NULL, 0, NI_NUMERICHOST);
}

static JsonWriter begin_record(const Call *call, const char *event)
{
    char client[NI_MAXHOST] = "";
    if (call)
        find_client(call, client);
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_text(&json, "event", event);
    json_put_text(&json, "client", client);
    return json;
}

static int write_record(const Box *box, JsonWriter *json, SandboxError *error)
{
    AUTO_FREE char *text = NULL;
    json_end(json, '}');
    if (json_deliver(json, &text, error) < 0)
        return -1;
    return cordon_control(box->sandbox, "audit", text, NULL, error);
}

int audit_claim(const Box *box, const Call *call, SandboxError *error)
{
    if (!is_logged(box))
        return 0;
    JsonWriter json = begin_record(call, "claim");
    json_put_text(&json, "served_as", box->id);
    return write_record(box, &json, error);
}

int audit_cell(const Call *call, const char *context, const char *language, const char *code, SandboxError *error)
{
    if (!is_logged(call->box))
        return 0;
    JsonWriter json = begin_record(call, "cell");
    json_put_text(&json, "context", context);
    json_put_text(&json, "source_language", language);
    json_put_text(&json, "source", code);
    return write_record(call->box, &json, error);
}
