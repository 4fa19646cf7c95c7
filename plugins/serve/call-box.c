/* Getting hold of a call's sandbox, which may be paused, stored, or just now replaced by its successor. */
#include "serve/http.h"

#include <sys/param.h>

/* As on E2B, so that traffic does not pause and resume a sandbox all the time. */
enum { LEAST_WAKING_MS = 60000, SUCCESSOR_PAUSE_MS = 10 };

static int refuse_missing(Call *call, const char *id)
{
    if (call->server->stopping)
        return refuse(call, 503, "the server is shutting down");
    if (call->goes_inside)
        return refuse_gone(call);
    return refuse(call, 404, "sandbox '%s' doesn't exist, or has ended", id);
}

bool call_may_use(const Call *call, const Box *box)
{
    return box->tenant == call->tenant || is_operator(call->tenant);
}

Box *call_look_up(const Call *call, const char *id)
{
    AUTO(box_scope) Box *box = box_find(call->server, id);
    if (!box || !call_may_use(call, box))
        return NULL;
    return TAKE(box);
}

int call_find(Call *call)
{
    call->box = call_look_up(call, call->item);
    if (!call->box)
        return refuse_missing(call, call->item);
    return 0;
}

int call_claim(Call *call)
{
    while (!box_claim(call->box)) {
        Box *listed = box_find(call->server, call->box->id);
        if (!listed)
            return refuse_missing(call, call->box->id);
        bool is_dying = listed == call->box;
        box_release(call->box);
        call->box = listed;
        if (is_dying && !listed->is_stored)
            return refuse_missing(call, listed->id);
        if (is_dying)
            poll(NULL, 0, SUCCESSOR_PAUSE_MS);
    }
    return 0;
}

/* Under a claim, which it gives up if it fails. Returns whether the box was paused, or -1. */
static int wake(Call *call, int64_t timeout_ms, SandboxError *error)
{
    Box *box = call->box;
    bool was_paused = box->paused;
    if (box_wake(box, call, error) < 0) {
        box_unclaim(box);
        return -1;
    }
    if (was_paused)
        box_set_timeout(box, box->idle_ms ? box->idle_ms : timeout_ms);
    return was_paused;
}

int call_claim_awake(Call *call, int64_t timeout_ms)
{
    SandboxError error;
    for (;;) {
        if (call_claim(call) < 0)
            return -1;
        int resumed = wake(call, timeout_ms, &error);
        if (resumed >= 0)
            return resumed;
        /* If it died while it was frozen, its successor has the files. */
        if (!call->box->ended)
            return refuse_error(call, &error);
    }
}

int call_claim_running(Call *call)
{
    SandboxError error;
    if (call_claim(call) < 0)
        return -1;
    if (call->box->paused) {
        box_unclaim(call->box);
        if (call->goes_inside)
            return refuse_gone(call);
        return refuse(call, 409, "sandbox '%s' is paused; connect to it first", call->box->id);
    }
    if (wake(call, 0, &error) < 0)
        return refuse_error(call, &error);
    return 0;
}

int call_wake(Call *call)
{
    const Box *box = call->box;
    if (box->is_open && !box->paused && !(box->ended && box->is_stored))
        return 0;
    call->goes_inside = true;
    int64_t timeout_ms = MIN(MAX(box->first_timeout_ms, LEAST_WAKING_MS), call->server->max_lifetime_ms);
    int status;
    if (box->resumes_on_traffic)
        status = call_claim_awake(call, timeout_ms);
    else
        status = call_claim_running(call);
    if (status < 0)
        return -1;
    box_unclaim(call->box);
    return 0;
}
