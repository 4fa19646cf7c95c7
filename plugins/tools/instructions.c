/* The text for the model's prompt. It comes from the config and the host's files, so a client can have it before a
 * sandbox opens. */
#include "base/json-message.h"
#include "base/text.h"
#include "tools/tools.h"

/* Clients cut long instructions short, Claude Code at about 2,000 characters. */
enum { MOST_LISTED = 16, LONGEST_LIST = 240 };

static bool is_under_review(const SandboxToolbox *tools)
{
    AUTO_FREE char *review = cordon_config_get(tools->config, "review");
    return text_equal(review, "true");
}

static bool is_empty(const SandboxToolbox *tools, const char *key)
{
    const cJSON *value = json_member(tools->settings, key);
    return !value || !value->child;
}

static bool is_unconfined(const SandboxToolbox *tools)
{
    return cJSON_IsTrue(json_member(tools->settings, "unconfined"));
}

static bool is_unfiltered(const SandboxToolbox *tools)
{
    if (text_equal(cordon_config_text(tools->config, "network.mode"), "all"))
        return true;
    /* An unconfined backend may be unable to turn the network off, and nothing then requires it to. */
    return is_unconfined(tools) && !json_member(tools->settings, "network") && is_empty(tools, "secrets");
}

bool settings_allow_network(const SandboxToolbox *tools)
{
    return is_unfiltered(tools) || !is_empty(tools, "network.allow") || !is_empty(tools, "secrets");
}

/* The strings of a list, or one member of each of its objects. Nothing for an empty list, and of a long one its start.
 */
static void add_list(Buffer *text, const char *before, const cJSON *list, const char *member, const char *after)
{
    if (!list || !list->child)
        return;
    const char *separator = before;
    size_t start = text->size;
    int listed = 0;
    const cJSON *item;
    cJSON_ArrayForEach(item, list) {
        if (listed == MOST_LISTED || text->size - start > LONGEST_LIST) {
            buffer_format(text, " and %d more", cJSON_GetArraySize(list) - listed);
            break;
        }
        listed++;
        const char *value = cJSON_GetStringValue(item);
        if (member)
            value = json_text(item, member);
        buffer_format(text, "%s%s", separator, value ? value : "");
        add_list(text, " (only ", json_member(item, "methods"), NULL, ")");
        add_list(text, " (only ", json_member(item, "paths"), NULL, ")");
        separator = ", ";
    }
    buffer_add_text(text, after);
}

static void describe_files(const SandboxToolbox *tools, Buffer *text)
{
    const char *workspace = cordon_config_text(tools->config, "workspace");
    const char *dry_run = cordon_config_text(tools->config, "dry_run");
    const char *image = cordon_config_text(tools->config, "image");
    if (!workspace)
        buffer_format(text, "\n- Workspace: a private directory, $CORDON_WORKSPACE (usually /workspace), which %s.",
                      cordon_config_text(tools->config, "name") ? "is kept for next time" : "is discarded at the end");
    else if (dry_run && !text_equal(dry_run, "off"))
        buffer_format(text, "\n- Workspace: %s, as a dry run: changes do not reach the user's files.", workspace);
    else if (is_under_review(tools))
        buffer_format(text,
                      "\n- Workspace: %s, under review: you see your changes, but they reach the user's files only "
                      "once the user accepts them.",
                      workspace);
    else
        buffer_format(text, "\n- Workspace: %s. These are the user's own files, and changes to them are real.",
                      workspace);
    buffer_add_text(text, " Relative paths start there, and the file tools reach what commands reach.");
    add_list(text, " It starts with copies of ", json_member(tools->settings, "inputs"), NULL,
             ", each under its own name.");
    add_list(text, "\n- Commands can also read: ", json_member(tools->settings, "paths.read"), "path", ".");
    add_list(text, "\n- Commands can also write: ", json_member(tools->settings, "paths.write"), "path", ".");
    if (is_unconfined(tools))
        buffer_add_text(text, "\n- Isolation is not required here, so commands may reach the whole machine.");
    if (image)
        buffer_format(text, "\n- System image: %s.", image);
}

