/* Named sandboxes and snapshots, and the options that fill a workspace. */
#include "base/error.h"
#include "base/io.h"
#include "base/text.h"
#include "cli/cli.h"

#include <cordon/cache.h>
#include <inttypes.h>

enum { QUIET_US = 500000, REDRAW_US = 100000, STATE_COLUMN = 21 };

static int dry_run_by_copy(SandboxConfig *config, const char *value, SandboxError *error)
{
    (void)value;
    return cordon_config_set(config, "dry_run", "copy", "--dry-run-copy", error);
}

static int dry_run_by_overlay(SandboxConfig *config, const char *value, SandboxError *error)
{
    (void)value;
    return cordon_config_set(config, "dry_run", "overlay", "--dry-run-overlay", error);
}

const Option content_options[] = {
    {"--review", NULL, "work on a copy of --workspace, and hold its changes for `cordon diff`", "review"},
    {"--dry-run", NULL, "list the changes to --workspace and drop them, or copy them to --out", "dry_run"},
    {"--dry-run-copy", NULL, "the same as --dry-run", .apply = dry_run_by_copy},
    {"--dry-run-overlay", NULL, "the same with no copy, so it starts at once; but directories cannot be renamed",
     .apply = dry_run_by_overlay},
    {"--in", "PATH", "copy a file or directory into the workspace, under its own name", "inputs"},
    {"--bucket", "URL=TARGET[:rw]", "show s3://BUCKET/PREFIX at that path; the keys stay outside", "buckets"},
    {"--manifest", "FILE", "fill the workspace from a manifest of the OpenAI Agents SDK", "manifest"},
    {"--snapshot", "FILE", "fill the workspace from a snapshot, or another tar or zip", "snapshot"},
    {"--pip", "PACKAGE", "add a Python package from your index; it is installed once, and cached", "packages.pip"},
    {"--npm", "PACKAGE", "the same for a Node package", "packages.npm"},
    {"--pip-requirements", "FILE", "add the packages of a requirements file", "packages.pip_requirements"},
    {"--npm-package", "FILE", "add those of a package.json, by the lock file beside it", "packages.npm_package"},
    {"--name", "NAME", "keep the workspace and home between runs; they are filled once", "name"},
    {"--home", "NAME", "use a lasting home, which several sandboxes may share; or `none`", "home"},
    {"--cache", "none", "keep no build or package cache for --workspace, and use nothing prebuilt", "cache"},
    {0},
};

static void draw_progress(void *context, const SandboxProgress *progress)
{
    (void)context;
    static int64_t due;
    static bool drawn;
    int64_t now = clock_us();
    if (progress->ended) {
        if (drawn)
            fputs("\r\033[K", stderr);
        drawn = false;
        due = 0;
    } else if (!due) {
        due = now + QUIET_US;
    } else if (now >= due) {
        fprintf(stderr, "\rcordon: %s: %" PRIu64 " files, %" PRIu64 " MiB\033[K", progress->activity, progress->files,
                progress->bytes >> 20);
        drawn = true;
        due = now + REDRAW_US;
    }
}

void progress_show(void)
{
    if (isatty(STDERR_FILENO) && !text_equal(getenv("TERM"), "dumb"))
        cordon_watch_progress(draw_progress, NULL);
}

static const char *text_or(const cJSON *object, const char *name, const char *fallback)
{
    const char *text = json_text(object, name);
    return text ? text : fallback;
}

/* `detail` is the member that says what each is for. */
static void show_stored(const cJSON *list, const char *detail)
{
    AUTO_ARENA Arena arena = {0};
    const cJSON *each;
    cJSON_ArrayForEach(each, list) {
        const char *state = text_or(each, "used", "unreadable");
        if (cJSON_IsTrue(json_member(each, "in_use")))
            state = "in use";
        const char *about = text_or(each, "fault", text_or(each, detail, ""));
        print_plain(stdout, arena_format(&arena, "%-24s %-*s%.*s\n", json_text(each, "name"), *about ? STATE_COLUMN : 0,
                                         state, (int)strcspn(about, "\n"), about));
    }
}

