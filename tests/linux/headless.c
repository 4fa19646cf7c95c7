/* Usage: headless BACKEND
 * Runs a command once the first thread has ended, and /proc/self/fd with it. */
#include <cordon/cordon.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

static void *run(void *backend)
{
    while (access("/proc/self/fd/1", F_OK) == 0)
        usleep(1000);
    SandboxError error;
    SandboxConfig *config = cordon_config_new();
    Sandbox *sandbox = NULL;
    SandboxResult *result = NULL;
    bool failed = cordon_config_set(config, "backend", backend, NULL, &error) < 0 ||
                  cordon_open(config, &sandbox, &error) < 0 ||
                  cordon_run_code(sandbox, "echo ran", "bash", &result, &error) < 0;
    dprintf(1, "%s", failed ? error.message : result->out);
    cordon_close(sandbox);
    _exit(failed);
}

int main(int argc, char **argv)
{
    pthread_t thread;
    if (argc != 2 || pthread_create(&thread, NULL, run, argv[1]))
        return 2;
    pthread_exit(NULL);
}
