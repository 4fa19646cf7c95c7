/* `cordon conform BACKEND` */
#include "conform/conform.h"
#include "base/ascii.h"
#include "base/error.h"
#include "base/json.h"
#include "base/path.h"
#include "base/quantity.h"
#include "base/text.h"

#include <stdio.h>

enum { TIMEOUT_MS = 120000 /* of each check, unless --patience gives another */ };

static const Check *const tables[] = {contract_checks, hygiene_checks, file_checks,  image_checks,
                                      network_checks,  limit_checks,   kernel_checks};

typedef struct Run {
    Subject subject;
    Strings words;    /* if any, a check runs only where its title holds one */
    JsonWriter *json; /* NULL for TAP */
    size_t counts[SKIPPED + 1];
    uint64_t unproved; /* guarantees that are claimed, and that no check has passed or failed */
} Run;

static size_t total(const Run *run)
{
    return run->counts[PASSED] + run->counts[FAILED] + run->counts[SKIPPED];
}

static const char *title_of(Arena *arena, const Check *check)
{
    const char *topic = "contract";
    if (check->guarantee)
        topic = cordon_guarantee_name(check->guarantee);
    return arena_format(arena, "%s: %s", topic, check->claim);
}

static const char *fix_for(Arena *arena, const Check *check, const Finding *finding)
{
    if (finding->verdict != FAILED || finding->broke)
        return NULL;
    char *macro;
    if (check->guarantee)
        macro = (char *)arena_format(arena, "CORDON_ENFORCES_%s", cordon_guarantee_name(check->guarantee));
    else if (check->optional)
        macro = (char *)arena_format(arena, "CORDON_CAN_%s", cordon_ability_name(check->optional));
    else
        return check->fix;
    for (char *c = macro; *c; c++)
        *c = ascii_upper(*c);
    return arena_format(arena, "%s, or stop claiming %s", check->fix ? check->fix : "enforce it", macro);
}

static void report(Run *run, const Check *check, const Finding *finding)
{
    static const char *const verdicts[] = {[PASSED] = "passed", [FAILED] = "failed", [SKIPPED] = "skipped"};
    AUTO_ARENA Arena arena = {0};
    const char *fix = fix_for(&arena, check, finding);
    run->counts[finding->verdict]++;
    if (finding->verdict != SKIPPED)
        run->unproved &= ~check->guarantee;
    if (run->json) {
        json_begin(run->json, NULL, '{');
        json_put_text(run->json, "guarantee", cordon_guarantee_name(check->guarantee));
        json_put_text(run->json, "claim", check->claim);
        json_put_text(run->json, "verdict", verdicts[finding->verdict]);
        json_put_text(run->json, "reason", *finding->why ? finding->why : NULL);
        json_put_text(run->json, "mend", fix); /* the released name of the field */
        json_end(run->json, '}');
        return;
    }
    printf("%s %zu - %s", finding->verdict == FAILED ? "not ok" : "ok", total(run), title_of(&arena, check));
    Strings lines = strings_split(&arena, finding->why, "\n");
    for (size_t i = 0; i < lines.count; i++) {
        if (i == 0 && finding->verdict == SKIPPED)
            printf(" # SKIP %s", lines.items[i]);
        else
            printf("\n#   %s", lines.items[i]);
    }
    if (fix)
        printf("\n#   to fix: %s", fix);
    putchar('\n');
}

static void summarize(const Run *run)
{
    AUTO_BUFFER Buffer names = {0};
    if (run->json)
        json_begin(run->json, "unproved", '[');
    for (uint64_t bit = 1; cordon_guarantee_name(bit); bit <<= 1) {
        if (!(run->unproved & bit))
            continue;
        buffer_join(&names, ", ", cordon_guarantee_name(bit));
        if (run->json)
            json_put_text(run->json, NULL, cordon_guarantee_name(bit));
    }
    if (run->json) {
        json_end(run->json, ']');
        return;
    }
    printf("1..%zu\n# %zu passed, %zu failed, %zu skipped\n", total(run), run->counts[PASSED], run->counts[FAILED],
           run->counts[SKIPPED]);
    if (names.size)
        printf("# claimed, but not proved by this run: %s\n", names.data);
}

static bool is_wanted(const Run *run, const Check *check)
{
    AUTO_ARENA Arena arena = {0};
    EACH_STRING(word, run->words.items)
        if (strstr(title_of(&arena, check), *word))
            return true;
    return !run->words.count;
}

static int run_checks(Run *run, SandboxError *error)
{
    for (size_t i = 0; i < COUNT(tables); i++) {
        for (const Check *check = tables[i]; check->run; check++) {
            Finding finding;
            if (!is_wanted(run, check))
                continue;
            if (check_apart(&run->subject, check, &finding, error) < 0)
                return -1;
            report(run, check, &finding);
        }
    }
    if (!total(run))
        return cordon_fail(error, CORDON_E_INVALID, 0, "no check has '%s' in its title", run->words.items[0]);
    if (run->json)
        json_end(run->json, ']');
    summarize(run);
    return run->counts[FAILED] ? 1 : 0;
}

