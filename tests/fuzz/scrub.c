/* Scrubbing a body and a WebSocket's frames: a secret, and then the stream. */
#include "fuzz.h"

#include <cordon/intercept.h>

#define cordon_spec_set_variable(...) 0
#include "intercept/frames.c"
#include "intercept/scrub.c"
#include "intercept/secrets.c"

SEEDS(SEED("sk-a/b\"0123456789\nsk-a%2Fb%220123456789 sk-a/b\"0123456789"),
      SEED("password\n\x01\4pass\x89\1a\x80\x7E\0\4word\x82\x7F\0\0\0\0\0\0\0\1a"));

void fuzz(Input *input)
{
    Secrets secrets = {0};
    if (secrets_add(input->arena, &secrets, &(SandboxInterceptSecret){"KEY", fuzz_line(input)}, NULL, &input->error) <
        0)
        return;
    AUTO_BUFFER Buffer whole = {0}, cut = {0}, framed = {0};
    AUTO(frames_free) Frames frames = {{&secrets.conceal}};
    Scrubber scrubber = {&secrets.conceal};
    scrub_all(&secrets.conceal, input->data, input->size, &whole);
    assert(secrets.resizes || whole.size == input->size);
    int status = 0;
    for (Seed piece; (piece = fuzz_piece(input)).size;) {
        scrub_add(&scrubber, piece.data, piece.size, false, &cut);
        status = status < 0 ? status : frames_add(&frames, piece.data, piece.size, &framed);
    }
    scrub_add(&scrubber, "", 0, true, &cut);
    assert(fuzz_same(&whole, &cut));
}
