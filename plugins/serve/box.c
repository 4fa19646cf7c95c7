/* The list of sandboxes, and who may use one when: references, visits and claims. */
#include "serve/box.h"
#include "base/error.h"
#include "base/io.h"
#include "base/text.h"
#include "serve/replicas.h"

#include <string.h>

enum { DRAIN_TIMEOUT_MS = 5000 };

Box *box_new(Tenant *tenant, const Template *origin, SandboxError *error)
{
    Box *box = calloc(1, sizeof *box);
    if (!box) {
        fail_memory(error);
        return NULL;
    }
    *box = (Box){.server = tenant->server,
                 .tenant = tenant,
                 .origin = origin,
                 .description = origin->description,
                 .internet = true,
                 .references = 1};
    pthread_mutex_init(&box->lock, NULL);
    pthread_cond_init(&box->changed, NULL);
    if (random_text(box->id, sizeof box->id, BOX_ID_ALPHABET, error) == 0 &&
        random_text(box->token, sizeof box->token, HEX, error) == 0 &&
        random_text(box->traffic_token, sizeof box->traffic_token, HEX, error) == 0) {
        replicas_sign_id(box->server, box->id);
        return box;
    }
    box_release(box);
    return NULL;
}

bool looks_like_id(const char *name)
{
    return strlen(name) == BOX_ID_SIZE - 1 && !name[strspn(name, BOX_ID_ALPHABET)];
}

Box *box_hold(Box *box)
{
    box->references++;
    return box;
}

void box_release(Box *box)
{
    if (!box || --box->references)
        return;
    watchers_free(box);
    processes_free(box);
    share_return(box->tenant, NULL, SHARE_MEMORY, box->cost);
    buffer_free(&box->samples);
    cJSON_Delete(box->request);
    cJSON_Delete(box->recipe);
    pthread_cond_destroy(&box->changed);
    pthread_mutex_destroy(&box->lock);
    arena_free(&box->arena);
    free(box);
}

void box_list(Box *box)
{
    Server *server = box->server;
    HOLD(&server->lock);
    if (!box->serial)
        box->serial = replicas_next_serial(box);
    if (box->serial > server->serial)
        server->serial = box->serial;
    box->next = server->boxes;
    server->boxes = box_hold(box);
}

Box *box_find(Server *server, const char *id)
{
    HOLD(&server->lock);
    /* The id is a secret too, where it alone opens the published ports. */
    for (Box *box = server->boxes; box; box = box->next)
        if (*id == *box->id && !box->is_helper && secret_equal(id, box->id))
            return box_hold(box);
    return NULL;
}

Box *box_find_named(Tenant *tenant, const char *name)
{
    HOLD(&tenant->server->lock);
    for (Box *box = tenant->server->boxes; box; box = box->next)
        if (!box->ended && box->tenant == tenant && text_equal(box->name, name))
            return box_hold(box);
    return NULL;
}

static int newest_first(const void *left, const void *right)
{
    const Box *a = *(Box *const *)left;
    const Box *b = *(Box *const *)right;
    return a->serial > b->serial ? -1 : 1;
}

bool boxes_gather(Server *server, const Tenant *tenant, Boxes *boxes)
{
    HOLD(&server->lock);
    size_t listed = 0;
    for (const Box *box = server->boxes; box; box = box->next)
        listed++;
    *boxes = (Boxes){.items = calloc(listed + 1, sizeof(Box *))};
    if (!boxes->items)
        return false;
    for (Box *box = server->boxes; box; box = box->next)
        if (!box->is_helper && !box->ended && (!tenant || box->tenant == tenant))
            boxes->items[boxes->count++] = box_hold(box);
    qsort(boxes->items, boxes->count, sizeof(Box *), newest_first);
    return true;
}

void boxes_release(Boxes *boxes)
{
    for (size_t i = 0; i < boxes->count; i++)
        box_release(boxes->items[i]);
    free(boxes->items);
}

int64_t box_cpu_count(const Box *box)
{
    if (box->millicpus)
        return (box->millicpus + 999) / 1000;
    return sysconf(_SC_NPROCESSORS_ONLN);
}

