/* The TLS server name and the Host of HTTP. What is refused in pieces must be refused as a whole. */
#include "egress/inspect.c"
#include "egress/inspect-http.c"
#include "fuzz.h"

SEEDS(SEED("\26\3\1\0\x3E\1\0\0\x3A\3\3"
           "0123456789abcdef0123456789abcdef\0\0\2\x13\1\1\0\0\x0F\0\0\0\x0B\0\x09\0\0\6a.test"),
      SEED("POST /a HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n2;a=b\r\nab\r\n0\r\nA: b\r\n\r\n"
           "PUT http://a.test/ HTTP/1.1\r\nContent-Length: 1\r\n\r\naGET / HTTP/1.1\r\nHost: b.test\r\n\r\n"),
      SEED("GET / HTTP/1.1\r\nHost: A.test:80\r\nUpgrade: websocket\r\n\r\n\x81\x81"), SEED("PRI * HTTP/2.0\r\n\r\n"));

static bool refuses(Input input, bool whole)
{
    Inspection inspection = {"a.test", 80};
    for (const char *checked = input.data, *end = checked + input.size, *arrived = checked; arrived < end;) {
        arrived = whole ? end : arrived + fuzz_piece(&input).size;
        for (ssize_t passed = 1; passed && checked < arrived; checked += passed) {
            size_t size = (size_t)(arrived - checked);
            AUTO_FREE char *copy = memcpy(malloc(size), checked, size);
            if ((passed = inspect(&inspection, copy, size)) < 0)
                return true;
            assert((size_t)passed <= size);
        }
    }
    return false;
}

void fuzz(Input *input)
{
    assert(refuses(*input, true) == refuses(*input, false));
}
