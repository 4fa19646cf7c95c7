/* The stream's side of the multiplexer: frames in and out, and the table of channels. */
#include "guest/mux.h"
#include "base/io.h"

#include <string.h>
#include <sys/param.h>

/* With this much waiting for the stream, channels are not read. */
enum { MOST_OUTGOING = 1 << 18 };
/* A busy stream keeps its buffers. */
enum { KEPT_CAPACITY = 1 << 20 };
enum { RECEIVE_CHUNK = 1 << 17 };
enum { CALLERS_POLL, INPUT_POLL, OUTPUT_POLL, FIXED_POLLS };

void queue_consume(Queue *queue, size_t size)
{
    queue->start += size;
    size_t left = queue_size(queue);
    if (left > queue->start)
        return;
    if (!left && queue->bytes.capacity > KEPT_CAPACITY)
        buffer_free(&queue->bytes);
    if (queue->bytes.data)
        memmove(queue->bytes.data, queue->bytes.data + queue->start, left + 1);
    queue->bytes.size = left;
    queue->start = 0;
}

size_t mux_count(const Mux *mux)
{
    return mux->channels.size / sizeof(Channel *);
}

static Channel **channel_table(const Mux *mux)
{
    return (Channel **)(void *)mux->channels.data;
}

Channel *mux_at(const Mux *mux, size_t index)
{
    return channel_table(mux)[index];
}

