/* Which languages and well-known Python packages a sandbox would have. The tools' instructions need that before any
 * sandbox is open, so it looks at the host's files, and starts no program. */
#include "base/path.h"
#include "base/text.h"
#include "features/features.h"
#include "runtimes/runtimes.h"

/* By the names that code imports. A model's prompt has no room for all that is installed. */
static const char *const known_packages[] = {
    "numpy",      "pandas",  "polars",   "pyarrow",    "duckdb",   "scipy",   "sklearn",  "statsmodels",
    "sympy",      "numba",   "torch",    "tensorflow", "jax",      "xgboost", "cv2",      "PIL",
    "matplotlib", "seaborn", "plotly",   "altair",     "networkx", "nltk",    "openpyxl", "docx",
    "pptx",       "pypdf",   "requests", "httpx",      "bs4",      "lxml",    "yaml",     "pydantic",
    "flask",      "django",  "fastapi",  "sqlalchemy", "pytest",   NULL};

static int plan_toolchains(Sandbox *sandbox, SandboxError *error)
{
    if (toolchains_add(&sandbox->spec, error) < 0)
        return -1;
    sandbox->spec.arena.lookup_error = 0;
    return 0;
}

/* Asking a backend could take as long as opening it. */
static bool runs_hosts_programs(const SandboxConfig *config)
{
    static const char *const local[] = {"auto", "namespace", "bwrap", "landlock", "seatbelt", "process", NULL};
    if (config_value(config, "image"))
        return false;
    const cJSON *backends = config_value(config, "backend");
    return !backends || !backends->child || strings_contain(local, backends->child->valuestring);
}

/* As the sandbox's PATH would find it, which passes over what is out of sight there; or NULL. */
static const char *find_program(Spec *spec, const char *name)
{
    const char *search = environment_find(spec->variables.items, "PATH");
    Strings directories = strings_split(&spec->arena, search ? search : spec->caller_path.inside, ":");
    EACH_STRING(directory, directories.items) {
        if (**directory != '/')
            continue;
        const char *path = path_find_program_in(&spec->arena, *directory, name);
        if (!path)
            continue;
        const char *real = path_real(&spec->arena, path);
        if (real && toolchains_show(spec, real))
            return path;
    }
    return NULL;
}

static const char *program_of(const cJSON *row)
{
    static const char *const steps[] = {"version", "compile", "run", NULL};
    EACH_STRING(step, steps) {
        const char *first = cJSON_GetStringValue(cJSON_GetArrayItem(json_member(row, *step), 0));
        if (first)
            return first;
    }
    return "";
}

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

/* Where CPython, virtual environments, Debian and Fedora keep packages. */
static Strings package_directories(Arena *arena, const char *python)
{
    Strings directories = {0};
    const char *real = path_real(arena, python);
    if (!real)
        return directories;
    const char *prefix = path_parent(arena, path_parent(arena, python));
    if (!exists(path_join(arena, prefix, "pyvenv.cfg")))
        prefix = path_parent(arena, path_parent(arena, real));
    const char *version = path_last_part(real); /* such as python3.12 */
    static const char *const libraries[] = {"lib", "lib64", "local/lib", "local/lib64", NULL};
    EACH_STRING(library, libraries)
        strings_add(arena, &directories, arena_format(arena, "%s/%s/%s/site-packages", prefix, *library, version));
    strings_add(arena, &directories, arena_format(arena, "%s/local/lib/%s/dist-packages", prefix, version));
    strings_add(arena, &directories, arena_format(arena, "%s/lib/python3/dist-packages", prefix));
    return directories;
}

static void put_python_packages(JsonWriter *json, Spec *spec)
{
    Arena *arena = &spec->arena;
    const char *python = find_program(spec, "python3");
    Strings candidates = {0};
    if (python)
        candidates = package_directories(arena, python);
    Strings directories = {0};
    EACH_STRING(candidate, candidates.items)
        if (exists(*candidate))
            strings_add(arena, &directories, *candidate);
    json_begin(json, "python", '[');
    EACH_STRING(name, known_packages) {
        bool found = false;
        EACH_STRING(directory, directories.items)
            found |= exists(arena_format(arena, "%s/%s/__init__.py", *directory, *name));
        if (found)
            json_put_text(json, NULL, *name);
    }
    json_end(json, ']');
}

char *inventory_take(const SandboxConfig *config)
{
    static const Stage planning = {.plan = plan_toolchains};
    static const Stage *const stages[] = {&planning, NULL};
    if (!runs_hosts_programs(config))
        return NULL;
    SandboxError error;
    AUTO(sandbox_scope) Sandbox *sandbox = sandbox_plan(config, stages, true, &error);
    AUTO_JSON cJSON *table = runtime_table(config, &error);
    if (!sandbox || !table)
        return NULL;
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_begin(&json, "languages", '[');
    for (const cJSON *row = table->child; row; row = row->next)
        if (find_program(&sandbox->spec, program_of(row)))
            json_put_text(&json, NULL, row->string);
    json_end(&json, ']');
    put_python_packages(&json, &sandbox->spec);
    json_end(&json, '}');
    json.buffer.failed |= sandbox->spec.arena.failed;
    return json_finish(&json);
}
