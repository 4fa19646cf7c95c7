/* The commands of a warm runtime: to save it, to start it ahead, and to run code in it. See warm.h. */
#include "base/error.h"
#include "base/io.h"
#include "base/system.h"
#include "base/text.h"
#include "runtimes/warm.h"
#include "sandbox/result.h"

#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>

enum { LARGEST_IMAGE = 1 << 30, TRIALS = 2 };

#define MARK_SIZE (sizeof WARM_MARK - 1)

/* Empty on a system for which there is none. */
static const char resume_program[] = {
#include "resume.inc"
    0};

/* Passing the limit on file sizes would raise a signal in the host. */
static uint64_t largest_file(void)
{
    struct rlimit most = {0};
    getrlimit(RLIMIT_FSIZE, &most);
    return MIN(most.rlim_cur, LARGEST_IMAGE);
}

/* Each command gets its own copy, since it could change the file's mode. */
static int open_program(void)
{
    AUTO_FD int fd = -1;
    if (sizeof resume_program > 1 && sizeof resume_program <= largest_file())
        fd = system_memory_file("cordon-resume");
    if (fd < 0 || io_write_all(fd, resume_program, sizeof resume_program - 1) < 0 || system_seal(fd) < 0)
        return -1;
    return take_fd(&fd);
}

/* With an image, the command is the resuming program, and the script is what that falls back on. */
static int prepare(Job *job, int image, SandboxRequest *request, int *program, SandboxError *error)
{
    job->placed = false;
    if (job_prepare(job, (const char *const[]){"run", NULL}, request, error) < 0)
        return -1;
    request->warm->directory = job->directory;
    request->warm->fds[0] = -1;
    request->warm->fds[1] = -1;
    if (image >= 0)
        *program = open_program();
    if (*program < 0)
        return 0;
    request->warm->fds[0] = *program;
    request->warm->fds[1] = image;
    Strings argv = {0};
    strings_add(&job->arena, &argv, "/proc/self/fd/4");
    strings_extend(&job->arena, &argv, request->argv);
    request->argv = argv.items;
    return arena_check(&job->arena, error);
}

/* For a command that runs none of the caller's code. */
static SandboxRequest own_request(const Job *job, SandboxWarmStart *warm)
{
    SandboxRequest request = request_defaults;
    request.timeout_ms = cordon_config_amount(job->sandbox->config, "limits.compile_timeout");
    request.cpu_time_ms = 0;
    request.warm = warm;
    return request;
}

static int call_own(Job *job, SandboxRequest *request, SandboxResult **result, SandboxError *error)
{
    request->purpose = "warm";
    request->source = NULL;
    int status = sandbox_call(job->sandbox, request, result, error);
    job->placed = !request->warm->removed;
    return status;
}

typedef struct Saving {
    int fd;
    uint64_t size, most;
} Saving;

static int add_to_image(void *context, const void *data, size_t size)
{
    Saving *saving = context;
    saving->size += size;
    if (saving->size > saving->most)
        return -1;
    return io_write_all(saving->fd, data, size);
}

static bool has_mark(int image)
{
    char start[MARK_SIZE];
    return pread(image, start, sizeof start, 0) == sizeof start && memcmp(start, WARM_MARK, sizeof start) == 0;
}

/* About one start in a thousand finds an address taken, so one failure proves nothing. */
static bool resumes(Job *job, int image, int control_fd)
{
    for (int trial = 0; trial < TRIALS; trial++) {
        SandboxWarmStart warm = {.message = "t", .message_size = 1};
        SandboxRequest request = own_request(job, &warm);
        request.control_fd = control_fd;
        AUTO_FD int program = -1;
        AUTO(result_scope) SandboxResult *result = NULL;
        if (prepare(job, image, &request, &program, NULL) < 0 || call_own(job, &request, &result, NULL) < 0)
            return false;
        if (result->exit_code == 0 && text_equal(result->out, WARM_MARK))
            return true;
    }
    return false;
}

static int fail_to_preload(const Job *job, const SandboxResult *result, SandboxError *error)
{
    const char *language = job->row->string;
    if (result->outcome != CORDON_EXITED)
        return cordon_fail(error, CORDON_E_CONFIG, 0, "could not preload the modules of %s: %s", language,
                           cordon_outcome_name(result->outcome));
    return cordon_fail(error, CORDON_E_CONFIG, 0, "could not preload, for %s, %.*s", language,
                       (int)strcspn(result->err, "\n"), result->err);
}

