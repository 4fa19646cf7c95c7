/* More threads call at once than there are descriptors for. It prints how many calls succeeded. */
#include <cordon/command.h>
#include <cordon/pool.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

enum { THREADS = 50, DESCRIPTORS = 256 };

static const char *const nap[] = {"sleep", "0.02", NULL};
static Sandbox *shared;
static SandboxPool *pool;
static atomic_int succeeded;

static void count(int status, const SandboxResult *result, const SandboxError *error)
{
    if (status < 0)
        fprintf(stderr, "%s\n", error->message);
    else if (result && result->exit_code == 0)
        succeeded++;
}

static void run_in(Sandbox *sandbox)
{
    SandboxResult *result;
    SandboxError error;
    int status = cordon_run(sandbox, nap, &result, &error);
    count(status, result, &error);
    cordon_result_free(result);
}

static void by_handle(void)
{
    SandboxRequest *request = cordon_request_new();
    SandboxCommand *command;
    SandboxResult *result = NULL;
    SandboxError error;
    request->argv = nap;
    int status = cordon_command_start(shared, request, CORDON_WAIT_TURN, &command, &error);
    if (status == 0)
        status = cordon_command_wait(command, CORDON_FOREVER, &result, &error);
    count(status, result, &error);
    cordon_command_free(command);
    cordon_request_free(request);
}

static void in_fresh_sandbox(const char *way)
{
    Sandbox *sandbox;
    SandboxError error;
    int status = strcmp(way, "pool") ? cordon_open(NULL, &sandbox, &error) : cordon_pool_take(pool, &sandbox, &error);
    if (status < 0) {
        count(status, NULL, &error);
        return;
    }
    run_in(sandbox);
    cordon_close(sandbox);
}

static void *call(void *way)
{
    if (strcmp(way, "shared") == 0)
        run_in(shared);
    else if (strcmp(way, "handle") == 0)
        by_handle();
    else
        in_fresh_sandbox(way);
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];
    if (argc != 2 || setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, DESCRIPTORS}) < 0)
        return 1;
    if (cordon_open(NULL, &shared, NULL) < 0 || cordon_pool_open(NULL, 2, &pool, NULL) < 0)
        return 1;
    for (int i = 0; i < THREADS; i++)
        if (pthread_create(&threads[i], NULL, call, argv[1]) != 0)
            return 1;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    cordon_pool_close(pool);
    cordon_close(shared);
    printf("%d\n", succeeded);
    return 0;
}
