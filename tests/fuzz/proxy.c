/* A head that is sent to the explicit proxy, and the variables that name an upstream one. */
#include "fuzz.h"

#define PATIENCE_MS UPSTREAM_PATIENCE_MS
#include "egress/upstream.c"
#undef PATIENCE_MS
#include "egress/inspect-http.c"
#include "egress/proxy.c"

SEEDS(SEED("http://me:p%40ss@proxy.test:3128/\n.a.test, 10.0.0.0/8,*\nGET http://a.test?b HTTP/1.1\r\nUpgrade: a\r\n"
           "Proxy-Authorization: Basic dG9rZW4=\r\n\r\n"));

void fuzz(Input *input)
{
    Egress egress = {.authorization = "dG9rZW4="};
    setenv("https_proxy", fuzz_line(input), 1);
    setenv("no_proxy", fuzz_line(input), 1);
    upstream_read(&egress, &input->error);
    cordon_policy_free(egress.no_proxy);
    arena_free(&egress.arena);
    clearenv();

    size_t size = head_size(input->data, input->size);
    if (!size)
        return;
    Head head = head_read(input->data, size);
    for (Span name, value; head_next(&head, &name, &value) > 0;)
        shows_token(&egress, value);
    AUTO_BUFFER Buffer rewritten = proxy_rewrite(&(Buffer){(char *)input->data, size});
    assert(head_size(rewritten.data, rewritten.size) == rewritten.size);
}
