/* The options that every command takes, and the parsing of all options. Not getopt_long, which accepts abbreviations
 * that a later option would break, and cannot leave unknown ones for a plugin. */
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/cli.h"

enum { HELP_COLUMN = 23 };

static const Option general_options[] = {
    {"--config", "FILE", "a config file, over the system's and the user's"},
    {"--help", NULL, "print this help"},
    {0},
};

static const Option profile_options[] = {
    {"--profile", "NAME", "add the settings of ~/.config/cordon/profiles/NAME.json, or of a shipped profile"},
    {0},
};

static const Option json_options[] = {
    {"--json", NULL, "print JSON"},
    {0},
};

static const Option backend_options[] = {
    {"--backend", "NAME", "see `cordon backends`; the default is the first that meets the policy", "backend"},
    {0},
};

static const Option image_options[] = {
    {"--image", "REF", "a registry's image, or the ./path of one; the default is the host's system", "image"},
    {"--pull", "missing", "or `always` or `never`: when namespace and bwrap ask the registry", "images.pull"},
    {0},
};

static const Option limit_options[] = {
    {"--timeout", "30s", "the default is 30s for code, and none (0) for a command", "limits.timeout"},
    {"--compile-timeout", "2m", "for compiling or checking code", "limits.compile_timeout"},
    {"--memory", "512M", "the default is half of what you may use", "limits.memory"},
    {"--stack", "256M", "the default is yours, or the memory limit for C, C++ and Rust code", "limits.stack"},
    {"--pids", "N", "processes and threads; the default is 4096", "limits.pids"},
    {"--cpus", "N", "processors' worth of time, such as 0.5", "limits.cpus"},
    {"--cpu-time", "2s", "processor time of a command and all that it starts", "limits.cpu_time"},
    {"--disk", "1G", "the private workspace, home and /tmp; the default is the memory limit", "limits.disk"},
    {"--max-output", "1M", "of each captured stream; its head and tail are kept", "limits.output"},
    {"--best-effort", "LIMIT", "let that limit be weaker or absent, in place of a refusal", "limits.best_effort"},
    {0},
};

static const Option isolation_options[] = {
    {"--workspace", "DIR", "work in DIR itself, and not in a private, empty /workspace", "workspace"},
    {"--read", "PATH[=TARGET]", "show a host path read-only, at its own path or another", "paths.read"},
    {"--write", "PATH[=TARGET]", "the same, writable", "paths.write"},
    {"--hide", "PATH", "hide a path that would be shown", "paths.hide"},
    {"--env", "NAME[=VALUE]", "set a variable, or pass yours in", "env"},
    {"--env-file", "FILE", "set the variables in a .env file; a secret enters as its placeholder", "env_file"},
    {"--user", "NAME", "the user's name inside; `root` is uid 0 with no capabilities", "run_as"},
    {"--own-kernel", NULL, "keep the code's system calls from the host's kernel, with gVisor or a virtual machine",
     "own_kernel"},
    {"--unconfined", NULL, "accept a backend that does not isolate files or the network", "unconfined"},
    {0},
};

static int preload(SandboxConfig *config, const char *value, SandboxError *error)
{
    const char *colon = strchr(value, ':');
    if (!colon || colon == value)
        return cordon_fail(error, CORDON_E_INVALID, 0, "--preload takes LANGUAGE:MODULES, as in python:numpy,pandas");
    AUTO_ARENA Arena arena = {0};
    const char *key = arena_format(&arena, "preload.%.*s", (int)(colon - value), value);
    EACH_STRING(module, strings_split(&arena, colon + 1, ", ").items)
        if (cordon_config_set(config, key, *module, "--preload", error) < 0)
            return -1;
    return arena_check(&arena, error);
}

static const Option warm_options[] = {
    {"--preload", "python:numpy", "import modules once, for all the code of a server or a started sandbox",
     .apply = preload},
    {"--warm", "false", "start the interpreter anew for each piece of code", "warm"},
    {0},
};

