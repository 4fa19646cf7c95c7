/* A file of certificates, which may hold a private key too. Only certificates go on, and Java's store has them all. */
#include "fuzz.h"

static const Input *given;
#define io_read_file(directory, path, text, limit) (buffer_add(text, given->data, given->size), 0)
#include "intercept/trust.c"

#define KEY "-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n-----END PRIVATE KEY-----\n"
SEEDS(SEED("a\r\n" BEGIN "\r\nYWJj\r\n" END "\r\n" KEY BEGIN "\nZA==\n" END), SEED(BEGIN "\nYWJj\n" KEY END));

void fuzz(Input *input)
{
    AUTO_BUFFER Buffer first = {0}, second = {0}, store = {0};
    given = input;
    read_certificates("", &first);
    size_t count = 0;
    for (const char *at = buffer_text(&first); *at; count++) {
        assert((at = text_after(at, BEGIN)));
        assert((at = text_after(at + strcspn(at, "-"), END "\n")));
    }
    given = &(Input){buffer_text(&first), .size = first.size};
    read_certificates("", &second);
    assert(fuzz_same(&first, &second));
    make_java_store(buffer_text(&first), &store);
    assert(store.size > 12 && memcmp(store.data + 8, &(uint32_t){htonl((uint32_t)count)}, 4) == 0);
}
