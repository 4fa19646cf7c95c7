/* Copies bytes between one channel and its descriptor. Each direction ends on its own, as on TCP, and a reset stays a
 * reset, so that a download that was cut never looks whole. */
#include "base/io.h"
#include "guest/mux.h"

#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

/* Credit goes back in large steps, so that a short command needs none. */
enum { CREDIT_STEP = CHANNEL_WINDOW / 4 };

int channel_events(const Channel *channel, bool may_read)
{
    if (channel->kind)
        return may_read && channel->events ? channel->events : -1;
    int events = 0;
    if (channel->reads && channel->credit && may_read)
        events |= POLLIN;
    if (queue_size(&channel->queue))
        events |= POLLOUT;
    /* A hang-up would wake the loop again and again, while what comes before it cannot be read. */
    if (!events && channel->reads)
        return -1;
    return events;
}

void channel_abort(Mux *mux, Channel *channel)
{
    setsockopt(channel->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    mux_remove(mux, channel);
}

static void remove_if_done(Mux *mux, Channel *channel)
{
    if (channel->reads || channel->writes)
        return;
    if (channel->is_reset)
        channel_abort(mux, channel);
    else
        mux_remove(mux, channel);
}

static void stop_writing(Mux *mux, Channel *channel)
{
    channel->writes = false;
    buffer_free(&channel->queue.bytes);
    channel->queue.start = 0;
    mux_send(mux, FRAME_STOP, channel->id, NULL, 0);
}

static void give_credit(Mux *mux, Channel *channel, size_t size)
{
    channel->owed += size;
    if (channel->owed < CREDIT_STEP)
        return;
    mux_send(mux, FRAME_CREDIT, channel->id, NULL, channel->owed);
    channel->owed = 0;
}

/* Returns how many of the bytes are dealt with. */
static size_t write_some(Mux *mux, Channel *channel, const char *data, size_t size)
{
    ssize_t written = RETRY(write(channel->fd, data, size));
    if (written < 0 && errno == EAGAIN)
        return 0;
    if (written < 0) {
        channel->is_broken = errno == ECONNRESET;
        stop_writing(mux, channel);
        return size;
    }
    if (channel->written)
        *channel->written += (uint64_t)written;
    give_credit(mux, channel, (size_t)written);
    return (size_t)written;
}

static void write_queue(Mux *mux, Channel *channel)
{
    Queue *queue = &channel->queue;
    size_t written = write_some(mux, channel, queue_data(queue), queue_size(queue));
    if (!channel->writes)
        return;
    queue_consume(queue, written);
    /* Thousands of connections may be open, and few are behind. */
    if (!queue_size(queue))
        buffer_free(&queue->bytes);
}

static void pass_end_on(Channel *channel)
{
    if (!channel->writes || !channel->is_ending || queue_size(&channel->queue))
        return;
    channel->writes = false;
    if (!channel->is_reset)
        shutdown(channel->fd, SHUT_WR);
}

ssize_t channel_send_some(Mux *mux, Channel *channel, size_t most)
{
    /* Straight into the frame, which spares a copy. */
    Buffer *outgoing = &mux->outgoing.bytes;
    char *room = buffer_reserve(outgoing, sizeof(FrameHeader) + LARGEST_DATA);
    if (!room) {
        errno = ENOMEM;
        return -1;
    }
    ssize_t size = RETRY(read(channel->fd, room + sizeof(FrameHeader), MIN(most, LARGEST_DATA)));
    if (size <= 0)
        return size;
    FrameHeader header = {.type = FRAME_DATA, .size = (uint32_t)size, .channel = channel->id};
    memcpy(room, &header, sizeof header);
    buffer_commit(outgoing, sizeof header + (size_t)size);
    return size;
}

static void read_some(Mux *mux, Channel *channel)
{
    ssize_t size = channel_send_some(mux, channel, channel->credit);
    if (size > 0) {
        channel->credit -= (size_t)size;
        return;
    }
    if (size < 0 && errno == EAGAIN)
        return;
    channel->reads = false;
    /* A terminal ends in EIO. */
    bool is_proper_end = (size == 0 || errno == EIO) && !channel->is_broken;
    if (is_proper_end) {
        mux_send(mux, FRAME_END, channel->id, NULL, 0);
        return;
    }
    channel->writes = false;
    mux_send(mux, FRAME_RESET, channel->id, NULL, 0);
}

void channel_serve(Mux *mux, Channel *channel, short happened)
{
    bool has_hung_up = happened & (POLLHUP | POLLERR);
    if (queue_size(&channel->queue))
        write_queue(mux, channel);
    else if (channel->writes && !channel->reads && has_hung_up)
        stop_writing(mux, channel);
    pass_end_on(channel);
    if (channel->reads && channel->credit && ((happened & POLLIN) || has_hung_up))
        read_some(mux, channel);
    remove_if_done(mux, channel);
}

static int take_data(Mux *mux, Channel *channel, const char *data, size_t size)
{
    if (!channel->writes || channel->is_ending)
        return 0;
    size_t written = 0;
    if (channel->intercept) {
        written = channel->intercept(mux, channel, data, size);
        give_credit(mux, channel, written);
    }
    if (written < size && !queue_size(&channel->queue))
        written += write_some(mux, channel, data + written, size - written);
    if (written == size)
        return 0;
    if (queue_size(&channel->queue) + size - written > channel->most_queued) {
        errno = EPROTO;
        return -1;
    }
    buffer_add(&channel->queue.bytes, data + written, size - written);
    if (!channel->queue.bytes.failed)
        return 0;
    errno = ENOMEM;
    return -1;
}

int channel_take(Mux *mux, Channel *channel, const FrameHeader *frame, const char *data)
{
    if (frame->type == FRAME_DATA && take_data(mux, channel, data, frame->size) < 0)
        return -1;
    if (frame->type == FRAME_CREDIT)
        channel->credit = MIN(channel->credit + frame->size, CHANNEL_WINDOW);
    if (frame->type == FRAME_END || frame->type == FRAME_RESET)
        channel->is_ending = true;
    if (frame->type == FRAME_STOP || frame->type == FRAME_RESET)
        channel->reads = false;
    if (frame->type == FRAME_RESET)
        channel->is_reset = true;
    pass_end_on(channel);
    remove_if_done(mux, channel);
    return 0;
}
