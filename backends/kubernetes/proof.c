/* Proves that the cluster enforces the NetworkPolicy for closed pods. Many accept one and ignore it.
 *
 * One pod listens, and a second connects to it, as the control. The second is then labelled as closed, and must no
 * longer get through. The proof is kept for an hour, or until a policy of the namespace changes. */
#include "base/error.h"
#include "base/io.h"
#include "base/path.h"
#include "base/system.h"
#include "base/thread.h"
#include "base/tree.h"
#include "kubernetes/pod.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <time.h>

#define RECORD_START "cordon-network-proof 1 "
#define CLOSE "{\"metadata\": {\"labels\": {\"" NETWORK_LABEL "\": \"closed\"}}}"

enum { LASTS_SECONDS = 3600, PORT = 7000, RECORD_SIZE = 64 };
/* Silence counts once TCP has tried twice. A network plugin gets a third of the timeout to act. */
enum { SILENCE_MS = 1300, RETRY_MS = 200, SHARE_OF_TIMEOUT = 3 };

typedef struct Probe {
    Pod pod;
    SandboxFacts facts;
} Probe;

/* One connection, on a thread, since the relay would wait far longer for it. */
typedef struct Attempt {
    Probe *from;
    const char *address;
    pthread_t thread;
    int done[2];
    bool is_pending, got_through;
} Attempt;

static void probe_close(Probe *probe)
{
    pod_close(&probe->pod);
}

static int probe_start(Probe *probe, SandboxError *error)
{
    SandboxSetup setup = *probe->pod.site->setup;
    probe->facts = *setup.facts;
    setup.facts = &probe->facts;
    if (pod_connect(&probe->pod, true, error) < 0)
        return -1;
    return stream_start(probe->pod.stream, &setup, &(StreamPlan){0}, error);
}

static int probe_open(const Probe *probe, int use, const char *address, SandboxError *error)
{
    return probe->facts.relay->open(probe->facts.socket_context, use, address, PORT, error);
}

static void *connect_once(void *context)
{
    Attempt *attempt = context;
    AUTO_FD int connection = probe_open(attempt->from, CORDON_RELAY_CONNECT, attempt->address, &(SandboxError){0});
    attempt->got_through = connection >= 0;
    io_hang_up(&attempt->done[1]);
    return NULL;
}

/* Returns whether the attempt has ended by the deadline. */
static bool attempt_await(Attempt *attempt, int64_t deadline)
{
    if (io_wait(attempt->done[0], POLLIN, deadline) <= 0)
        return false;
    pthread_join(attempt->thread, NULL);
    close_fd(&attempt->done[0]);
    attempt->is_pending = false;
    return true;
}

/* Only the end of the stream ends one that is still pending. */
static void attempt_end(Attempt *attempt)
{
    if (!attempt->is_pending)
        return;
    __atomic_store_n(&attempt->from->pod.is_leaving, true, __ATOMIC_RELAXED);
    shutdown(attempt->from->pod.exec.fd, SHUT_RDWR);
    while (!attempt_await(attempt, NEVER))
        continue;
}