static void describe_languages(const SandboxToolbox *tools, Buffer *text)
{
    AUTO_FREE char *found = tools->host->inventory(tools->config);
    AUTO_JSON cJSON *inventory = NULL;
    if (found)
        inventory = message_parse(found, strlen(found), NULL);
    if (!inventory && strings_contain(tools->offered.items, "list_runtimes"))
        buffer_add_text(text, "\n- Languages: call list_runtimes to learn which are installed.");
    add_list(text, "\n- Languages: ", json_member(inventory, "languages"), NULL, ".");
    add_list(text, "\n- Python can import, among others: ", json_member(inventory, "python"), NULL, ".");
    add_list(text, "\n- Python packages installed: ", json_member(tools->settings, "packages.pip"), NULL, ".");
    add_list(text, "\n- Node packages installed: ", json_member(tools->settings, "packages.npm"), NULL, ".");
}

static void describe_network(const SandboxToolbox *tools, Buffer *text)
{
    if (is_unfiltered(tools))
        buffer_add_text(text, "\n- Network: not restricted.");
    else if (!settings_allow_network(tools))
        buffer_add_text(text, "\n- Network: off, so nothing can be downloaded or installed from it.");
    else
        buffer_add_text(text, "\n- Network: listed hosts only, on ports 80 and 443 unless one is given.");
    add_list(text, " Allowed: ", json_member(tools->settings, "network.allow"), "host", ".");
    add_list(text, " Denied: ", json_member(tools->settings, "network.deny"), "host", ".");
    const cJSON *secret;
    cJSON_ArrayForEach(secret, json_member(tools->settings, "secrets")) {
        buffer_format(text, "\n- $%s holds a stand-in for a secret. Use it as usual", json_text(secret, "env"));
        add_list(text, ": it becomes real in the headers of HTTPS requests to ", json_member(secret, "hosts"), NULL,
                 ".");
    }
}

static void describe_limits(const SandboxToolbox *tools, Buffer *text)
{
    char size[24];
    int64_t timeout = cordon_config_amount(tools->config, "limits.timeout");
    int64_t cpu_time = cordon_config_amount(tools->config, "limits.cpu_time");
    int64_t memory = cordon_config_amount(tools->config, "limits.memory");
    int64_t disk = cordon_config_amount(tools->config, "limits.disk");
    if (timeout > 0)
        buffer_format(text, "\n- Each command is stopped after %g s, also as a session.", (double)timeout / 1000);
    if (cpu_time > 0)
        buffer_format(text, "\n- Each command gets %g s of processor time.", (double)cpu_time / 1000);
    if (json_member(tools->settings, "limits.memory") && memory > 0)
        buffer_format(text, "\n- Memory limit: %s.", text_size(size, (uint64_t)memory));
    if (disk > 0)
        buffer_format(text, "\n- Disk limit: %s.", text_size(size, (uint64_t)disk));
    add_list(text, "\n- Tools that are denied: ", json_member(tools->settings, "tools.deny"), NULL, ".");
}

static void describe_all(const SandboxToolbox *tools, Buffer *text)
{
    buffer_format(text, "%s\n", json_text(tools->table, "instructions"));
    describe_files(tools, text);
    describe_languages(tools, text);
    describe_network(tools, text);
    describe_limits(tools, text);
    if (strings_contain(tools->offered.items, "load_skill")) {
        buffer_add_text(text, "\n\nCall load_skill before a task that a skill fits.");
        skills_describe(tools, text);
    }
    if (strings_contain(tools->offered.items, "recall_memory")) {
        buffer_add_text(text, "\n\nMemory outlives this sandbox, and recall_memory reads it.");
        memory_describe(tools, text);
    }
}

char *toolbox_instructions(SandboxToolbox *tools)
{
    const char *base = cordon_config_text(tools->config, "base_instructions");
    const char *added = cordon_config_text(tools->config, "instructions");
    AUTO_BUFFER Buffer text = {0};
    if (base)
        buffer_add_text(&text, base);
    else
        describe_all(tools, &text);
    if (added && *added)
        buffer_join(&text, "\n\n", added);
    if (text.failed)
        return NULL;
    AUTO_BUFFER Buffer clean = {0};
    clip_add_text(&clean, buffer_text(&text), text.size);
    return buffer_take(&clean);
}
