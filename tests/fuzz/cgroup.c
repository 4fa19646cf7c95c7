/* What every limit's file holds, and then /proc/self/cgroup. The place that is found is a whole line's. */
#include "fuzz.h"

#include <stdio.h>

static const char *limit, *listing;

static int read_setting(const char *path, char *text, size_t size)
{
    bool is_listing = text_equal(path, "listing");
    assert(is_listing || text_after(path, "/sys/fs/cgroup/"));
    /* As after a read, which leaves the rest as it was. */
    memset(text, '?', size);
    snprintf(text, size, "%s", is_listing ? listing : limit);
    return 0;
}

#define io_read_setting(directory, ...) read_setting(__VA_ARGS__)
#include "util/cgroup.c"

SEEDS(SEED("1024\n3:cpu,cpuacct:/a\n2:name=memory:/b\n1:blkio,memory:/c/d:e\n0::/f\n"), SEED("max\n0::/\n"),
      SEED("\n0::/../a\n"));

void fuzz(Input *input)
{
    CgroupPlace place;
    limit = fuzz_line(input);
    listing = input->text;
    if (cgroup_find("listing", "memory", &place) < 0)
        return;
    const char *own = place.path[place.mount_size] ? place.path + place.mount_size : "/";
    assert(*own == '/' && !text_after(own, "/../"));
    assert(strstr(listing, arena_format(input->arena, ":%s\n", own)));
    assert(cgroup_least(&place, "memory.max") == UINT64_MAX || isdigit((unsigned char)*limit));
}
