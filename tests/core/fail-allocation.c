/* Preloaded, makes the allocation numbered $FAIL_ALLOCATION fail, and makes the file $FAIL_MARK when it has. */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

/* NOLINTBEGIN(*reserved-identifier*) */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);
/* NOLINTEND(*reserved-identifier*) */

static atomic_long left;
static const char *mark;

__attribute__((constructor)) static void start(void)
{
    const char *number = getenv("FAIL_ALLOCATION");
    mark = getenv("FAIL_MARK");
    left = number && mark ? strtol(number, NULL, 10) : 0;
    unsetenv("LD_PRELOAD");
}

static bool fails(void)
{
    if (atomic_fetch_sub(&left, 1) != 1)
        return false;
    close(creat(mark, 0600));
    errno = ENOMEM;
    return true;
}

void *malloc(size_t size)
{
    return fails() ? NULL : __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    return fails() ? NULL : __libc_calloc(count, size);
}

void *realloc(void *old, size_t size)
{
    return fails() ? NULL : __libc_realloc(old, size);
}
