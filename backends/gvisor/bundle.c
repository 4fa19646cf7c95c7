/* Describes the sandbox to runsc. Its root is the outer sandbox's, so only what gVisor must treat apart is listed. */
#include "gvisor/bundle.h"
#include "base/json.h"
#include "base/text.h"

#include <inttypes.h>
#include <sys/param.h>

static void put_texts(JsonWriter *json, const char *name, const char *const *texts)
{
    json_begin(json, name, '[');
    EACH_STRING(text, texts)
        json_put_text(json, NULL, *text);
    json_end(json, ']');
}

static void put_mount(JsonWriter *json, const char *type, const char *source, const char *target, const char *option)
{
    json_begin(json, NULL, '{');
    json_put_text(json, "type", type);
    json_put_text(json, "source", source);
    json_put_text(json, "destination", target);
    put_texts(json, "options", (const char *const[]){option, text_equal(type, "bind") ? "rbind" : NULL, NULL});
    json_end(json, '}');
}

/* gVisor keeps copies of what is in the root, and looks afresh at what is in a mount. The host reaches into the
 * private directories too. */
static void put_mounts(JsonWriter *json, Monitor *monitor, const GuestSetup *outer)
{
    Arena *arena = &monitor->arena;
    json_begin(json, "mounts", '[');
    put_mount(json, "proc", "proc", "/proc", NULL);
    put_mount(json, "devpts", "devpts", "/dev/pts", NULL);
    EACH_STEP(step, &outer->plan) {
        bool is_private = step->kind == MOUNT_PRIVATE;
        /* What narrows a grant may be absent, or a link, and comes along with it. */
        bool is_listed =
            monitor_step_is_live(step) && (!(step->flags & MOUNT_ON_HOST) || step->kind == MOUNT_IN_OVERLAY);
        if (is_private || is_listed)
            put_mount(json, "bind", arena_format(arena, MONITOR_VIEW "%s", step->target), step->target, "rw");
    }
    json_end(json, ']');
}

static void put_process(JsonWriter *json, Monitor *monitor)
{
    const char *id = arena_format(&monitor->arena, "%" PRIu64, monitor->inner.uid);
    json_begin(json, "process", '{');
    put_texts(json, "args", (const char *const[]){GUEST_INSIDE, "--stream-as", id, NULL});
    json_put_text(json, "cwd", "/");
    json_put_raw(json, "user", "{\"uid\": 0, \"gid\": 0}");
    json_begin(json, "capabilities", '{');
    EACH_STRING(set, ((const char *const[]){"bounding", "effective", "permitted", NULL}))
        json_put_raw(json, *set, "[\"CAP_NET_BIND_SERVICE\", \"CAP_NET_ADMIN\", \"CAP_SETFCAP\"]");
    json_end(json, '}');
    json_end(json, '}');
}

const char *bundle_describe(Monitor *monitor, const GuestSetup *outer)
{
    JsonWriter json = {0};
    json_begin(&json, NULL, '{');
    json_put_text(&json, "ociVersion", "1.0.0");
    json_put_text(&json, "hostname", SANDBOX_HOST_NAME);
    json_begin(&json, "root", '{');
    json_put_text(&json, "path", MONITOR_VIEW);
    /* The outer mounts are read-only where they should be, and runsc could not change their flags. */
    json_put_bool(&json, "readonly", false);
    json_end(&json, '}');
    put_process(&json, monitor);
    put_mounts(&json, monitor, outer);
    json_end(&json, '}');
    AUTO_FREE char *text = json_finish(&json);
    if (!text)
        monitor->arena.failed = true;
    return arena_text(&monitor->arena, text ? text : "");
}