/* In the order of help, where neighbours with one title share it. */
static const struct {
    const char *title;
    const Option *options;
    unsigned topic; /* 0 for one that applies to every command */
} groups[] = {
    {"Files and environment", isolation_options, TOPIC_ISOLATION},
    {"Files in and out", content_options, TOPIC_CONTENT},
    {"Network", rule_options, TOPIC_RULES},
    {"Network", traffic_options, TOPIC_TRAFFIC},
    {"Limits", limit_options, TOPIC_LIMITS},
    {"Warm runtimes", warm_options, TOPIC_CONTENT},
    {"Backend", backend_options, TOPIC_BACKEND},
    {"Backend", image_options, TOPIC_IMAGE},
    {"General", json_options, TOPIC_JSON},
    {"General", profile_options, TOPIC_ISOLATION | TOPIC_RULES},
    {"General", general_options, 0},
};

/* The scripts in conf/completions read these lines. */
static void print_table(const Option *options)
{
    for (const Option *option = options; option->name; option++)
        printf("  %s %-*s %s\n", option->name, HELP_COLUMN - (int)strlen(option->name),
               option->value ? option->value : "", option->help);
}

void options_print(const Option *own, unsigned topics)
{
    if (own) {
        printf("\nOptions:\n");
        print_table(own);
    }
    const char *title = NULL;
    for (size_t i = 0; i < COUNT(groups); i++) {
        if (groups[i].topic && !(groups[i].topic & topics))
            continue;
        if (!text_equal(groups[i].title, title))
            printf("\n%s:\n", groups[i].title);
        title = groups[i].title;
        print_table(groups[i].options);
    }
}

static const Option *find_in(const Option *table, const char *name, Suggestion *suggestion)
{
    for (const Option *option = table; option->name; option++) {
        if (text_equal(option->name, name))
            return option;
        if (suggestion)
            suggestion_offer(suggestion, option->name);
    }
    return NULL;
}

/* Each name that differs is offered to the suggestion, which may be NULL. */
static const Option *find(const Command *command, const char *name, Suggestion *suggestion)
{
    for (size_t i = 0; i < COUNT(groups); i++) {
        const Option *option = find_in(groups[i].options, name, suggestion);
        if (option)
            return option;
    }
    if (!command || !command->options)
        return NULL;
    return find_in(command->options, name, suggestion);
}

static int unknown_option(const Command *command, const char *name, SandboxError *error)
{
    Suggestion suggestion = {.word = name};
    find(command, name, &suggestion);
    if (suggestion.best && strlen(name) > 2)
        return cordon_fail(error, CORDON_E_INVALID, 0, "unknown option '%s'; did you mean '%s'?", name,
                           suggestion.best);
    return cordon_fail(error, CORDON_E_INVALID, 0, "unknown option '%s'; see `cordon %s --help`", name, command->name);
}

static void add_option(Invocation *invocation, const Option *option, const char *value)
{
    LIST_ADD(&invocation->arena, &invocation->options, (Given){option, value});
    if (text_equal(option->name, "--json"))
        invocation->json = true;
}

/* Returns how many arguments the option took, or -1. */
static int parse_option(Invocation *invocation, const Command *command, char **arguments, SandboxError *error)
{
    const char *equals = strchr(arguments[0], '=');
    const char *name = arena_bytes(&invocation->arena, arguments[0], strcspn(arguments[0], "="));
    const Option *option = find(command, text_equal(name, "-h") ? "--help" : name, NULL);
    if (!option && !command) {
        strings_add(&invocation->arena, &invocation->words, arguments[0]);
        return 1;
    }
    if (!option)
        return unknown_option(command, name, error);
    if (!option->value) {
        if (equals)
            return cordon_fail(error, CORDON_E_INVALID, 0, "%s takes no value", name);
        add_option(invocation, option, "");
        return 1;
    }
    if (equals) {
        add_option(invocation, option, equals + 1);
        return 1;
    }
    if (!arguments[1] || text_equal(arguments[1], "--"))
        return cordon_fail(error, CORDON_E_INVALID, 0, "%s needs a value, as in %s %s", name, name, option->value);
    add_option(invocation, option, arguments[1]);
    return 2;
}