void box_set_timeout(Box *box, int64_t timeout_ms)
{
    box->deadline = deadline_after(timeout_ms);
    box->end_ms = clock_wall_ms() + (timeout_ms ? timeout_ms : box->server->max_lifetime_ms);
}

/* Under the lock. */
static bool is_claimed_by_another(const Box *box)
{
    return box->claimed && !pthread_equal(box->claimer, pthread_self());
}

bool box_claim(Box *box)
{
    HOLD(&box->lock);
    while (box->claimed)
        pthread_cond_wait(&box->changed, &box->lock);
    if (box->ended)
        return false;
    box->claimed = true;
    box->claimer = pthread_self();
    return true;
}

void box_unclaim(Box *box)
{
    HOLD(&box->lock);
    box->claimed = false;
    pthread_cond_broadcast(&box->changed);
}

static bool unlist(Box *box, Box *successor)
{
    HOLD(&box->server->lock);
    Box **link = &box->server->boxes;
    while (*link && *link != box)
        link = &(*link)->next;
    if (!*link)
        return false;
    *link = box->next;
    if (successor) {
        successor->next = box->next;
        *link = box_hold(successor);
    }
    box->ended = true;
    return true;
}

static void end_visits(Box *box)
{
    HOLD(&box->lock);
    while (is_claimed_by_another(box))
        pthread_cond_wait(&box->changed, &box->lock);
    if (box->is_open)
        cordon_cancel_files(box->sandbox);
    for (const Visit *visit = box->visits; visit; visit = visit->next)
        if (visit->cancel)
            visit->cancel(visit->context);
    while (box->visits)
        pthread_cond_wait(&box->changed, &box->lock);
}

bool box_close(Box *box, Box *successor)
{
    if (!unlist(box, successor))
        return false;
    end_visits(box);
    if (box->is_open)
        box_close_sandbox(box);
    /* The list's reference. The caller has another. */
    box->references--;
    return true;
}

/* Under the lock. With a NULL thread, anyone's. */
static bool has_brief_visit(const Box *box, const pthread_t *thread)
{
    for (const Visit *visit = box->visits; visit; visit = visit->next)
        if (visit->kind == VISIT_BRIEF && (!thread || pthread_equal(visit->thread, *thread)))
            return true;
    return false;
}

int box_enter(Box *box, Visit *visit, SandboxError *error)
{
    visit->thread = pthread_self();
    HOLD(&box->lock);
    /* A thread that the claimer is waiting for must be able to finish. */
    bool waits = visit->kind != VISIT_PASSIVE && box->claimed && !has_brief_visit(box, &visit->thread);
    while (waits && is_claimed_by_another(box))
        pthread_cond_wait(&box->changed, &box->lock);
    if (box->ended)
        return cordon_fail(error, CORDON_E_LOST, 0, "the sandbox has ended");
    if (!box->is_open || (box->paused && visit->kind != VISIT_PASSIVE))
        return cordon_fail(error, CORDON_E_UNAVAILABLE, 0, "the sandbox is paused; connect to it first");
    if (visit->kind != VISIT_PASSIVE)
        box->was_visited = true;
    visit->box = box;
    visit->next = box->visits;
    box->visits = visit;
    return 0;
}

void box_leave(Visit *visit)
{
    Box *box = TAKE(visit->box);
    if (!box)
        return;
    HOLD(&box->lock);
    Visit **link = &box->visits;
    while (*link != visit)
        link = &(*link)->next;
    *link = visit->next;
    if (visit->kind != VISIT_PASSIVE)
        box->was_visited = true;
    if (box->idle_ms && visit->kind != VISIT_PASSIVE && !box->paused)
        box_set_timeout(box, box->idle_ms);
    pthread_cond_broadcast(&box->changed);
}

void box_drain(Box *box)
{
    int64_t deadline = deadline_after(DRAIN_TIMEOUT_MS);
    HOLD(&box->lock);
    while (has_brief_visit(box, NULL) && clock_us() < deadline)
        thread_wait(&box->changed, &box->lock, deadline);
}

void box_note_error(Box *box, const SandboxError *error)
{
    if (error->code == CORDON_E_LOST)
        box->ended = true;
}