/* Returns 1 if the connection was made within the time, and 0 if it failed or is still pending. */
static int attempt_make(Attempt *attempt, int64_t deadline, SandboxError *error)
{
    if (system_socket_pair(attempt->done) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make a socket");
    if (thread_start(&attempt->thread, connect_once, attempt) < 0) {
        close_fd(&attempt->done[0]);
        close_fd(&attempt->done[1]);
        return cordon_fail(error, CORDON_E_SETUP, errno, "start a thread");
    }
    attempt->is_pending = true;
    return attempt_await(attempt, deadline) && attempt->got_through;
}

static int pass_control(Attempt *attempt, int64_t timeout_ms, SandboxError *error)
{
    int64_t deadline = deadline_after(timeout_ms);
    while (!attempt->is_pending && clock_us() < deadline) {
        int outcome = attempt_make(attempt, deadline, error);
        if (outcome)
            return outcome;
        io_wait(-1, 0, deadline_after(RETRY_MS));
    }
    return cordon_fail(error, CORDON_E_REFUSED, 0,
                       "one pod cannot reach another even as a control, so nothing shows that a closed one is closed; "
                       "apply " ROLE_FILE ", whose policy cordon-probe allows that");
}

static int await_closing(Attempt *attempt, int64_t timeout_ms, SandboxError *error)
{
    int64_t deadline = deadline_after(timeout_ms);
    while (clock_us() < deadline) {
        int outcome = attempt_make(attempt, deadline_after(SILENCE_MS), error);
        if (outcome <= 0)
            return outcome;
        io_wait(-1, 0, deadline_after(RETRY_MS));
    }
    return cordon_fail(error, CORDON_E_REFUSED, 0,
                       "a pod that the NetworkPolicy cordon-closed selects still reached another: the cluster ignores "
                       "NetworkPolicy, or another policy allows the traffic. Use a network plugin that enforces it, or "
                       "run with --network all");
}

static int label_as_closed(Pod *pod, SandboxError *error)
{
    Cluster *cluster = &pod->site->cluster;
    Call call = {"PATCH", api_pods(&pod->arena, cluster, "/%s", pod->name), CLOSE, "application/merge-patch+json"};
    AUTO_JSON cJSON *changed = api_call(cluster, &call, error);
    if (!changed)
        return -1;
    return 0;
}

/* The silence must not be that of a pod which has ended. */
static int check_alive(const Probe *listener, const Probe *client, const char *address, SandboxError *error)
{
    AUTO_FREE char *usage = NULL;
    AUTO_FD int connection = probe_open(listener, CORDON_RELAY_CONNECT, address, error);
    if (connection < 0 || stream_control(client->pod.stream, "usage", &usage, error) < 0)
        return -1;
    return 0;
}

static int prove(Site *site, SandboxError *error)
{
    AUTO(probe_close) Probe listener = {.pod.site = site};
    AUTO(probe_close) Probe client = {.pod.site = site};
    if (pod_create(&listener.pod, FOR_PROBE, error) < 0 || pod_create(&client.pod, FOR_PROBE, error) < 0)
        return -1;
    if (probe_start(&listener, error) < 0 || probe_start(&client, error) < 0)
        return -1;
    const char *address = arena_text(&listener.pod.arena, text_or(text_at(listener.pod.object, "status.podIP"), ""));
    AUTO_FD int listening = probe_open(&listener, CORDON_RELAY_LISTEN, address, error);
    if (listening < 0)
        return -1;
    int64_t timeout_ms = site->cluster.http.timeout_ms / SHARE_OF_TIMEOUT;
    AUTO(attempt_end) Attempt attempt = {.from = &client, .address = address};
    if (pass_control(&attempt, timeout_ms, error) < 0 || label_as_closed(&client.pod, error) < 0)
        return -1;
    if (await_closing(&attempt, timeout_ms, error) < 0)
        return -1;
    return check_alive(&listener, &client, address, error);
}

/* The record that a proof under the namespace's present policies leaves. */
static const char *current_record(Arena *arena, Cluster *cluster, SandboxError *error)
{
    const char *path =
        arena_format(arena, "/apis/networking.k8s.io/v1/namespaces/%s/networkpolicies", cluster->namespace);
    AUTO_JSON cJSON *listing = api_call(cluster, &(Call){"GET", path}, error);
    if (!listing)
        return NULL;
    AUTO_BUFFER Buffer versions = {0};
    bool has_ours = false;
    const cJSON *policies = json_member(listing, "items");
    const cJSON *policy;
    cJSON_ArrayForEach(policy, policies) {
        if (text_equal(text_at(policy, "metadata.name"), "cordon-closed"))
            has_ours = true;
        buffer_format(&versions, "%s %s\n", text_or(text_at(policy, "metadata.uid"), ""),
                      text_or(text_at(policy, "metadata.resourceVersion"), ""));
    }
    if (!has_ours) {
        cordon_fail(error, CORDON_E_REFUSED, 0,
                    "the namespace '%s' has no NetworkPolicy cordon-closed, so its pods' network cannot be closed; "
                    "apply " ROLE_FILE " there, or run with --network all",
                    cluster->namespace);
        return NULL;
    }
    const char *record = arena_format(arena, RECORD_START "%016" PRIx64 "\n", text_digest(buffer_text(&versions)));
    if (buffer_check(&versions, error) < 0 || arena_check(arena, error) < 0)
        return NULL;
    return record;
}

/* A patch or a runtime may put pods on other nodes, or label them for other policies. NULL with no cache directory. */
static const char *record_path(Arena *arena, const Site *site)
{
    AUTO_FREE char *patch = cJSON_PrintUnformatted(json_member(site->options, "pod"));
    const char *subject = arena_format(arena, "%s\n%s\n%s\n%s", site->cluster.server, site->cluster.namespace,
                                       text_or(text_at(site->options, "runtime_class"), ""), text_or(patch, ""));
    const char *name = arena_format(arena, "cordon/kubernetes/%016" PRIx64, text_digest(subject));
    const char *path = path_xdg(arena, "XDG_CACHE_HOME", ".cache", name);
    if (arena->failed)
        return NULL;
    return path;
}

static bool holds_recent(int fd, const char *start)
{
    char text[RECORD_SIZE] = "";
    struct stat status;
    if (fstat(fd, &status) < 0 || pread(fd, text, sizeof text - 1, 0) < 0)
        return false;
    time_t age = time(NULL) - status.st_mtime;
    return age >= -1 && age < LASTS_SECONDS && text_after(text, start);
}

bool proof_is_recent(Site *site)
{
    AUTO_ARENA Arena arena = {0};
    AUTO_FD int fd = open(text_or(record_path(&arena, site), ""), O_RDONLY | O_CLOEXEC);
    return holds_recent(fd, RECORD_START);
}

static int open_record(Arena *arena, const Site *site)
{
    const char *path = record_path(arena, site);
    if (!path || tree_make_parents(AT_FDCWD, path, 0700) < 0)
        return -1;
    return open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
}

static int prove_and_record(Site *site, int fd, const char *record, SandboxError *error)
{
    if (holds_recent(fd, record))
        return 0;
    (void)!ftruncate(fd, 0);
    if (prove(site, error) < 0)
        return -1;
    (void)!pwrite(fd, record, strlen(record), 0);
    return 0;
}

/* With nowhere to keep the record, each sandbox makes its own proof. */
int proof_require(Site *site, SandboxError *error)
{
    AUTO_ARENA Arena arena = {0};
    const char *record = current_record(&arena, &site->cluster, error);
    if (!record)
        return cordon_fail_within(error, "close the network");
    AUTO_FD int fd = open_record(&arena, site);
    if (holds_recent(fd, record))
        return 0;
    /* Of those that open at once, one makes the proof. A forked child may share the lock, so it is dropped by hand. */
    RETRY(flock(fd, LOCK_EX));
    int status = prove_and_record(site, fd, record, error);
    flock(fd, LOCK_UN);
    if (status < 0)
        return cordon_fail_within(error, "prove that the network is closed");
    return 0;
}
