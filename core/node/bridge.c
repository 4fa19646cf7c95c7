/* The queue to JavaScript, the questions that wait for it, and the list of resources. */
#include "node/bridge.h"

#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

enum { POLL_MS = 50, GRACE_MS = 1000 };

typedef struct Question {
    double number;
    bool is_answered;
    Value answer;
    struct Question *next;
} Question;

struct Bridge {
    napi_threadsafe_function queue;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool is_closed;
    size_t calls, releases; /* under way; the first counts the second too */
    double last_question;
    Question *questions;
    Resource *newest;
};

/* Numbers and a payload, and not one list, so that a call's end is told even when memory has run out. */
typedef struct Message {
    double target, question;
    Value payload;
} Message;

/* A payload that JavaScript cannot hold arrives as undefined. */
static napi_value payload_to_js(napi_env env, Value *payload)
{
    napi_value made = NULL;
    if (!payload->failed)
        made = value_to_js(env, payload);
    if (!made) {
        napi_get_and_clear_last_exception(env, &made);
        napi_get_undefined(env, &made);
    }
    return made;
}

static void deliver(napi_env env, napi_value receive, void *context, void *data)
{
    (void)context;
    Message *message = data;
    if (env) {
        napi_value words[3] = {0};
        napi_create_double(env, message->target, &words[0]);
        napi_create_double(env, message->question, &words[1]);
        words[2] = payload_to_js(env, &message->payload);
        napi_call_function(env, receive, receive, 3, words, NULL);
    }
    value_free(&message->payload);
    free(message);
}

static void close_with_environment(void *bridge)
{
    bridge_close(bridge);
}

/* A bridge is never freed: a call that cannot be interrupted may outlive JavaScript. */
Bridge *bridge_open(napi_env env, napi_value receive)
{
    Bridge *bridge = malloc(sizeof *bridge);
    if (!bridge)
        return NULL;
    *bridge = (Bridge){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    napi_value name;
    napi_create_string_utf8(env, "cordon", NAPI_AUTO_LENGTH, &name);
    if (napi_create_threadsafe_function(env, receive, NULL, name, 0, 1, NULL, NULL, NULL, deliver, &bridge->queue)) {
        free(bridge);
        return NULL;
    }
    bridge_keep_alive(bridge, env, false);
    /* Hooks run in reverse, so this one runs while the queue still exists. */
    napi_add_env_cleanup_hook(env, close_with_environment, bridge);
    return bridge;
}

bool bridge_is_closed(const Bridge *bridge)
{
    return bridge->is_closed;
}

void bridge_keep_alive(Bridge *bridge, napi_env env, bool wanted)
{
    if (wanted)
        napi_ref_threadsafe_function(env, bridge->queue);
    else
        napi_unref_threadsafe_function(env, bridge->queue);
}

/* With the lock held. */
static void wait_briefly(Bridge *bridge)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    long nanoseconds = until.tv_nsec + POLL_MS * 1000000L;
    until.tv_sec += nanoseconds / 1000000000;
    until.tv_nsec = nanoseconds % 1000000000;
    pthread_cond_timedwait(&bridge->changed, &bridge->lock, &until);
}

/* With the lock held. */
static bool send_message(Bridge *bridge, Message given)
{
    Message *message = malloc(sizeof *message);
    if (message && !bridge->is_closed) {
        *message = given;
        if (napi_call_threadsafe_function(bridge->queue, message, napi_tsfn_nonblocking) == napi_ok)
            return true;
    }
    value_free(&given.payload);
    free(message);
    return false;
}

void bridge_tell(const Listener *listener, Value payload)
{
    pthread_mutex_lock(&listener->bridge->lock);
    send_message(listener->bridge, (Message){listener->target, 0, payload});
    pthread_mutex_unlock(&listener->bridge->lock);
}

static bool is_readable(int fd)
{
    return fd >= 0 && poll(&(struct pollfd){fd, POLLIN}, 1, 0) > 0;
}

