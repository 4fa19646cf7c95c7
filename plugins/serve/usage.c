/* Samples what the sandboxes use. See usage.h. */
#include "serve/usage.h"
#include "base/io.h"
#include "base/json-message.h"

#include <string.h>
#include <sys/param.h>
#include <sys/statvfs.h>

/* As on E2B. Once there are so many, the older half is thinned, so the whole life is covered in the same room. */
enum { INTERVAL_MS = 5000, FRESH_MS = 1000, MOST_SAMPLES = 240 };

static cJSON *ask(Box *box, const char *operation)
{
    AUTO_FREE char *text = NULL;
    if (cordon_control(box->sandbox, operation, NULL, &text, NULL) < 0)
        return NULL;
    return message_parse(text, strlen(text), NULL);
}

cJSON *box_ask(Box *box, const char *operation)
{
    AUTO_VISIT Visit visit = {.kind = VISIT_PASSIVE};
    if (box_enter(box, &visit, NULL) < 0)
        return NULL;
    return ask(box, operation);
}

/* The private directories share one file system where the backend bounds them. Any other is the host's. */
static int64_t disk_used(const Sandbox *sandbox)
{
    const SandboxFacts *facts = cordon_facts(sandbox);
    struct statvfs volume;
    if (cordon_spec(sandbox)->workspace || !(facts->guarantees & CORDON_ENFORCES_DISK) ||
        fstatvfs((int)facts->workspace_fd, &volume) < 0)
        return 0;
    return (int64_t)((volume.f_blocks - volume.f_bfree) * volume.f_frsize);
}

static void thin(Box *box)
{
    Sample *samples = (Sample *)(void *)box->samples.data;
    size_t kept = 0;
    for (size_t i = 0; i < MOST_SAMPLES; i++)
        if (i % 2 == 0 || i >= MOST_SAMPLES / 2)
            samples[kept++] = samples[i];
    box->samples.size = kept * sizeof *samples;
}

static void add_sample(Box *box, Sample sample)
{
    HOLD(&box->lock);
    size_t count;
    const Sample *samples = box_samples(box, &count);
    Sample before = {.time_ms = box->opened_ms};
    if (count)
        before = samples[count - 1];
    sample.time_ms = MAX(clock_wall_ms(), before.time_ms + 1);
    int64_t possible_ms = (sample.time_ms - before.time_ms) * box_cpu_count(box);
    int64_t used_ms = MIN(MAX(sample.cpu_ms - before.cpu_ms, 0), possible_ms);
    sample.load = (int32_t)(1000 * used_ms / possible_ms);
    if (count == MOST_SAMPLES)
        thin(box);
    buffer_add(&box->samples, &sample, sizeof sample);
}

static void measure(Box *box)
{
    AUTO_VISIT Visit visit = {.kind = VISIT_PASSIVE};
    if (box_enter(box, &visit, NULL) < 0)
        return;
    box->was_visited = false;
    AUTO_JSON cJSON *usage = ask(box, "usage");
    if (!usage)
        return;
    add_sample(box, (Sample){.cpu_ms = json_number(usage, "cpu_ms"),
                             .memory = json_number(usage, "memory"),
                             .disk = disk_used(box->sandbox),
                             .processes = (int32_t)MIN(json_number(usage, "processes"), INT32_MAX)});
}

/* Its time is 0 if there is none. */
static Sample last_sample(Box *box)
{
    HOLD(&box->lock);
    size_t count;
    const Sample *samples = box_samples(box, &count);
    return count ? samples[count - 1] : (Sample){0};
}

void usage_refresh(Box *box)
{
    if (!box->paused && clock_wall_ms() - last_sample(box).time_ms >= FRESH_MS)
        measure(box);
}

/* Asking would end the interpreter that has been started ahead for the next call of a tool. */
static bool awaits_tool_call(Box *box)
{
    HOLD(&box->lock);
    return box->tools && !box->visits;
}

static void sample_in_turn(Box *box)
{
    if (box->paused || !box->is_open || awaits_tool_call(box))
        return;
    /* Most sandboxes are idle, and waking them all would cost more than all else that an idle server does. */
    Sample last = last_sample(box);
    if (last.time_ms && !last.processes && !box->was_visited)
        add_sample(box, last);
    else
        usage_refresh(box);
}

void *usage_watch(void *context)
{
    Server *server = context;
    for (;;) {
        int64_t deadline = deadline_after(INTERVAL_MS);
        pthread_mutex_lock(&server->lock);
        while (!server->stopping && clock_us() < deadline)
            thread_wait(&server->stopped, &server->lock, deadline);
        pthread_mutex_unlock(&server->lock);
        if (server->stopping)
            return NULL;
        AUTO(boxes_release) Boxes boxes = {0};
        boxes_gather(server, NULL, &boxes);
        for (size_t i = 0; i < boxes.count; i++)
            sample_in_turn(boxes.items[i]);
    }
}
