/* `cordon diff`, `cordon apply` and `cordon discard` */
#include "base/error.h"
#include "base/text.h"
#include "cli/cli.h"

#include <string.h>

/* The set's id, or NULL for the newest; and the paths, which come after `--`. */
typedef struct Selection {
    const char *id;
    const char *const *paths;
} Selection;

static int select_changes(const Invocation *invocation, Selection *selection, SandboxError *error)
{
    const Strings *words = &invocation->words;
    size_t before = invocation->words_before_dashes;
    if (before > 1)
        return cordon_fail(error, CORDON_E_INVALID, 0, "unexpected argument '%s'; put -- before a path",
                           words->items[1]);
    if (before)
        selection->id = words->items[0];
    if (words->count > before)
        selection->paths = words->items + before;
    return 0;
}

/* A control character in a file could otherwise hide a line from the person who reviews it. The CR of a CRLF cannot. */
static int print_for_terminal(void *stream, const void *data, size_t size)
{
    AUTO_BUFFER Buffer text = {0};
    const char *bytes = data;
    for (size_t i = 0; i < size; i++) {
        bool ends_line = bytes[i] == '\r' && i + 1 < size && bytes[i + 1] == '\n';
        if (!ends_line)
            buffer_add(&text, bytes[i] ? &bytes[i] : "?", 1);
    }
    if (text.failed)
        return -1;
    print_plain(stream, buffer_text(&text));
    return 0;
}

static int diff(Invocation *invocation, SandboxError *error)
{
    Selection selection = {0};
    if (select_changes(invocation, &selection, error) < 0)
        return -1;
    SandboxSink sink = {.fd = STDOUT_FILENO};
    if (isatty(STDOUT_FILENO))
        sink = (SandboxSink){.write = print_for_terminal, .context = stdout, .fd = -1};
    int flags = option_value(invocation, "--stat") ? CORDON_DIFF_STAT : 0;
    return cordon_held_diff(invocation->config, selection.id, selection.paths, flags, &sink, error);
}

/* A line break in a sandbox's file name could pass for a line of Cordon's. */
static const char *one_line(Arena *arena, const char *path)
{
    char *copy = (char *)arena_text(arena, path);
    for (char *at = strchr(copy, '\n'); at; at = strchr(at, '\n'))
        *at = '?';
    return copy;
}

static int ask(void *context, const char *path, const char *text, size_t size)
{
    (void)context;
    AUTO_ARENA Arena arena = {0};
    print_for_terminal(stderr, text, size);
    for (;;) {
        char answer[64];
        print_plain(stderr, "Apply ");
        print_plain(stderr, one_line(&arena, path));
        print_plain(stderr, "? [y]es, [n]o, [q]uit: ");
        if (!fgets(answer, sizeof answer, stdin))
            return CORDON_STOP;
        switch (answer[strspn(answer, " ")]) {
        case 'y':
        case 'Y':
            return CORDON_CONTINUE;
        case 'n':
        case 'N':
            return CORDON_SKIP;
        case 'q':
        case 'Q':
            return CORDON_STOP;
        default:
            break;
        }
    }
}

static int show_applied(const cJSON *data, bool quiet)
{
    AUTO_ARENA Arena arena = {0};
    int status = 0;
    int count = cJSON_GetArraySize(json_member(data, "applied"));
    if (!quiet)
        printf("applied %d %s\n", count, count == 1 ? "change" : "changes");
    fflush(stdout);
    const cJSON *held;
    cJSON_ArrayForEach(held, json_member(data, "held")) {
        if (cJSON_IsTrue(json_member(held, "conflict")))
            status = 1;
        if (!quiet)
            print_line(one_line(&arena, json_text(held, "path")),
                       arena_format(&arena, "still held: %s", json_text(held, "reason")));
    }
    return status;
}

static int apply(Invocation *invocation, SandboxError *error)
{
    Selection selection = {0};
    char *json;
    if (select_changes(invocation, &selection, error) < 0)
        return -1;
    SandboxHeldQuestion question = option_value(invocation, "-p") ? ask : NULL;
    if (cordon_held_apply(invocation->config, selection.id, selection.paths, question, NULL, &json, error) < 0)
        return -1;
    return print_data(invocation, json, show_applied, error);
}

static int discard(Invocation *invocation, SandboxError *error)
{
    Selection selection = {0};
    if (select_changes(invocation, &selection, error) < 0)
        return -1;
    return cordon_held_discard(selection.id, selection.paths, error);
}

void held_print(const SandboxResult *result)
{
    enum { MOST_LINES = 10 };
    AUTO_ARENA Arena arena = {0};
    if (!result->held_count)
        return;
    for (size_t i = 0; i < result->held_count && i < MOST_LINES; i++)
        print_line(one_line(&arena, result->held[i].path), arena_format(&arena, "held: %s", result->held[i].reason));
    if (result->held_count > MOST_LINES)
        print_line(arena_format(&arena, "and %zu more", (size_t)result->held_count - MOST_LINES), "");
    print_line(
        arena_format(&arena, "see `cordon diff %s`, and then `cordon apply` or `cordon discard`", result->held_id), "");
}

void held_print_sets(const cJSON *sets)
{
    AUTO_ARENA Arena arena = {0};
    if (cJSON_GetArraySize(sets))
        puts("Held changes:");
    const cJSON *set;
    cJSON_ArrayForEach(set, sets) {
        const char *about = json_text(set, "fault");
        if (!about && text_equal(json_text(set, "state"), "held"))
            about = arena_format(&arena, "%s %d held in %s", json_text(set, "created"),
                                 (int)cJSON_GetNumberValue(json_member(set, "count")), json_text(set, "directory"));
        if (!about)
            about = arena_format(&arena, "%s %s review of %s", json_text(set, "created"), json_text(set, "state"),
                                 json_text(set, "directory"));
        print_plain(stdout, arena_format(&arena, "%-24s %s\n", json_text(set, "id"), about));
    }
}

#define WITHOUT_ID "Without an ID, it takes the newest held changes for this directory; `cordon ls` lists them all."

static const Option diff_options[] = {{"--stat", NULL, "only a line for each file"}, {0}};
static const Option apply_options[] = {{"-p", NULL, "ask about each file"}, {0}};

const Command diff_command = {
    .name = "diff",
    .summary = "show the changes that a review or a guard held back",
    .usage = "cordon diff [ID] [--stat] [-- PATH...]\n\n" WITHOUT_ID,
    .options = diff_options,
    .most_words = SIZE_MAX,
    .run = diff,
};

const Command apply_command = {
    .name = "apply",
    .summary = "accept held changes",
    .usage = "cordon apply [ID] [-p] [-- PATH...]\n\n" WITHOUT_ID "\n"
             "A file that has changed here too is merged. If it cannot be, it stays held, and the status is 1.\n"
             "A file that the host would run stays held too, unless you name it or nothing else is left.",
    .options = apply_options,
    .topics = TOPIC_JSON,
    .most_words = SIZE_MAX,
    .run = apply,
};

const Command discard_command = {
    .name = "discard",
    .summary = "drop held changes",
    .usage = "cordon discard [ID] [-- PATH...]\n\n" WITHOUT_ID,
    .most_words = SIZE_MAX,
    .run = discard,
};
