/* A command's environment. Nothing of the caller's is in it unless the config asks. */
#include "sandbox/sandbox.h"
#include "util/text.h"

typedef struct Entry {
    const char *text;
    size_t order;
} Entry;

static int compare_names(const char *a, const char *b)
{
    size_t a_size = strcspn(a, "="), b_size = strcspn(b, "=");
    int order = memcmp(a, b, a_size < b_size ? a_size : b_size);
    return order ? order : (a_size > b_size) - (a_size < b_size);
}

static int compare_entries(const void *left, const void *right)
{
    const Entry *a = left, *b = right;
    int order = compare_names(a->text, b->text);
    return order ? order : a->order < b->order ? -1 : 1;
}

Strings environment_merge(Arena *arena, const char *const *base, const char *const *additions)
{
    LIST(Entry) all = {0};
    EACH_STRING(text, base)
        LIST_ADD(arena, &all, (Entry){*text, all.count});
    EACH_STRING(text, additions)
        LIST_ADD(arena, &all, (Entry){*text, all.count});
    if (all.count)
        qsort(all.items, all.count, sizeof *all.items, compare_entries);
    Strings merged = {0};
    for (size_t i = 0; i < all.count; i++)
        if (i + 1 == all.count || compare_names(all.items[i].text, all.items[i + 1].text) != 0)
            strings_add(arena, &merged, all.items[i].text);
    return merged;
}

static void set(Arena *arena, Strings *env, const char *name, const char *value)
{
    strings_add(arena, env, arena_format(arena, "%s=%s", name, value));
}

/* What `pip install --user` and `npm install -g` put in the private home should then be found. */
static void add_home_programs(Arena *arena, Strings *env, const char *home)
{
    for (size_t i = env->count; i-- > 0;) {
        if (text_after(env->items[i], "PATH=")) {
            env->items[i] = arena_format(arena, "%s:%s/.local/bin", env->items[i], home);
            return;
        }
    }
}

Strings environment_build(Sandbox *sandbox)
{
    Spec *spec = &sandbox->spec;
    Arena *arena = &spec->arena;
    const SandboxFacts *facts = &sandbox->facts;
    Strings env = {0};
    set(arena, &env, "PATH", CORDON_DEFAULT_PATH);
    set(arena, &env, "LANG", "C.UTF-8");
    set(arena, &env, "HOME", facts->home);
    set(arena, &env, "TMPDIR", facts->tmp);
    set(arena, &env, "USER", spec->abi.user);
    set(arena, &env, "LOGNAME", spec->abi.user);
    set(arena, &env, "CORDON_WORKSPACE", facts->workspace);
    set(arena, &env, "NPM_CONFIG_PREFIX", arena_format(arena, "%s/.local", facts->home));
    if (facts->abilities & CORDON_CAN_HOST_TOOLS)
        strings_extend(arena, &env, spec->tool_variables.items);
    strings_extend(arena, &env, image_variables(sandbox));
    strings_extend(arena, &env, facts->env);
    strings_extend(arena, &env, sandbox->manifest_env.items);
    add_home_programs(arena, &env, facts->home);
    for (size_t i = 0; facts->etc && i < spec->files.count; i++) {
        const SandboxFile *file = &spec->files.items[i];
        Strings names = strings_split(arena, file->variables, " ");
        EACH_STRING(name, names.items)
            set(arena, &env, *name, arena_format(arena, "%s/%s", facts->etc, file->name));
    }
    return environment_merge(arena, env.items, spec->variables.items);
}
