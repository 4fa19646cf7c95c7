/* The name of a cgroup, and then its list of controllers, which is also its count of events. Only a cgroup of ours is
 * removed. */
#include "fuzz.h"
#include "util/cgroup.h"

#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

static const char *content;

#define cgroup_find(listing, controller, place) (*(place) = (CgroupPlace){INSIDE, .unified = true}, 0)
#define io_read_setting(directory, path, text, size) ((void)(directory), snprintf(text, size, "%s", content))
#define kill(pid, number) (assert((pid) > 0 && !(number)), errno = ESRCH, -1)
#define unlinkat(directory, name, flags) assert(text_after(name, "cordon-"))
#include "linux/cgroups.c"
#include "util/tree.h"

SEEDS(SEED("cordon-7-0\ncpuset cpu io memory pids\n"), SEED("cordon-4294967295\nmax 1\noom 2\noom_kill 3\n"));

void fuzz(Input *input)
{
    AUTO_FD int top = fuzz_directory(INSIDE);
    const char *name = fuzz_line(input);
    if (*name && *name != '.' && !strchr(name, '/'))
        tree_make_file(top, arena_format(input->arena, "%s/cgroup.procs", name), "", 0, 0600);
    CgroupPlace place;
    content = arena_format(input->arena, "%.255s", input->text);
    Strings words = strings_split(input->arena, content, " \t\n\v\f\r");
    /* A word of more than 15 letters is read in pieces, and no controller has such a name. */
    bool found = find_parent(LIMIT_CPUS, NULL, &place);
    assert(strings_contain(words.items, "cpu") ? found : !found || strlen(content) > 15);
    clear_abandoned(&place);
    AUTO_FD int events = fuzz_file(input);
    assert(!read_count(&(Limits){.counters[LIMIT_MEMORY] = events}, LIMIT_MEMORY) || strstr(input->text, "oom_kill "));
}
