/* A writer that gives some files to a second thread. From memory to memory, a copy is bound by one processor. */
#include "base/error.h"
#include "base/thread.h"
#include "files/file-tree.h"

#include <fcntl.h>

enum { QUEUE_SIZE = 16 };

/* A file that waits its turn, with its own descriptor and texts. */
typedef struct Job {
    Item item;
    Arena arena;
} Job;

/* What one thread writes with. */
typedef struct Lane {
    Writer *writer;
    void *chunk;
} Lane;

typedef struct Paired {
    Writer writer;
    Lane first, second; /* the caller's, and the thread's */
    pthread_t thread;
    bool has_thread;

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t changed;
    Job queue[QUEUE_SIZE];
    size_t queued, unfinished;
    bool closing;
    SandboxError error; /* of the first job that failed */
} Paired;

static void job_free(Job *job)
{
    close_fd(&job->item.fd);
    arena_free(&job->arena);
}

/* Under the lock, which it gives up meanwhile. */
static void run_job(Paired *self, const Lane *lane)
{
    self->queued--;
    Job job = self->queue[self->queued];
    pthread_mutex_unlock(&self->lock);
    SandboxError error;
    item_attach(&job.item, job.item.fd, lane->chunk);
    int status = lane->writer->take(lane->writer, &job.item, &error);
    job_free(&job);
    pthread_mutex_lock(&self->lock);
    if (status < 0 && !self->error.code)
        self->error = error;
    self->unfinished--;
    pthread_cond_broadcast(&self->changed);
}

static void *work(void *context)
{
    Paired *self = context;
    HOLD(&self->lock);
    while (!self->closing) {
        if (self->queued)
            run_job(self, &self->second);
        else
            pthread_cond_wait(&self->changed, &self->lock);
    }
    return NULL;
}

/* Returns once every file that was taken has been written. */
static int drain(Paired *self, SandboxError *error)
{
    HOLD(&self->lock);
    while (self->unfinished) {
        if (self->queued)
            run_job(self, &self->first);
        else
            pthread_cond_wait(&self->changed, &self->lock);
    }
    if (!self->error.code)
        return 0;
    *error = self->error;
    return -1;
}

/* Returns false if the caller must write the file itself. */
static bool hand_over(Paired *self, const Item *item)
{
    HOLD(&self->lock);
    if (self->queued == QUEUE_SIZE)
        return false;
    if (!self->has_thread)
        self->has_thread = thread_start(&self->thread, work, self) == 0;
    Job job = {*item};
    job.item.fd = fcntl(item->fd, F_DUPFD_CLOEXEC, 3);
    job.item.below = arena_text(&job.arena, item->below);
    job.item.entry.path = arena_text(&job.arena, item->entry.path);
    if (item->attributes)
        job.item.attributes = arena_text(&job.arena, item->attributes);
    if (job.item.fd < 0 || job.arena.failed) {
        job_free(&job);
        return false;
    }
    self->queue[self->queued++] = job;
    self->unfinished++;
    pthread_cond_broadcast(&self->changed);
    return true;
}

static int take(void *context, Item *item, SandboxError *error)
{
    Paired *self = context;
    /* A link needs the file's first name to be there. */
    if (item->same_as && drain(self, error) < 0)
        return -1;
    if (item->entry.type == CORDON_FILE && item->fd >= 0 && !item->same_as && hand_over(self, item))
        return CORDON_CONTINUE;
    return self->first.writer->take(self->first.writer, item, error);
}

/* The first writer has made all the directories, and now gives them their modes and times. */
static int finish(Writer *writer, SandboxError *error)
{
    Paired *self = (Paired *)writer;
    if (drain(self, error) < 0)
        return -1;
    return self->first.writer->finish(self->first.writer, error);
}

static void close_writer(Writer *writer)
{
    Paired *self = (Paired *)writer;
    pthread_mutex_lock(&self->lock);
    self->closing = true;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    if (self->has_thread)
        pthread_join(self->thread, NULL);
    for (size_t i = 0; i < self->queued; i++)
        job_free(&self->queue[i]);
    writer_scope(&self->first.writer);
    writer_scope(&self->second.writer);
    free(self->first.chunk);
    free(self->second.chunk);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static int open_lane(Lane *lane, const ResolvedPath *resolved, WriteStyle style, SandboxError *error)
{
    lane->chunk = item_new_chunk();
    if (!lane->chunk)
        return fail_memory(error);
    lane->writer = direct_open_writer(resolved, style, error);
    return lane->writer ? 0 : -1;
}

Writer *paired_open_writer(const ResolvedPath *resolved, WriteStyle style, SandboxError *error)
{
    Paired *self = malloc(sizeof *self);
    if (!self) {
        fail_memory(error);
        return NULL;
    }
    *self = (Paired){
        .writer = {take, finish, close_writer}, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    if (open_lane(&self->first, resolved, style, error) == 0 && open_lane(&self->second, resolved, style, error) == 0)
        return &self->writer;
    close_writer(&self->writer);
    return NULL;
}
