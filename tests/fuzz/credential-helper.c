/* What a Docker credential helper prints. If it fails, none of that is shown, for it may be a password. */
#include "fuzz.h"
#include "util/path.h"

#include <cordon/plugin.h>

static Input *printed;

static int run_helper(const SandboxRequest *request, SandboxResult *result)
{
    *result = (SandboxResult){.outcome = CORDON_EXITED, .exit_code = printed->size % 4 == 3};
    for (Seed piece; (piece = fuzz_piece(printed)).size;)
        cordon_sink_write(&request->out, piece.data, piece.size);
    return 0;
}

#define path_find_program(...) "/helper"
#define cordon_spawn(prefix, request, result, error) run_helper(request, result)
#include "common/docker-config.c"
#include "common/image-reference.c"

SEEDS(SEED("{\"ServerURL\": \"a.test\", \"Username\": \"me\", \"Secret\": \"word\"}\n"),
      SEED("{\"Username\":\"<token>\",\"Secret\":\"a\"}\r\n"), SEED("credentials not found in native keychain\n"));

void fuzz(Input *input)
{
    RegistryCredentials given = {0};
    printed = input;
    if (ask_helper(input->arena, "a", "a.test", &given, &input->error) < 0)
        assert(text_equal(input->error.message, "'docker-credential-a get' failed for a.test; run it to see why"));
    assert(!given.user == !given.password && !(given.user && given.identity_token));
}
