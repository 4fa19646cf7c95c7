/* Picks what stands in for the caller's input: nothing, a file, or a pipe that a thread fills. */
#include "process/input.h"
#include "base/io.h"

#include <fcntl.h>
#include <sys/socket.h>

static bool is_null_device(const struct stat *status)
{
    struct stat null;
    return S_ISCHR(status->st_mode) && stat("/dev/null", &null) == 0 && null.st_rdev == status->st_rdev;
}

static int open_file(CommandInput *input, const struct stat *status, InputReach reach)
{
    int source = input->request->input_fd;
    input->start = lseek(source, 0, SEEK_CUR);
    if (input->start < 0)
        return -1;
    AUTO_FD int file = input_stand_in(source, status, reach);
    if (file < 0 || lseek(file, input->start, SEEK_SET) < 0)
        return -1;
    input->file = fcntl(file, F_DUPFD_CLOEXEC, 0);
    if (input->file < 0)
        return -1;
    return take_fd(&file);
}

int input_open(CommandInput *input, const SandboxRequest *request, InputReach reach, int *fd)
{
    *input = (CommandInput){.request = request, .file = -1, .feeder = -1, .feeder_end = -1};
    *fd = -1;
    if (request->rows || (!request->input && request->input_fd < 0))
        return 0;
    if (!request->input && reach == INPUT_TRUSTED) {
        *fd = fcntl(request->input_fd, F_DUPFD_CLOEXEC, 0);
        return *fd < 0 ? -1 : 0;
    }
    if (!request->input) {
        struct stat status;
        if (fstat(request->input_fd, &status) < 0)
            return -1;
        /* `nohup` leaves an input that is open only for writing. */
        bool readable = (fcntl(request->input_fd, F_GETFL) & O_ACCMODE) != O_WRONLY;
        if (!readable || is_null_device(&status))
            return 0;
        if (S_ISDIR(status.st_mode)) {
            errno = EISDIR;
            return -1;
        }
        if (S_ISREG(status.st_mode))
            *fd = open_file(input, &status, reach);
    }
    if (*fd < 0)
        *fd = feeder_open(input);
    if (*fd < 0)
        return -1;
    return 0;
}

void input_close(CommandInput *input)
{
    if (!input->request)
        return;
    if (input->file >= 0) {
        off_t reached = lseek(input->file, 0, SEEK_CUR);
        if (reached >= 0 && reached != input->start)
            lseek(input->request->input_fd, reached, SEEK_SET);
        close_fd(&input->file);
    }
    if (input->feeder >= 0) {
        /* A child that the host forked may hold a copy, so closing alone is not enough. */
        shutdown(input->feeder, SHUT_WR);
        pthread_join(input->thread, NULL);
        close_fd(&input->feeder);
        close_fd(&input->feeder_end);
    }
}

int input_fault(int fd, int cause)
{
    /* An input that is open only for writing, a peer that has gone, and a terminal that has. */
    struct stat status;
    if (cause == EBADF || cause == ECONNRESET || cause == ENOTCONN)
        return 0;
    if (cause == EIO && fstat(fd, &status) == 0 && S_ISCHR(status.st_mode))
        return 0;
    return cause;
}

bool input_can_rewind(const SandboxRequest *request)
{
    struct stat status;
    if (request->rows || request->input || request->input_fd < 0)
        return false;
    return fstat(request->input_fd, &status) == 0 && S_ISREG(status.st_mode);
}

#ifndef __linux__
int input_stand_in(int fd, const struct stat *status, InputReach reach)
{
    (void)fd;
    (void)status;
    (void)reach;
    errno = ENOSYS;
    return -1;
}

int input_lend_pipe(Feed *feed)
{
    (void)feed;
    errno = ENOSYS;
    return -1;
}

int input_keep_private(int first, int second)
{
    (void)first;
    (void)second;
    errno = ENOSYS;
    return -1;
}
#endif