static void show_caches(const cJSON *list)
{
    AUTO_ARENA Arena arena = {0};
    if (cJSON_GetArraySize(list))
        puts("Caches:");
    const cJSON *each;
    cJSON_ArrayForEach(each, list) {
        const char *state = json_text(each, "used");
        if (cJSON_IsTrue(json_member(each, "in_use")))
            state = "in use";
        double mebibytes = cJSON_GetNumberValue(json_member(each, "size")) / (1 << 20);
        const char *about = text_or(each, "workspace", json_text(each, "language"));
        print_plain(stdout, arena_format(&arena, "%-9s %10.1f MiB %-26s%.*s\n", json_text(each, "kind"), mebibytes,
                                         state, (int)strcspn(about, "\n"), about));
    }
}

static int show_sandboxes(const cJSON *data, bool quiet)
{
    if (quiet)
        return 0;
    show_stored(json_member(data, "sandboxes"), "description");
    if (cJSON_GetArraySize(json_member(data, "homes")))
        puts("Lasting homes:");
    show_stored(json_member(data, "homes"), "workspace");
    held_print_sets(json_member(data, "held"));
    show_caches(json_member(data, "caches"));
    return 0;
}

static int list(Invocation *invocation, SandboxError *error)
{
    AUTO_FREE char *named_text = NULL;
    AUTO_FREE char *held_text = NULL;
    AUTO_FREE char *homes_text = NULL;
    AUTO_FREE char *caches_text = NULL;
    if (cordon_named_list(&named_text, error) < 0 || cordon_home_list(&homes_text, error) < 0 ||
        cordon_held_list(&held_text, error) < 0 || cordon_cache_list(&caches_text, error) < 0)
        return -1;
    AUTO_JSON cJSON *named = json_parse(named_text, strlen(named_text), error);
    AUTO_JSON cJSON *held = json_parse(held_text, strlen(held_text), error);
    AUTO_JSON cJSON *homes = json_parse(homes_text, strlen(homes_text), error);
    AUTO_JSON cJSON *caches = json_parse(caches_text, strlen(caches_text), error);
    if (!named || !held || !homes || !caches)
        return -1;
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_value(&json, "sandboxes", json_member(named, "sandboxes"));
    json_put_value(&json, "homes", json_member(homes, "homes"));
    json_put_value(&json, "held", json_member(held, "held"));
    json_put_value(&json, "caches", json_member(caches, "caches"));
    json_end(&json, '}');
    return print_data(invocation, json_finish(&json), show_sandboxes, error);
}

static int remove_all(Invocation *invocation, SandboxError *error)
{
    Strings names = option_values(invocation, "--home");
    size_t home_count = names.count;
    strings_extend(&invocation->arena, &names, invocation->words.items);
    if (!names.count)
        return options_misused(invocation, error);
    int status = 0;
    SandboxError cause;
    for (size_t i = 0; i < names.count; i++) {
        if ((i < home_count ? cordon_home_remove : cordon_named_remove)(names.items[i], &cause) == 0)
            continue;
        if (status < 0)
            print_progress(NULL, error->message);
        *error = cause;
        status = -1;
    }
    return status;
}

/* The NAME of NAME:PATH, or NULL. As for scp, a slash before the colon makes it a path on the host. */
static const char *name_in(Arena *arena, const char *word)
{
    size_t size = strcspn(word, ":/");
    if (word[size] != ':')
        return NULL;
    return arena_bytes(arena, word, size);
}

static bool is_stored(const char *name)
{
    AUTO_FREE char *text = NULL;
    if (cordon_named_list(&text, NULL) < 0)
        return false;
    AUTO_JSON cJSON *list = json_parse(text, strlen(text), NULL);
    const cJSON *each;
    cJSON_ArrayForEach(each, json_member(list, "sandboxes"))
        if (text_equal(json_text(each, "name"), name) && !cJSON_IsTrue(json_member(each, "in_use")))
            return true;
    return false;
}

/* Leaves `sandbox` NULL unless one that is running is meant. A stored one comes before the start of an id. */
static int attach_if_running(const Invocation *invocation, const char *which, Sandbox **sandbox, SandboxError *error)
{
    if (is_stored(which) || cordon_attach(invocation->config, which, sandbox, error) == 0)
        return 0;
    bool is_ambiguous = error->code == CORDON_E_INVALID;
    if (is_ambiguous || text_equal(which, "."))
        return -1;
    return 0;
}

