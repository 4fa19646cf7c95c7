/* Usage: open-sandbox ROUNDS CONFIG. Prints the median microseconds of a bare spawn of `true`, and of the same in an
 * open sandbox, taken in turns. */
#include <cordon/cordon.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>

static const char *const command[] = {"/bin/true", NULL};

static int64_t now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000) + now.tv_nsec / 1000;
}

static int compare(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static long long median(int64_t *times, size_t count)
{
    qsort(times, count, sizeof *times, compare);
    return times[count / 2];
}

static int bare(void)
{
    pid_t pid;
    int status = -1;
    if (posix_spawn(&pid, command[0], NULL, NULL, (char *const *)command, (char *const[]){NULL}) == 0)
        waitpid(pid, &status, 0);
    return status;
}

static int inside(Sandbox *sandbox, SandboxError *error)
{
    SandboxResult *result;
    int status = cordon_run(sandbox, command, &result, error) < 0 ? -1 : result->exit_code;
    cordon_result_free(result);
    return status;
}

int main(int argc, char **argv)
{
    size_t rounds = argc == 3 ? strtoul(argv[1], NULL, 10) : 0;
    if (!rounds)
        return 2;
    int64_t *times = calloc(2 * rounds, sizeof *times);
    SandboxConfig *config = cordon_config_new();
    SandboxError error = {.message = "a command failed"};
    Sandbox *sandbox = NULL;
    int failed =
        !times || cordon_config_add_json(config, argv[2], NULL, &error) || cordon_open(config, &sandbox, &error);
    for (size_t i = 0; !failed && i < 2 * rounds; i++) {
        int64_t start = now_us();
        failed = i % 2 ? inside(sandbox, &error) : bare();
        times[i % 2 * rounds + i / 2] = now_us() - start;
    }
    if (failed)
        fprintf(stderr, "open-sandbox: %s\n", error.message);
    else
        printf("%lld %lld\n", median(times, rounds), median(times + rounds, rounds));
    cordon_close(sandbox);
    cordon_config_free(config);
    free(times);
    return failed != 0;
}
