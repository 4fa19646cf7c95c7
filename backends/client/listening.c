/* Finds the ports on which a sandbox's servers listen, in the kernel's tables of its network. */
#include "base/json.h"
#include "base/text.h"
#include "client/client.h"

enum { TCP_LISTEN_STATE = 0x0A };

/* Publishing reaches 127.0.0.1 and ::1. The table gives each 32 bits of an address as a little-endian number. */
static bool is_reached(const char *address)
{
    static const char *const reached[] = {"00000000",
                                          "0100007F",
                                          "00000000000000000000000000000000",
                                          "00000000000000000000000001000000",
                                          "0000000000000000FFFF00000100007F",
                                          NULL};
    return strings_contain(reached, address);
}

/* A line starts with its number, the local ADDRESS:PORT, the remote one, and the state. */
static void put_ports(JsonWriter *json, const char *table)
{
    enum { ADDRESS = 1, PORT, STATE = 5 };
    AUTO_ARENA Arena arena = {0};
    Strings lines = strings_split(&arena, table, "\n");
    for (size_t i = 1; i < lines.count; i++) {
        Strings fields = strings_split(&arena, lines.items[i], " :");
        if (fields.count <= STATE || strtol(fields.items[STATE], NULL, 16) != TCP_LISTEN_STATE)
            break;
        if (is_reached(fields.items[ADDRESS]))
            json_put_integer(json, NULL, strtol(fields.items[PORT], NULL, 16));
    }
}

int client_report_listening(const char *ipv4, const char *ipv6, char **reply, SandboxError *error)
{
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_begin(&json, "ports", '[');
    put_ports(&json, ipv4);
    put_ports(&json, ipv6);
    json_end(&json, ']');
    json_end(&json, '}');
    return json_deliver(&json, reply, error);
}