int warm_make(Job *job, int control_fd, Warmth *made, SandboxError *error)
{
    *made = (Warmth){.image = -1};
    AUTO_FD int image = system_memory_file("cordon-image");
    if (image < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "make a file for the saved interpreter");
    /* The sandbox may print anything, and no true image is larger than its memory. */
    Saving saving = {.fd = image, .most = largest_file()};
    if (job->sandbox->spec.abi.memory)
        saving.most = MIN(saving.most, job->sandbox->spec.abi.memory);
    SandboxWarmStart warm = {.message = "s", .message_size = 1};
    SandboxRequest request = own_request(job, &warm);
    request.out = (SandboxSink){add_to_image, &saving, -1};
    request.control_fd = control_fd;
    if (prepare(job, -1, &request, &(int){-1}, error) < 0)
        return -1;
    AUTO_FD int program = open_program();
    warm.fds[0] = program;
    AUTO(result_scope) SandboxResult *result = NULL;
    if (call_own(job, &request, &result, error) < 0)
        return -1;
    if (result->outcome == CORDON_CANCELLED)
        return cordon_fail(error, CORDON_E_IO, ECANCELED, "save the interpreter");
    made->works = has_mark(image);
    if (!made->works && result->exit_code != 0 && cJSON_GetArraySize(runtime_preload(job)))
        return fail_to_preload(job, result, error);
    if (made->works && result->exit_code == 0 && system_seal(image) == 0 && resumes(job, image, control_fd))
        made->image = take_fd(&image);
    /* Whoever preloads expects the gain. */
    if (made->works && made->image < 0 && result->err_size && runtime_preload(job))
        cordon_config_report(job->sandbox->config,
                             arena_format(&job->arena, "%s will import its preloaded modules anew for each call: %.*s",
                                          job->row->string, (int)MIN(strcspn(result->err, "\n"), 200), result->err));
    return 0;
}

static int discard(void *context, const void *data, size_t size)
{
    (void)context, (void)data, (void)size;
    return 0;
}

bool warm_start_ahead(Job *job, int image, Habit habit)
{
    SandboxWarmStart warm = {.ahead = true};
    SandboxRequest request = own_request(job, &warm);
    request.cpu_time_ms = habit.cpu_time_ms;
    if (habit.one_output) {
        request.out.write = discard;
        request.err.write = discard;
    }
    if (habit.input == SHORT_INPUT)
        request.input = "";
    AUTO_FD int program = -1;
    bool is_prepared = prepare(job, image, &request, &program, NULL) == 0;
    job->placed = false; /* the backend removes the files */
    return is_prepared && sandbox_start_ahead(job->sandbox, &request);
}

static void write_message(Arena *arena, const char *file, const char *code, const char *const *arguments,
                          SandboxWarmStart *start)
{
    AUTO_BUFFER Buffer message = {0};
    buffer_format(&message, "r%s", file);
    buffer_add(&message, "", 1);
    buffer_add_text(&message, code);
    EACH_STRING(argument, arguments) {
        buffer_add(&message, "", 1);
        buffer_add_text(&message, *argument);
    }
    arena->failed |= message.failed;
    *start = (SandboxWarmStart){.message = arena_bytes(arena, buffer_text(&message), message.size),
                                .message_size = message.size};
}

int warm_prepare(Job *job, int image, const char *code, SandboxRequest *request, SandboxWarmStart *start, int *program,
                 SandboxError *error)
{
    write_message(&job->arena, job_file_name(job, request->file_name), code, request->argv, start);
    request->warm = start;
    request->argv = NULL;
    if (prepare(job, image, request, program, error) < 0)
        return -1;
    return arena_check(&job->arena, error);
}

int warm_call(Job *job, int image, const char *code, const SandboxRequest *given, SandboxResult **result,
              bool *is_stale, SandboxError *error)
{
    SandboxWarmStart warm;
    SandboxRequest request = *given;
    request.env = NULL; /* the sandbox has each of them already */
    AUTO_FD int program = -1;
    if (warm_prepare(job, image, code, &request, &warm, &program, error) < 0)
        return -1;
    job->code = code;
    job_label(job, "run", &request);
    int status = sandbox_call(job->sandbox, &request, result, error);
    *is_stale = warm.answered;
    job->placed = !warm.removed;
    return status;
}