static int run_as_json(Run run, SandboxError *error)
{
    JsonWriter json = {0};
    run.json = &json;
    json_begin(&json, NULL, '{');
    json_begin(&json, "checks", '[');
    int status = run_checks(&run, error);
    json_put_bool(&json, "ok", status == 0);
    json_end(&json, '}');
    AUTO_FREE char *text = json_finish(&json);
    if (status < 0)
        return -1;
    if (!text)
        return fail_memory(error);
    puts(text);
    return status;
}

static bool is_option(const char *argument, const char *name)
{
    const char *rest = text_after(argument, name);
    return rest && (!*rest || *rest == '=');
}

/* The value of the option at `*at`, from after its = or from the next argument; "" if there is none. */
static const char *take_value(char **argv, int *at)
{
    const char *equals = strchr(argv[*at], '=');
    if (equals)
        return equals + 1;
    if (!argv[*at + 1])
        return "";
    return argv[++*at];
}

static int read_arguments(Arena *arena, Run *run, char **argv, bool *json, SandboxError *error)
{
    Subject *subject = &run->subject;
    for (int i = 1; argv[i]; i++) {
        if (text_equal(argv[i], "--json"))
            *json = true;
        else if (text_equal(argv[i], "--through-python"))
            subject->warm = true;
        else if (is_option(argv[i], "--patience"))
            subject->timeout_ms = quantity_duration(take_value(argv, &i));
        else if (is_option(argv[i], "--other-image"))
            subject->other_image = take_value(argv, &i);
        else if (*argv[i] == '-')
            return cordon_fail(error, CORDON_E_INVALID, 0, "unknown option '%s'; see `cordon conform --help`", argv[i]);
        else if (subject->plugin)
            strings_add(arena, &run->words, argv[i]);
        else
            subject->plugin = argv[i];
    }
    if (subject->timeout_ms < 0)
        return cordon_fail(error, CORDON_E_INVALID, 0, "--patience takes a duration such as 30s or 5m");
    if (text_equal(subject->other_image, ""))
        return cordon_fail(error, CORDON_E_INVALID, 0, "--other-image takes the name of an image");
    if (!subject->plugin)
        return cordon_fail(error, CORDON_E_INVALID, 0,
                           "name one backend, as in `cordon conform namespace` or `cordon conform ./mine.so`");
    if (strchr(subject->plugin, '/') || strstr(subject->plugin, ".so"))
        subject->plugin = path_absolute(arena, NULL, subject->plugin);
    if (!subject->plugin)
        return cordon_fail(error, CORDON_E_INVALID, errno, "find the working directory");
    return arena_check(arena, error);
}

static void run_free(Run *run)
{
    cordon_config_free(run->subject.config);
}

static int conform(SandboxConfig *config, int argc, char **argv, SandboxError *error)
{
    (void)argc;
    AUTO_ARENA Arena arena = {0};
    AUTO_BUFFER Buffer unused = {0};
    AUTO(run_free) Run run = {.subject.timeout_ms = TIMEOUT_MS};
    bool json = false;
    if (read_arguments(&arena, &run, argv, &json, error) < 0)
        return -1;
    if (subject_configure(&run.subject, config, &unused, error) < 0)
        return -1;
    if (subject_read_claims(&run.subject, &run.unproved, error) < 0)
        return -1;
    if (json)
        return run_as_json(run, error);
    if (unused.size)
        printf("# each check has a policy and files of its own, so these are not used: %s\n", unused.data);
    return run_checks(&run, error);
}

const SandboxPlugin *cordon_plugin_v1(void)
{
    static const SandboxPlugin plugin = {
        .size = sizeof plugin,
        .kind = CORDON_COMMAND,
        .name = "conform",
        .summary = "test that a backend does what it claims",
        .main = conform,
        .help = "Usage: cordon conform [OPTIONS] BACKEND [TEXT...]\n\n"
                "Tests a backend, given by its name or the path of its .so, and prints TAP. What it does not claim is\n"
                "skipped. With TEXT, only the checks with that in their titles run. The status is 0 if no check\n"
                "failed, 1 if one did, and 125 if the backend cannot open a sandbox. A wrapper is tested around the\n"
                "usual backend. Of the settings, only those of plugins and images are used.\n\n"
                "Options:\n"
                "  --patience 2m            the timeout of each check\n"
                "  --through-python         start each check's commands from warm Python, to test the ability `warm`\n"
                "  --other-image REF        a second image, to prove `image` on a backend that fetches its own"};
    return &plugin;
}
