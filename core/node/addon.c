/* The functions that src/native.ts calls. A call that can block gets a thread of its own: Node's pool has only four,
 * and commands that run for minutes would starve the program's file and DNS work. */
#include "node/call.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { STACK_SIZE = 8 << 20 };

static int get_version(Call *call)
{
    call->result = value_text(cordon_version());
    return 0;
}

static int make_listener(Call *call)
{
    Listener *listener = malloc(sizeof *listener);
    if (listener)
        *listener = (Listener){call->caller.bridge, argument(call, 0)->number};
    return call_give_object(call, 0, &listener_kind, &listener);
}

static int release(Call *call)
{
    Resource *resource = argument(call, 0)->resource;
    const ResourceKind *kind = resource->kind;
    return kind->release(bridge_disown(call->caller.bridge, resource), &call->error);
}

static int interrupt(Call *call)
{
    const Resource *resource = argument(call, 0)->resource;
    if (resource->kind->interrupt)
        resource->kind->interrupt(resource->object);
    return 0;
}

static int answer(Call *call)
{
    bridge_answer(call->caller.bridge, argument(call, 0)->number, value_text(text_at(call, 1)));
    return 0;
}

static int shut_down(Call *call)
{
    bridge_close(call->caller.bridge);
    return 0;
}

static const Operation own_operations[] = {
    {"version", "", get_version},
    {"listener", "n", make_listener},
    {"release", "*", release, .releases = true},
    {"interrupt", "*", interrupt},
    {"answer", "n?t", answer},
    {"shutDown", "", shut_down},
    {0},
};

static const Operation *find_operation(const char *name)
{
    static const Operation *const tables[] = {command_operations, own_operations,  sandbox_operations, file_operations,
                                              policy_operations,  tool_operations, state_operations,   NULL};
    for (const Operation *const *table = tables; *table; table++)
        for (const Operation *operation = *table; operation->name; operation++)
            if (strcmp(operation->name, name) == 0)
                return operation;
    return NULL;
}

static int prepare(Call *call, napi_env env, napi_value name, napi_value arguments)
{
    char text[32] = "";
    napi_get_value_string_utf8(env, name, text, sizeof text, NULL);
    call->operation = find_operation(text);
    if (!call->operation)
        return cordon_fail(&call->error, CORDON_E_INVALID, 0, "the binding has no operation '%s'", text);
    if (bridge_is_closed(call->caller.bridge))
        return cordon_fail(&call->error, CORDON_E_LOST, 0, "the program is ending, and its sandboxes are closed");
    if (value_from_js(env, arguments, &call->arguments) < 0)
        return cordon_fail(&call->error, CORDON_E_INVALID, 0, "expected a string, a number or a Uint8Array");
    if (call->arguments.failed)
        return call_fail_memory(call);
    return call_check(&call->arguments, call->operation->signature, &call->error);
}

/* Frees what the call holds, and gives [result], or [code, errno, message]. */
static Value conclude(Call *call, int status)
{
    value_free(&call->arguments);
    if (status >= 0)
        return VALUES(call->result);
    value_free(&call->result);
    const SandboxError *error = &call->error;
    return VALUES(value_text(cordon_error_name(error->code)), value_number(error->os_error),
                  value_text(error->message));
}

static bool releases(const Call *call)
{
    return call->operation && call->operation->releases;
}

static void finish(Call *call, int status)
{
    Listener caller = call->caller;
    bool was_release = releases(call);
    bridge_tell(&caller, conclude(call, status));
    free(call);
    bridge_end_call(caller.bridge, was_release);
}

static void *work(void *argument)
{
    Call *call = argument;
    libraries_load();
    finish(call, call->operation->run(call));
    return NULL;
}

static int start_thread(Call *call)
{
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    int failure = pthread_create(&thread, &attributes, work, call);
    pthread_attr_destroy(&attributes);
    if (failure)
        return cordon_fail(&call->error, CORDON_E_SETUP, failure, "start a thread for the call");
    return 0;
}

static Bridge *read_arguments(napi_env env, napi_callback_info info, napi_value *words, size_t count)
{
    void *bridge = NULL;
    napi_get_cb_info(env, info, &count, words, NULL, NULL);
    napi_get_instance_data(env, &bridge);
    return bridge;
}

/* start(name, arguments, target): the outcome comes as a message. */
static napi_value js_start(napi_env env, napi_callback_info info)
{
    napi_value words[3];
    Bridge *bridge = read_arguments(env, info, words, 3);
    Call *call = calloc(1, sizeof *call);
    if (!call) {
        napi_throw_error(env, NULL, "out of memory");
        return NULL;
    }
    call->caller.bridge = bridge;
    napi_get_value_double(env, words[2], &call->caller.target);
    int status = prepare(call, env, words[0], words[1]);
    bridge_begin_call(bridge, releases(call));
    if (status < 0 || start_thread(call) < 0)
        finish(call, -1);
    return NULL;
}

/* now(name, arguments): gives the outcome, for an operation that never waits. */
static napi_value js_now(napi_env env, napi_callback_info info)
{
    napi_value words[2];
    Call call = {.caller.bridge = read_arguments(env, info, words, 2)};
    int status = prepare(&call, env, words[0], words[1]);
    if (status == 0)
        status = call.operation->run(&call);
    Value outcome = conclude(&call, status);
    napi_value made = outcome.failed ? NULL : value_to_js(env, &outcome);
    value_free(&outcome);
    return made;
}

/* keepAlive(wanted) */
static napi_value js_keep_alive(napi_env env, napi_callback_info info)
{
    napi_value word;
    bool wanted = false;
    Bridge *bridge = read_arguments(env, info, &word, 1);
    napi_get_value_bool(env, word, &wanted);
    bridge_keep_alive(bridge, env, wanted);
    return NULL;
}

/* connect(receive): comes first, and once. */
static napi_value js_connect(napi_env env, napi_callback_info info)
{
    napi_value receive;
    read_arguments(env, info, &receive, 1);
    Bridge *bridge = bridge_open(env, receive);
    if (bridge)
        napi_set_instance_data(env, bridge, NULL, NULL);
    else
        napi_throw_error(env, NULL, "cannot make a queue for Cordon's messages");
    return NULL;
}

NAPI_MODULE_INIT()
{
    const napi_property_descriptor functions[] = {
        {"connect", .method = js_connect},
        {"start", .method = js_start},
        {"now", .method = js_now},
        {"keepAlive", .method = js_keep_alive},
    };
    napi_define_properties(env, exports, sizeof functions / sizeof *functions, functions);
    return exports;
}
