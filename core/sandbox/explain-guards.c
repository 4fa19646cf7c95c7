/* Names the guard that a failed command seems to have met. The command itself reports only EBUSY, EROFS or EACCES, and
 * its output may not pass through here, so this goes by the paths among its words. */
#include "base/path.h"
#include "base/text.h"
#include "sandbox/sandbox.h"

#include <string.h>

enum { LONGEST_TEXT = 16384, MOST_WORDS = 512, MOST_NAMED = 3 };

typedef struct Failure {
    Arena arena;
    const Spec *spec;
    SandboxResult *result;
    Strings words;
    bool changes_files; /* rather than only reading them */
    size_t named;
} Failure;

static void add_words(Failure *failure, const char *text)
{
    static const char *const changers[] = {"rm", "rmdir", "mv", "cp", "ln", "tee", "touch", "chmod", "-i", NULL};
    const char *start = arena_bytes(&failure->arena, text, strnlen(text, LONGEST_TEXT));
    Strings words = strings_split(&failure->arena, start, " \t\n;|&<>()`'\"=,");
    if (strchr(start, '>'))
        failure->changes_files = true;
    EACH_STRING(word, words.items) {
        if (strings_contain(changers, *word))
            failure->changes_files = true;
        if (failure->words.count < MOST_WORDS)
            strings_add(&failure->arena, &failure->words, *word);
    }
}

static void name(Failure *failure, const char *path, const char *reason)
{
    if (failure->named++ < MOST_NAMED)
        cordon_result_deny(failure->result, "file", path, "%s", reason);
}

static const char *why_hidden(const SandboxPath *rule)
{
    if (rule->flags & CORDON_PATH_ENDPOINT)
        return "is a socket or FIFO of the host's, and is closed; --write with its path would open it";
    if (rule->flags)
        return "is hidden, since it holds credentials or Cordon's own files; --read with its path shows a credential";
    return "is hidden by --hide";
}

static const char *why_fixed(Failure *failure, const SandboxPath *rule)
{
    const char *git = strstr(rule->target, "/.git/");
    if (!git)
        return "is guarded, since the host would run or trust it, so it cannot be replaced or removed from inside";
    return arena_format(&failure->arena,
                        "is guarded, since git on the host would run or obey it, so it cannot be replaced or removed; "
                        "--write %.*s/.git would allow that",
                        (int)(git - rule->target), rule->target);
}

static void check_path(Failure *failure, const char *path)
{
    const PathRules *rules = &failure->spec->paths;
    const SandboxPath *grant = grants_cover(failure->spec, path);
    bool is_top = grant && !grant->flags && grant->access != CORDON_HIDE && text_equal(grant->target, path);
    for (const SandboxPath *rule = rules->items; rule < rules->items + rules->count; rule++) {
        bool is_in_rule = path_within(path, rule->target);
        /* A directory above a guard cannot be moved or removed either. */
        bool is_above = failure->changes_files && !is_top && grant && path_within(rule->target, path);
        if (rule->access == CORDON_HIDE && (is_in_rule || is_above)) {
            name(failure, rule->target, why_hidden(rule));
            return;
        }
        bool is_read_only = failure->changes_files && is_in_rule && rule->access == CORDON_READ;
        if ((rule->flags & CORDON_PATH_GUARD) && (is_read_only || is_above)) {
            name(failure, rule->target, why_fixed(failure, rule));
            return;
        }
    }
}

/* A backend that cannot give git a private copy of its config keeps that read-only. */
static void check_git_config(Failure *failure, const char *directory)
{
    static const char *const writers[] = {"config", "remote", "--set-upstream", "--set-upstream-to", "-u", NULL};
    const char *const *words = failure->words.items;
    if (!strings_contain(words, "git"))
        return;
    const SandboxPath *config = NULL;
    const PathRules *rules = &failure->spec->paths;
    for (const SandboxPath *rule = rules->items; rule < rules->items + rules->count; rule++) {
        const char *below = text_after(rule->target, directory);
        if (!below)
            continue;
        if (text_equal(below, "/.git/config") && (rule->flags & CORDON_PATH_GUARD))
            config = rule;
        if (text_after(below, "/.git/") && rule->access == CORDON_WRITE)
            return;
    }
    EACH_STRING(word, writers)
        if (config && strings_contain(words, *word))
            name(failure, config->target, why_fixed(failure, config));
}

void explain_guards(const Sandbox *sandbox, const SandboxRequest *request, SandboxResult *result)
{
    if (result->outcome != CORDON_EXITED || result->exit_code == 0 || !request->directory)
        return;
    Failure failure = {.spec = &sandbox->spec, .result = result};
    if (request->source) {
        add_words(&failure, request->source);
    } else {
        EACH_STRING(argument, request->argv)
            add_words(&failure, *argument);
    }
    EACH_STRING(word, failure.words.items)
        check_path(&failure, path_join(&failure.arena, request->directory, *word));
    check_git_config(&failure, request->directory);
    arena_free(&failure.arena);
}
