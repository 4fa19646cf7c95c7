/* What a backend owes the program that loads it. */
#include "conform/conform.h"
#include "util/text.h"

#include <fcntl.h>
#include <signal.h>

enum { DESCRIPTORS = 1024, ROUNDS = 4 };

static bool all_named(uint64_t bits, const char *(*name_of)(uint64_t bit))
{
    for (uint64_t bit = 1; name_of(bit); bit <<= 1)
        bits &= ~bit;
    return !bits;
}

static void facts(Trial *trial)
{
    Sandbox *sandbox = trial_open(trial, "{}");
    if (!sandbox)
        return;
    const SandboxFacts *given = cordon_facts(sandbox);
    trial_expect(trial, given->abilities & (CORDON_CAN_ARGV | CORDON_CAN_CODE), NULL,
                 "CORDON_CAN_ARGV or CORDON_CAN_CODE among the abilities: without one, nothing can run");
    trial_expect(
        trial, all_named(given->guarantees, cordon_guarantee_name) && all_named(given->abilities, cordon_ability_name),
        NULL, "only bits that this Cordon defines: a later one will give the others a meaning");
    const char *paths[] = {given->workspace, given->home, given->tmp, given->etc ? given->etc : "/"};
    for (size_t i = 0; i < COUNT(paths); i++)
        trial_expect(trial, paths[i] && *paths[i] == '/', NULL, "`workspace`, `home`, `tmp` and `etc` to be absolute");
}

static int count_descriptors(void)
{
    int count = 0;
    for (int fd = 0; fd < DESCRIPTORS; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static void use_once(Trial *trial)
{
    Sandbox *sandbox = trial_open(trial, "{}");
    trial_sh(trial, sandbox, "true");
    trial_close(trial, sandbox);
}

/* A library may keep a few for good, so only growth with each sandbox counts. */
static void descriptors(Trial *trial)
{
    use_once(trial);
    int before = count_descriptors();
    for (int i = 0; i < ROUNDS; i++)
        use_once(trial);
    int more = count_descriptors() - before;
    trial_expect(
        trial, more < ROUNDS, NULL,
        arena_format(&trial->arena, "no descriptor to outlast its sandbox; %d sandboxes left %d open", ROUNDS, more));
}

static void signal_handlers(Trial *trial)
{
    static const int watched[] = {SIGCHLD, SIGPIPE, SIGALRM, SIGINT, SIGTERM};
    struct sigaction before[COUNT(watched)], after;
    for (size_t i = 0; i < COUNT(watched); i++)
        sigaction(watched[i], NULL, &before[i]);
    use_once(trial);
    for (size_t i = 0; i < COUNT(watched); i++)
        trial_expect(trial, sigaction(watched[i], NULL, &after) == 0 && after.sa_handler == before[i].sa_handler, NULL,
                     arena_format(&trial->arena, "the host's handling of signal %d (%s) to stay as it was", watched[i],
                                  strsignal(watched[i])));
}

/* Shells take only one digit for a descriptor, so the test of it is a path. */
static void inherited(Trial *trial)
{
    AUTO_FD int file = open(trial_file(trial, "note", "private\n"), O_RDONLY | O_CLOEXEC);
    AUTO_FD int careless = fcntl(file, F_DUPFD, 100);
    trial_expect(trial, careless >= 0, NULL, "to open a file on the host");
    const SandboxResult *result =
        trial_sh(trial, trial_open(trial, "{}"), "if [ -e /dev/fd/%d ]; then echo inherited; fi", careless);
    trial_expect(trial, !*result->out, result, "a descriptor that the host left without close-on-exec to be closed");
}

const Check hygiene_checks[] = {
    {"the facts make sense", 0, 0, facts},
    {"descriptors end with their sandbox", 0, 0, descriptors, "close them in `execute` or `dispose`"},
    {"the host's signal handlers are left alone", 0, 0, signal_handlers,
     "block a signal in the calling thread instead, and use MSG_NOSIGNAL on sockets"},
    {"commands inherit none of the host's descriptors", 0, CORDON_CAN_ARGV, inherited,
     "close every descriptor above 2 before exec, as cordon_spawn() does"},
    {0},
};
