/* The standard input of a command on this machine that has no terminal.
 *
 * The command never gets the caller's own descriptor, through which it could write, change modes or set flags. It gets
 * one of the same kind, and afterwards the caller's has advanced by what the command read. */
#ifndef CORDON_PROCESS_INPUT_H
#define CORDON_PROCESS_INPUT_H

#include <cordon/request.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/stat.h>

/* What the backend's command may do with a file of the host's that it is handed. */
typedef enum InputReach {
    INPUT_SAME_USER,  /* all that the caller may */
    INPUT_OTHER_USER, /* what the file's mode allows to others */
    INPUT_READ_ONLY   /* read through the descriptor, and nothing else, as under Landlock */
    ,
    INPUT_TRUSTED /* it is a program of Cordon's choosing, and gets the descriptor itself */
} InputReach;

/* Start from {0}. */
typedef struct CommandInput {
    const SandboxRequest *request;
    int file;    /* stands in for the caller's file, and shares its offset with the command; or -1 */
    off_t start; /* the offset that both began at */
    int feeder;  /* a socket to the thread that fills a pipe, which can be read once that has failed; or -1 */
    int feeder_end;
    pthread_t thread;
    int fault; /* errno by which input was lost; the thread's until it is joined */
} CommandInput;

/* Gives in `fd` the descriptor for the command, or -1 if /dev/null or a terminal is to serve. Failure is -1 with
 * errno. The input must not move afterwards. */
int input_open(CommandInput *input, const SandboxRequest *request, InputReach reach, int *fd);
/* Leaves the caller's descriptor after the last byte that the command read. It may be called twice. */
void input_close(CommandInput *input);

/* The errno for a read that failed, or 0 where that is only the end of the input. */
int input_fault(int fd, int cause);

/* Whether the request's input is a file that can take back what the command leaves unread. */
bool input_can_rewind(const SandboxRequest *request);

/* The rest is for the parts of this module. */

/* feeder.c: starts the thread, and returns the reading end of its pipe. */
int feeder_open(CommandInput *input);

/* The descriptors of the feeder's thread. */
typedef struct Feed {
    int source; /* the caller's */
    int reader, writer;
    int stop; /* can be read once the command has ended */
} Feed;

/* Bytes that wait in a pipe. */
size_t pipe_backlog(int fd);

/* input-file.c and input-pipe.c on Linux. Elsewhere they fail, and the feeder copies instead. */
/* Returns a descriptor with the file's content, by which the file cannot be changed. */
int input_stand_in(int fd, const struct stat *status, InputReach reach);
/* Feeds from a pipe until `stop`, and takes from it only what the command reads. */
int input_lend_pipe(Feed *feed);
/* Gives the calling thread a table of descriptors of its own, with only these two in it. */
int input_keep_private(int first, int second);

#endif
