/* Pausing, resuming and ending sandboxes: when a client asks, when their time is up, and when the server stops. */
#include "base/error.h"
#include "base/io.h"
#include "serve/commands.h"
#include "serve/state.h"

#include <stdatomic.h>
#include <stdio.h>

#define FILES "files"

enum { MOST_TENDERS = 256 };

static Stored stored_as(const Box *box)
{
    return (Stored){box->tenant, KIND_SANDBOX, box->id};
}

/* Returns 1 if the processes are frozen, 0 if the backend cannot do that, or -1. */
static int freeze(Box *box, SandboxError *error)
{
    if (cordon_control(box->sandbox, "pause", NULL, NULL, error) == 0)
        return 1;
    return error->code == CORDON_E_UNSUPPORTED ? 0 : -1;
}

static int thaw(Box *box, SandboxError *error)
{
    return cordon_control(box->sandbox, "resume", NULL, NULL, error);
}

/* Returns whether it froze the processes, or -1. Where commands carry the files, they must go on running. */
static int make_still(Box *box, SandboxError *error)
{
    box_drain(box);
    if (cordon_checkpoint_needs_commands(box->sandbox))
        return 0;
    return freeze(box, error);
}

int box_hold_still(Box *box, int (*use)(Box *, void *, SandboxError *), void *context, SandboxError *error)
{
    int frozen = make_still(box, error);
    if (frozen < 0)
        return -1;
    int status = use(box, context, error);
    SandboxError cause;
    if (frozen && thaw(box, &cause) < 0)
        box_note_error(box, &cause);
    return status;
}

static int save_files(Box *box, SandboxError *error)
{
    int64_t began_ms = clock_wall_ms();
    if (state_put_checkpoint(stored_as(box), FILES, (Source){-1, box->sandbox}, error) < 0)
        return cordon_fail_within(error, "save the sandbox's files");
    HOLD(&box->lock);
    box->saved_ms = began_ms;
    return 0;
}

static void mark_paused(Box *box)
{
    HOLD(&box->lock);
    box->tenant->counts[COUNT_PAUSES]++;
    box->paused = true;
    box->deadline = NEVER;
    box->end_ms = clock_wall_ms();
}

/* A sandbox that cannot be stored as paused stays as it was. */
static int store_as_paused(Box *box, SandboxError *error)
{
    int64_t deadline = box->deadline;
    int64_t end_ms = box->end_ms;
    if (box->is_open && save_files(box, error) < 0)
        return -1;
    mark_paused(box);
    if (box_store_record(box, error) == 0) {
        box->is_saved = true;
        return 0;
    }
    box->paused = false;
    box->deadline = deadline;
    box->end_ms = end_ms;
    return -1;
}

int box_pause(Box *box, bool keep_processes, SandboxError *error)
{
    if (!box->is_open)
        return store_as_paused(box, error);
    int frozen = make_still(box, error);
    if (frozen < 0)
        return -1;
    if (store_as_paused(box, error) < 0) {
        if (frozen)
            thaw(box, NULL);
        return -1;
    }
    if (!frozen && keep_processes)
        frozen = freeze(box, error);
    if (frozen > 0 && keep_processes)
        return 0;
    return box_retire(box, error);
}

int box_retire(Box *box, SandboxError *error)
{
    if (!box->paused)
        mark_paused(box);
    AUTO(box_scope) Box *successor = box_successor(box, error);
    if (!successor)
        return -1;
    box_close(box, successor);
    return 0;
}

static int reopen(Box *box, const Call *call, SandboxError *error)
{
    AUTO_FD int checkpoint = state_open_checkpoint(stored_as(box), FILES, error);
    if (checkpoint < 0 || box_open(box, call, (Source){.checkpoint = checkpoint}, error) < 0) {
        /* The sandbox is still there, and a client must not take it for gone. */
        if (error->code == CORDON_E_NOT_FOUND || error->code == CORDON_E_LOST)
            error->code = CORDON_E_IO;
        return cordon_fail_within(error, "the sandbox stays stored, since it cannot be opened");
    }
    return 0;
}

int box_wake(Box *box, const Call *call, SandboxError *error)
{
    if (box->is_open && !box->paused)
        return 0;
    bool was_open = box->is_open;
    if (!was_open) {
        if (reopen(box, call, error) < 0)
            return -1;
    } else if (thaw(box, error) < 0) {
        box_note_error(box, error);
        return -1;
    }
    pthread_mutex_lock(&box->lock);
    box->paused = false;
    box->is_saved = false;
    pthread_mutex_unlock(&box->lock);
    /* Its owner must get at the files even if this fails. The command and its status are in the sandbox's log. */
    if (!was_open)
        box_start_services(box, &(SandboxError){0});
    return 0;
}

static bool is_frozen_and_saved(const Box *box)
{
    return box->is_open && box->paused && box->is_saved;
}

