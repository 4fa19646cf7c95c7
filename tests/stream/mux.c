/* Two multiplexers back to back, with a stream that moves random amounts: each channel's bytes arrive whole and in
 * order, however the others stall. */
#include "guest/mux.h"
#include "base/io.h"
#include "base/system.h"
#include "tap.h"

#include <sys/param.h>
#include <sys/socket.h>

enum { CHANNELS = 6, LARGEST_SIZE = 3 << 20, MOST_TURNS = 200000 };

static size_t below(size_t limit)
{
    return tap_random((uint32_t)limit);
}

static ssize_t send_some(void *fd, const void *data, size_t size)
{
    size_t most = 1 + below(below(4) ? 100000 : 20);
    return write(*(int *)fd, data, MIN(size, most));
}

/* One direction of one channel. */
typedef struct Flow {
    int from, to;
    size_t size, sent, received;
    bool has_ended, is_wrong;
} Flow;

static char byte_at(const Flow *flow, size_t position)
{
    return (char)((position + flow->size) % 251);
}

static void feed(Flow *flow)
{
    char chunk[30000];
    size_t size = 1 + below(sizeof chunk);
    size = MIN(size, flow->size - flow->sent);
    for (size_t i = 0; i < size; i++)
        chunk[i] = byte_at(flow, flow->sent + i);
    ssize_t sent = send(flow->from, chunk, size, MSG_DONTWAIT);
    flow->sent += (size_t)MAX(sent, 0);
    if (flow->sent == flow->size)
        shutdown(flow->from, SHUT_WR);
}

static void drain(Flow *flow)
{
    char chunk[30000];
    ssize_t got = recv(flow->to, chunk, 1 + below(sizeof chunk), MSG_DONTWAIT);
    flow->has_ended = got == 0;
    for (ssize_t i = 0; i < got; i++)
        flow->is_wrong |= chunk[i] != byte_at(flow, flow->received++);
}

static bool turn(Mux *mux)
{
    size_t count = 0;
    struct pollfd *polls = mux_prepare(mux, &count);
    return polls && poll(polls, count, 0) >= 0 && mux_serve(mux) == 0;
}

/* Moves bytes until the flows from `first` on have ended. Those before it are fed, and not read. */
static bool run_flows(Mux sides[2], Flow *flows, size_t count, size_t first)
{
    for (int turns = 0; turns < MOST_TURNS; turns++) {
        bool have_ended = true;
        for (size_t i = 0; i < count; i++) {
            feed(&flows[i]);
            if (i >= first)
                drain(&flows[i]);
            have_ended &= i < first || flows[i].has_ended;
        }
        if (!turn(&sides[0]) || !turn(&sides[1]))
            return false;
        if (have_ended)
            return true;
    }
    return false;
}

static void bytes_arrive_whole_past_a_stalled_channel(void)
{
    GUARD_PIPES;
    int stream[2];
    EXPECT(system_socket_pair(stream) == 0);
    Mux sides[2];
    Flow flows[2 * CHANNELS] = {{0}};
    for (size_t side = 0; side < 2; side++) {
        io_set_nonblocking(stream[side]);
        sides[side] = (Mux){.input = stream[side], .output = stream[side], .send = send_some, .context = &stream[side]};
        for (size_t i = 0; i < CHANNELS; i++) {
            int ends[2];
            EXPECT(system_socket_pair(ends) == 0 && mux_add(&sides[side], i, ends[1], CHANNEL_BOTH));
            flows[2 * i + side].from = ends[0];
            flows[2 * i + side].size = i ? below(LARGEST_SIZE >> i) : LARGEST_SIZE;
            flows[2 * i + 1 - side].to = ends[0];
        }
    }
    EXPECT(run_flows(sides, flows, COUNT(flows), 1));
    EXPECT(flows[0].sent < LARGEST_SIZE && queue_size(&mux_find(&sides[1], 0)->queue) <= CHANNEL_WINDOW);
    EXPECT(run_flows(sides, flows, COUNT(flows), 0));
    for (size_t i = 0; i < COUNT(flows); i++)
        EXPECT(!flows[i].is_wrong && flows[i].received == flows[i].size);
    EXPECT(mux_count(&sides[0]) == 0 && mux_count(&sides[1]) == 0);
    mux_close(&sides[0]);
    mux_close(&sides[1]);
}

int main(void)
{
    RUN(bytes_arrive_whole_past_a_stalled_channel);
    return tap_done();
}
