/* `cordon keys`: the reference for the config, printed from its JSON Schema, which conf/schema/make-schema writes. */
#include "base/ascii.h"
#include "base/text.h"
#include "cli/cli.h"

static const char schema_text[] = {
#include "conf/config.schema.inc"
    0};

typedef struct Listing {
    Arena *arena;
    const cJSON *root;
    const char *wanted; /* as folded() gives it */
    size_t shown;
} Listing;

/* A key of two forms has the short one first: one item of a list, or the main member of an object. */
enum Form { SHORT_FORM, WHOLE_FORM };

static const cJSON *form(const cJSON *schema, enum Form which)
{
    return cJSON_GetArrayItem(json_member(schema, "anyOf"), (int)which);
}

static bool is_list(const cJSON *schema)
{
    return text_equal(json_text(form(schema, WHOLE_FORM), "type"), "array");
}

/* The schema also has `$schema`, and each name again in camel case. */
static bool is_own_name(const char *name)
{
    return !strpbrk(name, "$ABCDEFGHIJKLMNOPQRSTUVWXYZ");
}

/* Follows a reference such as "#/properties/env/anyOf/1". */
static const cJSON *resolve(const Listing *listing, const char *reference)
{
    const cJSON *found = listing->root;
    Strings steps = strings_split(listing->arena, reference, "#/");
    EACH_STRING(step, steps.items) {
        if (cJSON_IsArray(found))
            found = cJSON_GetArrayItem(found, (int)strtol(*step, NULL, 10));
        else
            found = json_member(found, *step);
    }
    return found;
}

static void print_member_names(const cJSON *properties)
{
    const char *separator = "";
    const cJSON *member;
    printf("{");
    cJSON_ArrayForEach(member, properties) {
        if (!is_own_name(member->string))
            continue;
        printf("%s%s", separator, member->string);
        separator = ", ";
    }
    printf("}");
}

static void print_choices(const cJSON *choices)
{
    const char *separator = "";
    const cJSON *choice;
    cJSON_ArrayForEach(choice, choices) {
        if (!cJSON_IsString(choice))
            continue;
        printf("%s%s", separator, choice->valuestring);
        separator = "|";
    }
}

static void print_type(const Listing *listing, const cJSON *schema)
{
    const char *reference = json_text(schema, "$ref");
    const char *type = json_text(schema, "type");
    if (is_list(schema)) {
        printf("[");
        print_type(listing, form(schema, SHORT_FORM));
        printf("]");
    } else if (form(schema, WHOLE_FORM)) {
        print_type(listing, form(schema, SHORT_FORM));
        printf(" or ");
        print_type(listing, form(schema, WHOLE_FORM));
    } else if (reference && text_after(reference, "#/$defs/")) {
        printf("%s", text_after(reference, "#/$defs/"));
    } else if (reference) {
        print_type(listing, resolve(listing, reference));
    } else if (json_member(schema, "enum")) {
        print_choices(json_member(schema, "enum"));
    } else if (json_member(schema, "properties")) {
        print_member_names(json_member(schema, "properties"));
    } else if (json_member(schema, "additionalProperties")) {
        printf("{NAME: ");
        print_type(listing, json_member(schema, "additionalProperties"));
        printf("}");
    } else if (json_member(schema, "minLength")) {
        printf("path");
    } else if (text_equal(type, "string")) {
        printf("text");
    } else {
        printf("%s", type ? type : "value");
    }
}

/* Keys match in any letter case, with or without `_` and `-`. */
static const char *folded(Arena *arena, const char *name)
{
    AUTO_BUFFER Buffer text = {0};
    for (; *name; name++)
        if (!strchr("_-", *name))
            buffer_format(&text, "%c", ascii_lower(*name));
    return arena_text(arena, buffer_text(&text));
}

static void print_if_wanted(Listing *listing, const char *key, const cJSON *schema)
{
    const char *flag = json_text(schema, "x-flag");
    const char *names = flag ? arena_format(listing->arena, "%s, %s", key, flag) : key;
    if (!strstr(folded(listing->arena, names), listing->wanted))
        return;
    listing->shown++;
    printf("%s: ", names);
    print_type(listing, schema);
    AUTO_FREE char *preset = cJSON_PrintUnformatted(json_member(schema, "default"));
    if (preset)
        printf(" = %s", preset);
    printf("\n    %s\n", json_text(schema, "description"));
}

/* Prints each described key beneath `prefix`. NAME stands for any key of a map. */
static void print_members(Listing *listing, const char *prefix, const cJSON *schema)
{
    if (is_list(schema))
        schema = form(schema, SHORT_FORM);
    if (form(schema, WHOLE_FORM))
        schema = form(schema, WHOLE_FORM);
    const cJSON *properties = json_member(schema, "properties");
    const cJSON *each = json_member(schema, "additionalProperties");
    if (!properties && each)
        print_members(listing, arena_format(listing->arena, "%sNAME.", prefix), each);
    const cJSON *member;
    cJSON_ArrayForEach(member, properties) {
        if (!is_own_name(member->string))
            continue;
        const char *key = arena_format(listing->arena, "%s%s", prefix, member->string);
        if (json_text(member, "description"))
            print_if_wanted(listing, key, member);
        print_members(listing, arena_format(listing->arena, "%s.", key), member);
    }
}

static int keys(Invocation *invocation, SandboxError *error)
{
    AUTO_JSON cJSON *root = json_parse(schema_text, sizeof schema_text - 1, error);
    if (!root)
        return -1;
    const char *word = invocation->words.count ? invocation->words.items[0] : "";
    Listing listing = {.arena = &invocation->arena, .root = root, .wanted = folded(&invocation->arena, word)};
    print_members(&listing, "", root);
    if (!listing.shown)
        return cordon_fail(error, CORDON_E_NOT_FOUND, 0, "no key has '%s' in its name; `cordon keys` lists all", word);
    return 0;
}

const Command keys_command = {
    .name = "keys",
    .summary = "list the config's keys, with their types, defaults and meanings",
    .usage = "cordon keys [WORD]\n\nLists every key, or those with WORD in their name or option.\n"
             "A duration is like 30s or 2m, and a bare number is seconds.\n"
             "A size is like 512M, and a bare number is MiB; for the type bytes, it is bytes.\n"
             "[text] is a list, or one item alone.",
    .most_words = 1,
    .reads_no_config = true,
    .run = keys,
};