bool boxes_make_room(Tenant *tenant)
{
    AUTO(boxes_release) Boxes boxes = {0};
    if (!boxes_gather(tenant->server, tenant, &boxes))
        return false;
    Box *oldest = NULL;
    for (size_t i = 0; i < boxes.count; i++)
        if (is_frozen_and_saved(boxes.items[i]) && (!oldest || boxes.items[i]->end_ms <= oldest->end_ms))
            oldest = boxes.items[i];
    if (!oldest)
        return false;
    /* If another thread got to it first, there may be room now, or another to try. */
    if (!box_claim(oldest))
        return true;
    bool failed = is_frozen_and_saved(oldest) && box_retire(oldest, &(SandboxError){0}) < 0;
    box_unclaim(oldest);
    return !failed;
}

int box_kill(Box *box, SandboxError *error)
{
    if (!box_close(box, NULL) || !box->saved_ms)
        return 0;
    return state_remove(stored_as(box), error);
}

static void report(const Box *box, const char *what, const SandboxError *error)
{
    fprintf(stderr, "cordon: the sandbox %s %s: %s\n", box->id, what, error->message);
}

/* No later server could tell an MCP session's client what became of it. */
static bool outlives_server(const Box *box)
{
    bool is_session = box->idle_ms && !box->name;
    return box->server->state >= 0 && !box->server->state_is_temporary && !box->is_helper && !is_session;
}

static int save_for_restart(Box *box, SandboxError *error)
{
    if (box->is_open && !box->is_saved) {
        if (!box->paused && make_still(box, error) < 0)
            return -1;
        /* A frozen sandbox cannot run the commands that would carry its files. */
        if (box->paused && cordon_checkpoint_needs_commands(box->sandbox) && thaw(box, error) < 0)
            return -1;
        if (save_files(box, error) < 0)
            return -1;
    } else if (box->paused && !box->is_stored_running) {
        return 0;
    }
    return box_store_record(box, error);
}

static void shut_down(Box *box)
{
    SandboxError error;
    if (outlives_server(box) && save_for_restart(box, &error) < 0) {
        report(box, "was not saved", &error);
        box->server->unsaved_count++;
        /* Its older files come back paused, as after a crash. The other sandboxes need not. */
        mark_paused(box);
        if (box->is_stored_running && box_store_record(box, &error) < 0)
            box->server->has_stale_record = true;
    }
    box_close(box, NULL);
}

/* If its files cannot be stored, they stay in memory: that is better than to lose them, or to let it run on. */
static void pause_on_timeout(Box *box)
{
    SandboxError error;
    if (box_pause(box, box->keeps_processes, &error) == 0)
        return;
    report(box, "is paused, but not saved", &error);
    if (box->is_open && freeze(box, &error) < 0)
        box_note_error(box, &error);
    mark_paused(box);
}

static bool is_due(Box *box)
{
    if (clock_us() < box->deadline)
        return false;
    HOLD(&box->lock);
    return !box->idle_ms || !box->visits;
}

/* What was saved of a sandbox that has died is kept, as after a crash of the server. */
static void bury(Box *box)
{
    SandboxError error;
    if (!box->is_stored || box->server->stopping || box_retire(box, &error) < 0)
        box_close(box, NULL);
}

static void tend_claimed(Box *box)
{
    SandboxError error;
    if (box->server->stopping)
        shut_down(box);
    else if (is_due(box) && box->pauses_on_timeout)
        pause_on_timeout(box);
    else if (is_due(box) && box_kill(box, &error) < 0)
        report(box, "has ended, but is still stored", &error);
}

/* Takes over a reference. */
static void *tend(void *context)
{
    Box *box = context;
    Server *server = box->server;
    if (box_claim(box)) {
        tend_claimed(box);
        box_unclaim(box);
    } else {
        bury(box);
    }
    box->is_tended = false;
    box_release(box);
    HOLD(&server->lock);
    server->tender_count--;
    pthread_cond_broadcast(&server->changed);
    return NULL;
}

/* Each gets a thread of its own, so that one which is slow to save or to die delays no other. */
void boxes_expire(Server *server)
{
    HOLD(&server->lock);
    for (Box *box = server->boxes; box && server->tender_count < MOST_TENDERS; box = box->next) {
        if (box->is_tended || (!server->stopping && !box->ended && !is_due(box)))
            continue;
        box->is_tended = true;
        if (start_detached(tend, box_hold(box), NULL) == 0) {
            server->tender_count++;
            continue;
        }
        /* The list has another reference. */
        box->references--;
        box->is_tended = false;
    }
}

int64_t boxes_shut_down(Server *server)
{
    pthread_mutex_lock(&server->lock);
    server->stopping = true;
    pthread_cond_broadcast(&server->stopped);
    while (server->boxes || server->box_count || server->tender_count || server->builder_count ||
           server->tunnel_count) {
        pthread_mutex_unlock(&server->lock);
        boxes_expire(server);
        pthread_mutex_lock(&server->lock);
        if (server->box_count || server->tender_count || server->builder_count || server->tunnel_count)
            wait_a_tick(&server->changed, &server->lock);
    }
    pthread_mutex_unlock(&server->lock);
    return server->unsaved_count;
}