static int copy(Invocation *invocation, SandboxError *error)
{
    if (invocation->words.count != 2)
        return options_misused(invocation, error);
    const char *source = invocation->words.items[0];
    const char *target = invocation->words.items[1];
    const char *from = name_in(&invocation->arena, source);
    const char *to = name_in(&invocation->arena, target);
    if ((from && to) || (!from && !to))
        return cordon_fail(
            error, CORDON_E_INVALID, 0,
            "one side must be NAME:PATH and the other a path on the host; write ./a:b for one with a colon");
    AUTO(sandbox_scope) Sandbox *running = NULL;
    if (attach_if_running(invocation, from ? from : to, &running, error) < 0)
        return -1;
    progress_show();
    int flags = CORDON_ANYWHERE | CORDON_INTO;
    if (running && from)
        return cordon_copy_out_with(running, strchr(source, ':') + 1, target, flags, error);
    if (running)
        return cordon_copy_in_with(running, source, strchr(target, ':') + 1, flags, error);
    if (from)
        return cordon_named_copy_out(from, strchr(source, ':') + 1, target, error);
    return cordon_named_copy_in(invocation->config, source, to, strchr(target, ':') + 1, error);
}

static int show_label(const cJSON *data, bool quiet)
{
    if (quiet)
        return 0;
    const char *created = json_text(data, "created");
    if (!created) {
        puts("an archive that Cordon did not save");
        return 0;
    }
    AUTO_ARENA Arena arena = {0};
    print_plain(stdout, arena_format(&arena, "name         %s\ncreated      %s\ndescription  %s\n",
                                     text_or(data, "name", ""), created, text_or(data, "description", "")));
    return 0;
}

static int snapshot(Invocation *invocation, SandboxError *error)
{
    const char *const *words = invocation->words.items;
    size_t count = invocation->words.count;
    char *json;
    progress_show();
    if (count == 3 && text_equal(words[0], "save"))
        return cordon_named_save(invocation->config, words[1], words[2], option_value(invocation, "--description"),
                                 error);
    if (count == 3 && text_equal(words[0], "restore"))
        return cordon_named_restore(invocation->config, words[1], words[2], error);
    if (count != 2 || !text_equal(words[0], "show"))
        return options_misused(invocation, error);
    if (cordon_snapshot_describe(invocation->config, words[1], &json, error) < 0)
        return -1;
    return print_data(invocation, json, show_label, error);
}

static const Option snapshot_options[] = {
    {"--description", "TEXT", "kept in the snapshot"},
    {"--max-input", "4G", "archives.max_input: the size of the file to restore; 0 is no limit", "archives.max_input"},
    {"--max-extracted", "16G", "archives.max_extracted: the size of all that it holds", "archives.max_extracted"},
    {"--max-members", "1000000", "archives.max_members: its files, links and directories", "archives.max_members"},
    {0},
};

const Command ls_command = {
    .name = "ls",
    .summary = "list the named sandboxes, held changes and caches",
    .usage = "cordon ls",
    .topics = TOPIC_JSON,
    .run = list,
};

const Command rm_command = {
    .name = "rm",
    .summary = "remove a named sandbox or a lasting home, with its files",
    .usage = "cordon rm NAME...\n       cordon rm --home NAME",
    .most_words = SIZE_MAX,
    .run = remove_all,
};

const Command cp_command = {
    .name = "cp",
    .summary = "copy files into or out of a named or running sandbox",
    .usage = "cordon cp PATH NAME:[PATH]\n"
             "       cordon cp NAME:[PATH] PATH\n\n"
             "Directories are copied whole. A path inside starts at the workspace, or with ~/ at the home.\n"
             "NAME may also be the id of a running sandbox, or . for the one whose workspace you are in.",
    .most_words = 2,
    .run = copy,
};

const Command snapshot_command = {
    .name = "snapshot",
    .summary = "save a named sandbox's workspace to a file, or restore it",
    .usage = "cordon snapshot save NAME FILE\n"
             "       cordon snapshot restore FILE NAME\n"
             "       cordon snapshot show FILE\n\n"
             "FILE is a tar under zstd, unless it ends in .tar, .tar.gz or .tgz. Restoring makes NAME or\n"
             "replaces its workspace, and also takes other tar and zip files.",
    .options = snapshot_options,
    .topics = TOPIC_JSON,
    .most_words = 3,
    .run = snapshot,
};
