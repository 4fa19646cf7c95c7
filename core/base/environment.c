/* Lists of NAME=VALUE. */
#include "base/environment.h"
#include "base/text.h"

#include <string.h>
#include <sys/param.h>

typedef struct Entry {
    const char *text;
    size_t order;
} Entry;

static int compare_sizes(size_t a, size_t b)
{
    if (a < b)
        return -1;
    if (a > b)
        return 1;
    return 0;
}

static int compare_names(const char *a, const char *b)
{
    size_t a_size = strcspn(a, "=");
    size_t b_size = strcspn(b, "=");
    int order = memcmp(a, b, MIN(a_size, b_size));
    if (order != 0)
        return order;
    return compare_sizes(a_size, b_size);
}

static int compare_entries(const void *left, const void *right)
{
    const Entry *a = left;
    const Entry *b = right;
    int order = compare_names(a->text, b->text);
    if (order != 0)
        return order;
    return compare_sizes(a->order, b->order);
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

const char *environment_entry(const char *const *variables, const char *name)
{
    size_t size = strcspn(name, "=");
    const char *last = NULL;
    EACH_STRING(entry, variables)
        if (strncmp(*entry, name, size) == 0 && (*entry)[size] == '=')
            last = *entry;
    return last;
}

const char *environment_find(const char *const *variables, const char *name)
{
    const char *entry = environment_entry(variables, name);
    if (!entry)
        return NULL;
    const char *value = strchr(entry, '=') + 1;
    if (!*value)
        return NULL;
    return value;
}

void environment_add(Arena *arena, Strings *variables, const char *name, const char *value)
{
    strings_add(arena, variables, arena_format(arena, "%s=%s", name, value));
}
