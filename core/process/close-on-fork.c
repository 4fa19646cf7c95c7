/* Linux has no close-on-fork flag, so a handler of fork() closes the descriptors on a list. A handler takes no
 * argument, so the list is a global. */
#include "process/close-on-fork.h"
#include "base/io.h"

#include <pthread.h>

static pthread_once_t once = PTHREAD_ONCE_INIT;
static struct {
    pthread_mutex_t lock;
    CloseOnFork *first;
} closed_on_fork = {PTHREAD_MUTEX_INITIALIZER};

static void lock_list(void)
{
    pthread_mutex_lock(&closed_on_fork.lock);
}

static void unlock_list(void)
{
    pthread_mutex_unlock(&closed_on_fork.lock);
}

static void close_in_child(void)
{
    for (CloseOnFork *entry = closed_on_fork.first; entry; entry = entry->next) {
        close_fd(entry->fd);
        entry->fd = NULL;
    }
    closed_on_fork.first = NULL;
    unlock_list();
}

static void add_handlers(void)
{
    pthread_atfork(lock_list, unlock_list, close_in_child);
}

void close_on_fork_add(CloseOnFork *entry, int *fd)
{
    pthread_once(&once, add_handlers);
    lock_list();
    entry->fd = fd;
    entry->next = closed_on_fork.first;
    closed_on_fork.first = entry;
    unlock_list();
}

void close_on_fork_remove(CloseOnFork *entry)
{
    if (!entry->fd)
        return;
    lock_list();
    CloseOnFork **link = &closed_on_fork.first;
    while (*link != entry)
        link = &(*link)->next;
    *link = entry->next;
    entry->fd = NULL;
    unlock_list();
}
