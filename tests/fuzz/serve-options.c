/* What a key's file holds, and then the arguments of `cordon serve`, a line each. It listens only where it was told. */
#include "fuzz.h"

#include <netdb.h>

static const char *key_file, *address;

static int check_address(const char *host, const char *port)
{
    AUTO_ARENA Arena arena = {0};
    assert(*port && !port[strspn(port, "0123456789")] && strtoul(port, NULL, 10) <= UINT16_MAX);
    bool as_given = text_equal(address, arena_format(&arena, "%s:%s", host, port)) ||
                    text_equal(address, arena_format(&arena, "[%s]:%s", host, port));
    assert(as_given || (text_equal(host, "127.0.0.1") && text_equal(address + strspn(address, "[]:"), port)));
    return EAI_FAIL;
}

#define getaddrinfo(host, port, ...) check_address(host, port)
#define io_read_file(directory, path, text, limit) (buffer_add_text(text, key_file), 0)
#include "serve/serve.c"
#include "serve/settings.c"
#include "serve/support.c"

SEEDS(SEED("\xEF\xBB\xBFkey\r\n--listen\n[::1]:80\n--key-file=/a\n--json\n--max-upload\n1.5G\n--ready=0"),
      SEED("a b\n--listen=:0\n--tls-cert=/a\n--tls-key=/b\n--public-ports=false\n--client-timeout\n5s"));

void fuzz(Input *input)
{
    AUTO(config_scope) SandboxConfig *config = cordon_config_new();
    Server server = {0};
    key_file = fuzz_line(input);
    if (settings_read(&server, config, (char **)fuzz_lines(input).items, &input->error) == 0) {
        assert(*server.key && !strpbrk(server.key, " \t\r\n") && server.max_upload > 0 && server.patience_ms > 0);
        address = server.listen;
        assert(open_listener(&server, &input->error) < 0);
    }
    settings_free(&server);
}
