/* Carries one command over the stream: joins its streams to channels, and reports its end after its last output. */
#include "base/io.h"
#include "base/system.h"
#include "guest/bridge.h"
#include "guest/hits.h"

#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/stat.h>

/* A terminal cannot say how much it holds. */
enum { TERMINAL_BACKLOG = 1 << 18 };

typedef struct Job {
    bool is_terminal;
    int input; /* the command's end of its pipe, kept to see how much is left in it; or -1 */
    uint64_t input_written;
    LimitHits hits;  /* at its start */
    uint64_t number; /* of the commands so far */
    bool alone;      /* at its start */
} Job;

static uint64_t begun, running;

static LimitHits read_hits(void)
{
    static HitCounters counters;
    static bool is_open;
    if (!is_open) {
        AUTO_FD int root = open("/", O_PATH | O_CLOEXEC);
        counters = hits_open(root);
        is_open = true;
    }
    return hits_read(counters);
}

static size_t unread_in(int pipe)
{
    int size = 0;
    ioctl(pipe, FIONREAD, &size);
    return (size_t)size;
}

static void attach_outputs(Mux *mux, uint64_t id, const Job *job, const int fds[2])
{
    Channel *output = NULL;
    if (fds[0] >= 0)
        output = mux_add(mux, id + OUTPUT_CHANNEL, fds[0], job->is_terminal ? CHANNEL_BOTH : CHANNEL_READS);
    if (output && job->is_terminal && furnish_is_old_gvisor())
        output->intercept = terminal_keys_take;
    if (fds[1] >= 0)
        mux_add(mux, id + ERROR_CHANNEL, fds[1], CHANNEL_READS);
}

/* Sends what is there now, since a background process may go on writing. Returns the descriptor if one may; or -1. */
static int flush_output(Mux *mux, Channel *output, bool is_terminal)
{
    if (!output || !output->reads)
        return -1;
    size_t left = TERMINAL_BACKLOG;
    if (!is_terminal)
        left = MIN(unread_in(output->fd), LARGEST_BACKLOG);
    while (left) {
        ssize_t size = channel_send_some(mux, output, left);
        if (size <= 0)
            break;
        left -= (size_t)size;
    }
    struct pollfd state = {.fd = output->fd};
    if (poll(&state, 1, 0) > 0 && (state.revents & POLLHUP))
        return -1;
    return output->fd;
}

static void report_end(Mux *mux, Channel *channel, WireMessage ended)
{
    const Job *job = channel->state;
    int open[] = {flush_output(mux, mux_find(mux, channel->id + OUTPUT_CHANNEL), job->is_terminal),
                  flush_output(mux, mux_find(mux, channel->id + ERROR_CHANNEL), false)};
    /* A server left in the background would otherwise die of SIGPIPE at its first line of log. */
    if (open[0] >= 0 || open[1] >= 0)
        wire_send(channel->fd, (WireMessage){WIRE_DRAIN}, open, COUNT(open));
    LimitHits hits = read_hits();
    StreamEnding ending = {.memory_hits = hits.memory - job->hits.memory,
                           .pids_hits = hits.pids - job->hits.pids,
                           .alone = job->alone && job->number == begun};
    if (job->input >= 0)
        ending.input_read = job->input_written - MIN(unread_in(job->input), job->input_written);
    ended.payload_size = sizeof ending;
    bridge_answer(mux, channel->id, ended, &ending);
}

static void hear_command(Mux *mux, Channel *channel)
{
    WireMessage message;
    int fds[2];
    if (wire_receive(channel->fd, &message, fds, COUNT(fds)) < 0) {
        bridge_refuse(mux, channel->id, "start the command");
        mux_remove(mux, channel);
        return;
    }
    if (message.type == WIRE_STARTED)
        attach_outputs(mux, channel->id, channel->state, fds);
    if (message.type == WIRE_ENDED)
        report_end(mux, channel, message);
    else
        bridge_pass_on(mux, channel, message);
    if (message.type == WIRE_ENDED || message.type == WIRE_FAILED)
        mux_remove(mux, channel);
}

/* A command that still runs is cancelled by the end of its channel. */
static void release_command(Mux *mux, Channel *channel)
{
    Job *job = channel->state;
    for (uint64_t offset = INPUT_CHANNEL; offset < CHANNELS_EACH; offset++)
        mux_remove(mux, mux_find(mux, channel->id + offset));
    close_fd(&job->input);
    running--;
}

static int open_input(Mux *mux, uint64_t id, Job *job)
{
    int ends[2];
    if (system_pipe(ends) < 0)
        return -1;
    job->input = ends[0];
    /* The command may be another user, and open /dev/stdin. */
    fchmod(job->input, 0666);
    Channel *input = mux_add(mux, id + INPUT_CHANNEL, ends[1], CHANNEL_WRITES);
    if (!input)
        return -1;
    input->written = &job->input_written;
    return 0;
}

void bridge_run(Mux *mux, const Request *request)
{
    static const ChannelKind kind = {.ready = hear_command, .release = release_command};
    AUTO_FREE Job *job = malloc(sizeof *job);
    if (!job) {
        bridge_refuse(mux, request->channel, "prepare the command");
        return;
    }
    *job = (Job){.is_terminal = request->message.flags & WIRE_ON_TERMINAL,
                 .input = -1,
                 .hits = read_hits(),
                 .number = ++begun,
                 .alone = !running};
    Channel *channel = NULL;
    if ((request->message.flags & WIRE_HAS_INPUT) && open_input(mux, request->channel, job) < 0)
        bridge_refuse(mux, request->channel, "prepare the command's input");
    else
        channel = bridge_forward(mux, request, job->input, &kind);
    if (!channel) {
        mux_remove(mux, mux_find(mux, request->channel + INPUT_CHANNEL));
        close_fd(&job->input);
        return;
    }
    /* No counter of processor time can come over the stream. */
    if (request->message.flags & WIRE_UNCOUNTED)
        wire_send(channel->fd, (WireMessage){.type = WIRE_COUNTER, .flags = WIRE_UNCOUNTED}, NULL, 0);
    channel->state = TAKE(job);
    running++;
}

void bridge_steer(Mux *mux, const Request *request)
{
    const WireMessage *message = &request->message;
    const Channel *command = mux_find(mux, request->channel);
    const Channel *terminal = mux_find(mux, request->channel + OUTPUT_CHANNEL);
    if (message->type == WIRE_RESIZE && terminal)
        terminal_resize(terminal->fd, (uint32_t)message->code, (uint32_t)message->detail);
    if (message->type != WIRE_RESIZE && command)
        wire_send(command->fd, *message, NULL, 0);
}