static bool is_option(const char *argument)
{
    return *argument == '-' && !text_equal(argument, "-");
}

/* After a bad option, so that its error still comes in the form that was asked for. */
static void look_for_json(Invocation *invocation, char **arguments)
{
    for (; *arguments && !text_equal(*arguments, "--"); arguments++)
        if (text_equal(*arguments, "--json"))
            invocation->json = true;
}

int options_parse(Invocation *invocation, const Command *command, char **arguments, SandboxError *error)
{
    while (*arguments) {
        if (text_equal(*arguments, "--")) {
            invocation->has_dashes = true;
            arguments++;
            break;
        }
        if (!is_option(*arguments) && command && invocation->leading.count < command->leading_words) {
            strings_add(&invocation->arena, &invocation->leading, *arguments++);
            continue;
        }
        if (!is_option(*arguments)) {
            if (command && command->wraps_command && !code_is_given(invocation))
                break;
            strings_add(&invocation->arena, &invocation->words, *arguments++);
            continue;
        }
        int taken = parse_option(invocation, command, arguments, error);
        if (taken < 0) {
            look_for_json(invocation, arguments);
            return -1;
        }
        arguments += taken;
    }
    invocation->words_before_dashes = invocation->words.count;
    if (*arguments)
        strings_extend(&invocation->arena, &invocation->words, (const char *const *)arguments);
    return arena_check(&invocation->arena, error);
}

static int apply(Invocation *invocation, const Given *given, SandboxError *error)
{
    const Option *option = given->option;
    const char *value = option->value ? given->value : "true";
    if (option->apply)
        return option->apply(invocation->config, value, error);
    if (!option->key)
        return 0;
    /* Only here may a plugin's path be relative to the working directory. */
    if (text_equal(option->key, "backend") && strchr(value, '/'))
        value = path_absolute(&invocation->arena, NULL, value);
    if (!value)
        return cordon_fail(error, CORDON_E_INVALID, errno, "%s: find the working directory", option->name);
    return cordon_config_set(invocation->config, option->key, value, option->name, error);
}

int options_apply(Invocation *invocation, SandboxError *error)
{
    SandboxConfig *config = invocation->config;
    Strings files = option_values(invocation, "--config");
    if (cordon_config_load(config, files.count ? files.items[0] : NULL, error) < 0)
        return -1;
    for (size_t i = 1; i < files.count; i++)
        if (cordon_config_add_file(config, files.items[i], error) < 0)
            return -1;
    /* Before the other options, which win over it. */
    Strings profiles = option_values(invocation, "--profile");
    if (invocation->command && invocation->command->leads_with_profile && invocation->leading.count &&
        cordon_config_set(config, "profile", invocation->leading.items[0], "cordon agent", error) < 0)
        return -1;
    EACH_STRING(profile, profiles.items)
        if (cordon_config_set(config, "profile", *profile, "--profile", error) < 0)
            return -1;
    for (size_t i = 0; i < invocation->options.count; i++)
        if (apply(invocation, &invocation->options.items[i], error) < 0)
            return -1;
    return arena_check(&invocation->arena, error);
}

int options_misused(const Invocation *invocation, SandboxError *error)
{
    return cordon_fail(error, CORDON_E_INVALID, 0, "arguments are missing or out of place; see `cordon %s --help`",
                       invocation->command->name);
}

const char *option_value(const Invocation *invocation, const char *name)
{
    for (size_t i = invocation->options.count; i-- > 0;)
        if (text_equal(invocation->options.items[i].option->name, name))
            return invocation->options.items[i].value;
    return NULL;
}

Strings option_values(Invocation *invocation, const char *name)
{
    Strings values = {0};
    for (size_t i = 0; i < invocation->options.count; i++)
        if (text_equal(invocation->options.items[i].option->name, name))
            strings_add(&invocation->arena, &values, invocation->options.items[i].value);
    return values;
}
