/* `cordon conform BACKEND` */
#include "conform/conform.h"
#include "util/json.h"
#include "util/path.h"
#include "util/scratch.h"
#include "util/text.h"

#include <stdio.h>

static const Check *const tables[] = {contract_checks, file_checks, network_checks, limit_checks};

static void report(JsonWriter *json, const Trial *trial, size_t number)
{
    static const char *const verdicts[] = {[PASSED] = "passed", [FAILED] = "failed", [SKIPPED] = "skipped"};
    const char *guarantee = cordon_guarantee_name(trial->check->guarantee);
    if (json) {
        json_begin(json, NULL, '{');
        json_put_text(json, "guarantee", guarantee);
        json_put_text(json, "claim", trial->check->claim);
        json_put_text(json, "verdict", verdicts[trial->verdict]);
        json_put_text(json, "reason", trial->why);
        json_end(json, '}');
        return;
    }
    printf("%sok %zu - %s: %s", trial->verdict == FAILED ? "not " : "", number, guarantee ? guarantee : "contract",
           trial->check->claim);
    if (trial->why)
        printf(trial->verdict == SKIPPED ? " # SKIP %.*s" : "\n#   %.*s", (int)strcspn(trial->why, "\n"), trial->why);
    putchar('\n');
    fflush(stdout);
}

/* Returns 1 if a check failed. */
static int run_checks(const SandboxConfig *config, JsonWriter *json, SandboxError *error)
{
    size_t number = 0;
    int status = 0;
    for (size_t i = 0; i < COUNT(tables); i++) {
        for (const Check *check = tables[i]; check->run; check++) {
            AUTO(scratch_close) Scratch scratch;
            if (scratch_open(&scratch, error) < 0)
                return -1;
            AUTO(trial_end) Trial trial = {config, check, .directory = scratch.path};
            check->run(&trial);
            report(json, &trial, ++number);
            status |= trial.verdict == FAILED;
        }
    }
    if (!json)
        printf("1..%zu\n", number);
    return status;
}

static int run_as_json(const SandboxConfig *config, SandboxError *error)
{
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_begin(&json, "checks", '[');
    int status = run_checks(config, &json, error);
    json_end(&json, ']');
    json_put_bool(&json, "ok", status == 0);
    json_end(&json, '}');
    AUTO_FREE char *text = json_finish(&json);
    if (status >= 0 && text)
        puts(text);
    return status;
}

static int conform(SandboxConfig *config, int argc, char **argv, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    bool json = text_equal(argv[argc - 1], "--json");
    if (argc - json != 2 || *argv[1] == '-')
        return cordon_fail(error, CORDON_E_INVALID, 0,
                           "name one backend, as in `cordon conform namespace` or `cordon conform ./mine.so`");
    const char *backend =
        strchr(argv[1], '/') || strstr(argv[1], ".so") ? path_absolute(&arena, NULL, argv[1]) : argv[1];
    /* Unconfined, so that a backend is tested for what it claims, however little that is. */
    Sandbox *sandbox;
    if (cordon_config_set(config, "backend", backend ? backend : "", "conform", error) < 0 ||
        cordon_config_set(config, "unconfined", "true", "conform", error) < 0 ||
        cordon_open(config, &sandbox, error) < 0)
        return -1;
    cordon_close(sandbox);
    return json ? run_as_json(config, error) : run_checks(config, NULL, error);
}

const SandboxPlugin *cordon_plugin_v1(void)
{
    static const SandboxPlugin plugin = {
        .size = sizeof plugin,
        .kind = CORDON_COMMAND,
        .name = "conform",
        .summary = "test that a backend does what it claims",
        .main = conform,
        .help = "Usage: cordon conform [OPTIONS] BACKEND\n\n"
                "Tests a backend, given by its name or the path of its .so, and prints TAP. What it does not claim is\n"
                "skipped. The status is 0 if all that it claims is true, and 1 if not."};
    return &plugin;
}