Value bridge_ask(const Listener *listener, Value payload, int ended_fd)
{
    Bridge *bridge = listener->bridge;
    pthread_mutex_lock(&bridge->lock);
    Question question = {.number = ++bridge->last_question, .next = bridge->questions};
    bridge->questions = &question;
    bool is_sent = send_message(bridge, (Message){listener->target, question.number, payload});
    while (is_sent && !question.is_answered && !bridge->is_closed && !is_readable(ended_fd))
        wait_briefly(bridge);

    Question **link = &bridge->questions;
    while (*link != &question)
        link = &(*link)->next;
    *link = question.next;
    pthread_mutex_unlock(&bridge->lock);
    return question.answer;
}

void bridge_answer(Bridge *bridge, double number, Value answer)
{
    pthread_mutex_lock(&bridge->lock);
    Question *question = bridge->questions;
    while (question && question->number != number)
        question = question->next;
    if (question && !question->is_answered) {
        question->answer = answer;
        question->is_answered = true;
        pthread_cond_broadcast(&bridge->changed);
    } else {
        value_free(&answer);
    }
    pthread_mutex_unlock(&bridge->lock);
}

void bridge_begin_call(Bridge *bridge, bool releases)
{
    pthread_mutex_lock(&bridge->lock);
    bridge->calls++;
    if (releases)
        bridge->releases++;
    pthread_mutex_unlock(&bridge->lock);
}

void bridge_end_call(Bridge *bridge, bool releases)
{
    pthread_mutex_lock(&bridge->lock);
    bridge->calls--;
    if (releases)
        bridge->releases--;
    if (!bridge->calls)
        pthread_cond_broadcast(&bridge->changed);
    pthread_mutex_unlock(&bridge->lock);
}

Value bridge_adopt(Bridge *bridge, const ResourceKind *kind, void *object)
{
    Resource *resource = malloc(sizeof *resource);
    if (!resource) {
        kind->release(object, NULL);
        return (Value){.failed = true};
    }
    pthread_mutex_lock(&bridge->lock);
    *resource = (Resource){kind, object, .older = bridge->newest};
    if (bridge->newest)
        bridge->newest->newer = resource;
    bridge->newest = resource;
    pthread_mutex_unlock(&bridge->lock);
    return (Value){VALUE_RESOURCE, .resource = resource};
}

void *bridge_disown(Bridge *bridge, Resource *resource)
{
    pthread_mutex_lock(&bridge->lock);
    if (resource->older)
        resource->older->newer = resource->newer;
    if (bridge->newest == resource)
        bridge->newest = resource->older;
    else
        resource->newer->older = resource->older;
    pthread_mutex_unlock(&bridge->lock);
    void *object = resource->object;
    free(resource);
    return object;
}

void bridge_close(Bridge *bridge)
{
    if (bridge->is_closed)
        return;
    pthread_mutex_lock(&bridge->lock);
    bridge->is_closed = true;
    pthread_cond_broadcast(&bridge->changed);
    for (Resource *resource = bridge->newest; resource; resource = resource->older)
        if (resource->kind->interrupt)
            resource->kind->interrupt(resource->object);
    for (int waited = 0; bridge->releases || (bridge->calls && waited < GRACE_MS); waited += POLL_MS)
        wait_briefly(bridge);
    bool is_idle = !bridge->calls;
    /* A call that is left may still add a resource, but takes none away. */
    Resource *newest = bridge->newest;
    pthread_mutex_unlock(&bridge->lock);

    for (Resource *resource = newest; resource && !is_idle; resource = resource->older)
        if (resource->kind->save)
            resource->kind->save(resource->object, NULL);
    /* Newest first, since a resource borrows only from older ones. */
    while (is_idle && bridge->newest) {
        const ResourceKind *kind = bridge->newest->kind;
        kind->release(bridge_disown(bridge, bridge->newest), NULL);
    }
}
