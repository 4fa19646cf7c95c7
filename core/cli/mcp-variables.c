/* The variables that an MCP client must give Cordon. Some clients start a server with little more than HOME and PATH,
 * and it would then run under another policy, or reach another engine or index, with no sign of it. */
#include "base/path.h"
#include "base/roots.h"
#include "base/system.h"
#include "base/text.h"
#include "cli/cli.h"

#include <fnmatch.h>

extern char **environ; /* NOLINT(readability-redundant-declaration): macOS has no header for it */

/* Each list holds patterns, between spaces, which match in any letter case. These name one file or directory. */
static const char files[] =
    "DOCKER_CONFIG DOCKER_CERT_PATH GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM PIP_CONFIG_FILE "
    "NPM_CONFIG_USERCONFIG NPM_CONFIG_GLOBALCONFIG " ROOTS_BUNDLE_VARIABLES " " ROOTS_EXTRA_VARIABLES;

static const char settings[] =
    /* The policy, and the places that it guards. */
    "HOME XDG_CONFIG_HOME XDG_CONFIG_DIRS XDG_STATE_HOME XDG_CACHE_HOME XDG_RUNTIME_DIR CORDON_PLUGIN_PATH "
    "GIT_CONFIG_NOSYSTEM "
    /* Where sandboxes run, and the way out of them. */
    "DOCKER_HOST DOCKER_CONTEXT DOCKER_TLS DOCKER_TLS_VERIFY E2B_API_URL E2B_SANDBOX_URL E2B_DOMAIN "
    "KUBECONFIG KUBERNETES_SERVICE_HOST KUBERNETES_SERVICE_PORT "
    "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY " ROOTS_DIRECTORY_VARIABLES " "
    /* The toolchains that are shown. */
    "PATH PYENV_ROOT RBENV_ROOT PYENV_VERSION RBENV_VERSION NODENV_VERSION GOENV_VERSION JENV_VERSION ASDF_DATA_DIR "
    "ASDF_*_VERSION MISE_DATA_DIR MISE_ENV MISE_*_VERSION VOLTA_HOME CARGO_HOME RUSTUP_HOME RUSTUP_TOOLCHAIN GOROOT "
    "GOPATH GOBIN JAVA_HOME MAVEN_HOME M2_HOME GRADLE_HOME DOTNET_ROOT CUDA_HOME VIRTUAL_ENV CONDA_PREFIX "
    "HOMEBREW_PREFIX";

/* These may hold credentials, so no value is printed. */
static const char private[] = "E2B_API_KEY PIP_* NPM_CONFIG_*";

static bool is_listed(Arena *arena, const char *list, const char *name)
{
    Strings patterns = strings_split(arena, list, " ");
    EACH_STRING(pattern, patterns.items)
        if (fnmatch(*pattern, name, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

static void pass_by_name(Arena *arena, ClientVariables *variables, const char *name)
{
    if (name && !strings_contain(variables->named.items, name))
        strings_add(arena, &variables->named, arena_text(arena, name));
}

static cJSON *read_setting(Invocation *invocation, const char *key)
{
    AUTO_FREE char *text = cordon_config_get(invocation->config, key);
    if (!text)
        return NULL;
    cJSON *value = json_parse(text, strlen(text), NULL);
    if (!value)
        invocation->arena.failed = true;
    return value;
}

/* Those that the config itself reads. */
static void add_configured(Invocation *invocation, ClientVariables *variables)
{
    Arena *arena = &invocation->arena;
    AUTO_JSON cJSON *secrets = read_setting(invocation, "secrets");
    AUTO_JSON cJSON *env = read_setting(invocation, "env");
    AUTO_JSON cJSON *backends = read_setting(invocation, "backends");
    AUTO_JSON cJSON *buckets = read_setting(invocation, "buckets");
    EACH_STRING(variable, (const char *const *)environ)
        if (cJSON_GetArraySize(buckets) > 0 && text_after(*variable, "AWS_"))
            pass_by_name(arena, variables, arena_bytes(arena, *variable, strcspn(*variable, "=")));
    const cJSON *item;
    cJSON_ArrayForEach(item, secrets) {
        const cJSON *from = json_member(item, "from");
        pass_by_name(arena, variables, json_text(from ? from : item, "env"));
    }
    cJSON_ArrayForEach(item, env)
        pass_by_name(arena, variables, json_text(item, "env"));
    pass_by_name(arena, variables, json_text(json_member(json_member(backends, "e2b"), "api_key"), "env"));
}

static void add_callers(Arena *arena, ClientVariables *variables, const char *name, const char *value)
{
    if (!*value || strings_contain(variables->named.items, name))
        return;
    if (is_listed(arena, files, name)) {
        const char *path = path_absolute(arena, NULL, value);
        LIST_ADD(arena, &variables->pinned, (Pinned){name, path ? path : value});
    } else if (is_listed(arena, settings, name)) {
        /* As in http://USER:PASSWORD@HOST. A path may have one too, such as Homebrew's python@3. */
        if (strchr(value, '@') && is_listed(arena, "*_PROXY *_URL", name))
            pass_by_name(arena, variables, name);
        else
            LIST_ADD(arena, &variables->pinned, (Pinned){name, value});
    } else if (is_listed(arena, private, name)) {
        pass_by_name(arena, variables, name);
    }
}

ClientVariables mcp_variables(Invocation *invocation)
{
    Arena *arena = &invocation->arena;
    ClientVariables variables = {0};
    Strings sorted = {0};
    add_configured(invocation, &variables);
    strings_extend(arena, &sorted, (const char *const *)environ);
    strings_sort(&sorted);
    EACH_STRING(entry, sorted.items) {
        const char *equals = strchr(*entry, '=');
        if (equals)
            add_callers(arena, &variables, arena_bytes(arena, *entry, (size_t)(equals - *entry)), equals + 1);
    }
    if (!system_variable("PATH"))
        LIST_ADD(arena, &variables.pinned, (Pinned){"PATH", "/usr/local/bin:/usr/bin:/bin"});
    return variables;
}