/* Where the channel of that id is, or would go. */
static size_t place_of(const Mux *mux, uint64_t id)
{
    size_t low = 0;
    size_t high = mux_count(mux);
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (mux_at(mux, middle)->id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

Channel *mux_find(const Mux *mux, uint64_t id)
{
    size_t place = place_of(mux, id);
    if (place == mux_count(mux) || mux_at(mux, place)->id != id)
        return NULL;
    return mux_at(mux, place);
}

Channel *mux_add(Mux *mux, uint64_t id, int fd, int use)
{
    AUTO_FD int owned = fd;
    if (io_set_nonblocking(owned) < 0 || !buffer_reserve(&mux->channels, sizeof(Channel *)))
        return NULL;
    Channel *channel = malloc(sizeof *channel);
    if (!channel)
        return NULL;
    *channel = (Channel){.id = id,
                         .fd = take_fd(&owned),
                         .reads = use & CHANNEL_READS,
                         .writes = use & CHANNEL_WRITES,
                         .credit = CHANNEL_WINDOW,
                         .most_queued = CHANNEL_WINDOW,
                         .consumer = -1};
    size_t place = place_of(mux, id);
    Channel **table = channel_table(mux);
    memmove(table + place + 1, table + place, (mux_count(mux) - place) * sizeof(Channel *));
    table[place] = channel;
    buffer_commit(&mux->channels, sizeof(Channel *));
    return channel;
}

void mux_remove(Mux *mux, Channel *channel)
{
    if (!channel)
        return;
    size_t place = place_of(mux, channel->id);
    Channel **table = channel_table(mux);
    memmove(table + place, table + place + 1, (mux_count(mux) - place - 1) * sizeof(Channel *));
    mux->channels.size -= sizeof(Channel *);
    if (channel->kind && channel->kind->release)
        channel->kind->release(mux, channel);
    close_fd(&channel->fd);
    buffer_free(&channel->queue.bytes);
    free(channel->state);
    free(channel);
}

void mux_close(Mux *mux)
{
    while (mux_count(mux))
        channel_abort(mux, mux_at(mux, mux_count(mux) - 1));
    buffer_free(&mux->channels);
    buffer_free(&mux->polls);
    buffer_free(&mux->polled);
    buffer_free(&mux->incoming.bytes);
    buffer_free(&mux->outgoing.bytes);
    mux->incoming.start = 0;
    mux->outgoing.start = 0;
}

void mux_send(Mux *mux, uint32_t type, uint64_t channel, const void *data, size_t size)
{
    FrameHeader header = {.type = type, .size = (uint32_t)size, .channel = channel};
    buffer_add(&mux->outgoing.bytes, &header, sizeof header);
    if (data)
        buffer_add(&mux->outgoing.bytes, data, size);
}

void mux_send_data(Mux *mux, uint64_t channel, const char *data, size_t size)
{
    for (size_t sent = 0; sent < size; sent += LARGEST_DATA)
        mux_send(mux, FRAME_DATA, channel, data + sent, MIN(size - sent, LARGEST_DATA));
}

int mux_flush(Mux *mux)
{
    Queue *queue = &mux->outgoing;
    /* A part of a frame is missing, so nothing more can be sent. */
    if (queue->bytes.failed) {
        errno = ENOMEM;
        return -1;
    }
    while (queue_size(queue)) {
        ssize_t sent;
        if (mux->send)
            sent = mux->send(mux->context, queue_data(queue), queue_size(queue));
        else
            sent = RETRY(write(mux->output, queue_data(queue), queue_size(queue)));
        if (sent < 0)
            return errno == EAGAIN ? 0 : -1;
        queue_consume(queue, (size_t)sent);
    }
    return 0;
}

/* How many bytes follow the header; or -1 if this side takes no such frame. */
static ssize_t payload_size(const Mux *mux, const FrameHeader *frame)
{
    if (frame->type < FRAME_DATA || frame->type > FRAME_PING)
        return -1;
    if (frame->type == FRAME_DATA)
        return frame->size <= LARGEST_DATA ? (ssize_t)frame->size : -1;
    if (frame->type == FRAME_REQUEST)
        return mux->serve && frame->size <= LARGEST_REQUEST ? (ssize_t)frame->size : -1;
    return 0;
}

static int take_frame(Mux *mux, const FrameHeader *frame, const char *data)
{
    if (frame->type == FRAME_REQUEST) {
        mux->serve(mux, frame->channel, data, frame->size);
        return 0;
    }
    if (frame->type == FRAME_PING) {
        if (mux->serve)
            mux_send(mux, FRAME_PING, 0, NULL, 0);
        return 0;
    }
    /* A frame may cross the end of its channel. */
    Channel *channel = mux_find(mux, frame->channel);
    if (!channel)
        return 0;
    if (!channel->kind)
        return channel_take(mux, channel, frame, data);
    if (frame->type == FRAME_DATA && channel->kind->take)
        channel->kind->take(mux, channel, data, frame->size);
    else if (frame->type != FRAME_DATA && frame->type != FRAME_CREDIT)
        mux_remove(mux, channel);
    return 0;
}

int mux_take_frames(Mux *mux)
{
    Queue *queue = &mux->incoming;
    while (queue_size(queue) >= sizeof(FrameHeader)) {
        FrameHeader frame;
        memcpy(&frame, queue_data(queue), sizeof frame);
        ssize_t size = payload_size(mux, &frame);
        if (size < 0) {
            errno = EPROTO;
            return -1;
        }
        if (queue_size(queue) < sizeof frame + (size_t)size)
            break;
        if (take_frame(mux, &frame, queue_data(queue) + sizeof frame) < 0)
            return -1;
        queue_consume(queue, sizeof frame + (size_t)size);
    }
    return 0;
}

ssize_t mux_read(Mux *mux, size_t most)
{
    char *room = buffer_reserve(&mux->incoming.bytes, most);
    if (!room) {
        errno = ENOMEM;
        return -1;
    }
    ssize_t size;
    if (mux->receive)
        size = mux->receive(mux->context, room, most);
    else
        size = RETRY(read(mux->input, room, most));
    if (size == 0)
        errno = EPIPE;
    if (size <= 0)
        return -1;
    mux->has_heard = true;
    buffer_commit(&mux->incoming.bytes, (size_t)size);
    return size;
}

/* Once in a turn, so that a flood cannot keep the channels from theirs. */
static int receive(Mux *mux)
{
    mux->has_more = false;
    if (mux_read(mux, RECEIVE_CHUNK) < 0)
        return errno == EAGAIN ? 0 : -1;
    /* Another protocol may hold bytes back that poll() cannot see. */
    mux->has_more = mux->receive != NULL;
    return mux_take_frames(mux);
}

static void add_poll(Mux *mux, int fd, int events, uint64_t id)
{
    buffer_add(&mux->polls, &(struct pollfd){.fd = fd, .events = (short)events}, sizeof(struct pollfd));
    buffer_add(&mux->polled, &id, sizeof id);
}

struct pollfd *mux_prepare(Mux *mux, size_t *count)
{
    size_t waiting = queue_size(&mux->outgoing);
    mux->polls.size = 0;
    mux->polled.size = 0;
    add_poll(mux, -1, 0, 0);
    add_poll(mux, mux->input, POLLIN, 0);
    add_poll(mux, waiting ? mux->output : -1, POLLOUT, 0);
    for (size_t i = 0; i < mux_count(mux); i++) {
        const Channel *channel = mux_at(mux, i);
        int events = channel_events(channel, waiting < MOST_OUTGOING);
        if (events >= 0)
            add_poll(mux, channel->fd, events, channel->id);
    }
    if (mux->polls.failed || mux->polled.failed)
        return NULL;
    *count = mux->polls.size / sizeof(struct pollfd);
    return (struct pollfd *)(void *)mux->polls.data;
}

int mux_serve(Mux *mux)
{
    const struct pollfd *polls = (const struct pollfd *)(void *)mux->polls.data;
    const uint64_t *ids = (const uint64_t *)(void *)mux->polled.data;
    for (size_t i = FIXED_POLLS; i < mux->polled.size / sizeof *ids; i++) {
        if (!polls[i].revents)
            continue;
        Channel *channel = mux_find(mux, ids[i]);
        if (channel && channel->kind)
            channel->kind->ready(mux, channel);
        else if (channel)
            channel_serve(mux, channel, polls[i].revents);
    }
    if ((polls[INPUT_POLL].revents || mux->has_more) && receive(mux) < 0)
        return -1;
    /* A far end that has gone may have said why, and that is still to be read. */
    if (mux_flush(mux) < 0 && !polls[INPUT_POLL].revents && !mux->has_more)
        return -1;
    return 0;
}
