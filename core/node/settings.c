/* From the list that src/settings.ts makes to a config, and the config's callbacks. */
#include "node/call.h"

#include <stdlib.h>

/* OPTIONS has three texts for each option: its key, its value and its name in messages. */
enum { READS_FILES, FILE_NAME, GUARDED, KEYS, OPTIONS, LISTENER };

static int release_listener(void *listener, SandboxError *error)
{
    (void)error;
    free(listener);
    return 0;
}

const ResourceKind listener_kind = {'L', release_listener};

int settings_ask(void *listener, const SandboxQuestion *question)
{
    Value payload = VALUES(value_text("question"), value_text(question->kind), value_text(question->subject),
                           value_text(question->detail), value_text(question->sandbox), value_text(question->text));
    Value answer = bridge_ask(listener, payload, (int)question->ended_fd);
    int number = CORDON_ANSWER_NONE;
    if (answer.data)
        number = cordon_answer_parse(answer.data);
    value_free(&answer);
    return number;
}

static void report_progress(void *listener, const char *line)
{
    bridge_tell(listener, VALUES(value_text("progress"), value_text(line)));
}

static int fill(SandboxConfig *config, const Value *settings, SandboxError *error)
{
    if (settings[READS_FILES].number && cordon_config_load(config, settings[FILE_NAME].data, error) < 0)
        return -1;
    /* The host runs this package, which may lie in a workspace's node_modules. */
    if (cordon_config_guard(config, settings[GUARDED].data, error) < 0)
        return -1;
    if (cordon_config_add_json(config, settings[KEYS].data, "the options", error) < 0)
        return -1;
    const char *const *words = settings[OPTIONS].texts;
    for (size_t i = 0; i + 2 < settings[OPTIONS].count; i += 3)
        if (cordon_config_set(config, words[i], words[i + 1], words[i + 2], error) < 0)
            return -1;
    if (settings[LISTENER].resource) {
        cordon_config_on_question(config, settings_ask, settings[LISTENER].resource->object);
        cordon_config_on_progress(config, report_progress, settings[LISTENER].resource->object);
    }
    return 0;
}

int settings_use(Call *call, int (*use)(Call *call, const SandboxConfig *config))
{
    SandboxConfig *config = cordon_config_new();
    if (!config)
        return call_fail_memory(call);
    int status = fill(config, argument(call, 0)->items, &call->error);
    if (status == 0)
        status = use(call, config);
    cordon_config_free(config);
    return status;
}
