#include "daemon/successor.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/process.h"
#include "daemon/libsystemd.h"

#define START_TIMEOUT (20 * SECOND)
#define POLL_INTERVAL (10 * MILLISECOND)

struct successor {
    pid_t pid; /* 0 once it has been reaped */
    int channel;
    struct task *owner;
    mono_t deadline;
    bool timed_out;
    struct problem said;
};

/* These small programs end the container when their one child exits. */
static bool parent_is_container_init(void)
{
    static const char *const names[] = {"tini\n", "docker-init\n", "dumb-init\n", "catatonit\n",
                                        "podman-init\n"};
    struct buf name = {0};
    struct buf children = {0};
    bool found = false;
    if (getppid() == 1 && file_read("/proc/1/comm", KIB, &name) &&
        file_read("/proc/1/task/1/children", KIB, &children)) {
        /* An orphan has the same parent, but is not its first child. */
        struct slice rest = buf_slice(&children);
        uint64_t first = 0;
        slice_to_number(slice_split(&rest, ' '), &first);
        for (size_t i = 0; first == (uint64_t)getpid() && i < COUNT_OF(names); i++)
            found |= slice_equal(buf_slice(&name), slice_of(names[i]));
    }
    buf_clear(&name);
    buf_clear(&children);
    return found;
}

static bool is_service_without_notify(void)
{
    const char *started = getenv("SYSTEMD_EXEC_PID");
    uint64_t pid;
    return started && slice_to_number(slice_of(started), &pid) && pid == (uint64_t)getpid() &&
           !systemd_is_listening();
}

bool successor_check_possible(struct problem *problem)
{
    /* Its parent is outside the container. In a pod that shares process ids, its own is not 1. */
    if (getppid() == 0 || parent_is_container_init())
        return fail(problem, "keepwarm is this container's first process, so its exit would end "
                             "the container; replace the container instead");
    if (is_service_without_notify())
        return fail(problem, "systemd would stop the service when this process exits; an upgrade "
                             "needs Type=notify, and libsystemd");
    return true;
}

/* The array is to free(), but not its strings. The watchdog is to be the new process's. */
static char **environment_with(char *variable)
{
    size_t count = 0;
    while (environ[count])
        count++;
    char **copy = xcalloc(count + 2, sizeof(*copy));
    char **end = copy;
    *end++ = variable;
    for (char **each = environ; *each; each++) {
        if (strncmp(*each, "WATCHDOG_PID=", strlen("WATCHDOG_PID=")) != 0)
            *end++ = *each;
    }
    return copy;
}

/* As it was given to exec, so that a link which now leads to another version is followed anew. */
static const char *program_path(void)
{
    return (const char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */
}

/* Returns an errno. */
static int spawn(pid_t *pid, char *const *argv, const struct handover *handover, int stderr_fd)
{
    int *kept = xcalloc(handover->count + handover->older_count + 2, sizeof(*kept));
    size_t count = 0;
    for (size_t i = 0; i < handover->count; i++)
        kept[count++] = handover->sockets[i].fd;
    for (size_t i = 0; i < handover->older_count; i++)
        kept[count++] = handover->older[i];
    kept[count++] = handover->channel;
    kept[count++] = stderr_fd;

    char *variable = handover_describe(handover, stderr_fd);
    char **environment = environment_with(variable);
    /* It inherits the blocked signals, so one that is passed on to it waits until it serves. */
    int error = process_start(pid, &(struct process){.program = program_path(),
                                                     .argv = argv,
                                                     .environment = environment,
                                                     .stderr_fd = handover->channel,
                                                     .kept = kept,
                                                     .kept_count = count});
    free(environment);
    free(variable);
    free(kept);
    return error;
}

struct successor *successor_start(char *const *argv, const struct handover *sockets,
                                  struct task *owner, struct problem *problem)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        fail(problem, "cannot start %s: %s", program_path(), strerror(errno));
        return NULL;
    }
    struct handover handover = *sockets;
    handover.channel = ends[1];
    pid_t pid = 0;
    int stderr_fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    int error = stderr_fd < 0 ? errno : spawn(&pid, argv, &handover, stderr_fd);
    if (stderr_fd >= 0)
        close(stderr_fd);
    close(ends[1]);
    if (error) {
        close(ends[0]);
        fail(problem, "cannot start %s: %s", program_path(), strerror(error));
        return NULL;
    }
    struct successor *successor = xmalloc(sizeof(*successor));
    *successor = (struct successor){
        .pid = pid, .channel = ends[0], .owner = owner, .deadline = clock_now() + START_TIMEOUT};
    task_wake(owner);
    return successor;
}

/* Keeps the start of what it has written, as one line. Returns whether it has said it is ready. */
static bool read_channel(struct successor *successor)
{
    char bytes[4 * KIB];
    ssize_t len = recv(successor->channel, bytes, sizeof(bytes), MSG_DONTWAIT);
    char *said = successor->said.text;
    size_t kept = strlen(said);
    for (ssize_t i = 0; i < len && bytes[i] && kept + 1 < sizeof(successor->said.text); i++)
        said[kept++] = (char)((unsigned char)bytes[i] < ' ' ? ' ' : bytes[i]);
    return len > 0 && bytes[len - 1] == '\0';
}

static void explain_end(const struct successor *successor, int status, struct problem *problem)
{
    struct slice said = slice_trim(slice_of(successor->said.text));
    if (successor->timed_out)
        fail(problem, "was not ready after %.0f s", to_seconds(START_TIMEOUT));
    else if (WIFSIGNALED(status))
        fail(problem, "was killed by signal %d (%s)", WTERMSIG(status),
             strsignal(WTERMSIG(status)));
    else if (said.len == 0)
        fail(problem, "exited with status %d before it was ready", WEXITSTATUS(status));
    else
        fail(problem, "could not start");
    fail(problem, "the new %s %s%s%.*s", program_path(), problem->text, said.len ? ": " : "",
         SLICE_ARGS(said));
}

enum successor_state successor_poll(struct successor *successor, struct problem *problem)
{
    /* In this order, so that its last words are read. */
    int status = 0;
    bool ended = waitpid(successor->pid, &status, WNOHANG) != 0;
    bool ready = read_channel(successor);
    if (ended) {
        successor->pid = 0;
        explain_end(successor, status, problem);
        return SUCCESSOR_FAILED;
    }
    if (ready && !successor->timed_out)
        return SUCCESSOR_READY;
    mono_t now = task_now(successor->owner);
    if (now >= successor->deadline) {
        successor->timed_out = true;
        kill(successor->pid, SIGKILL);
    }
    task_wake_at(successor->owner, now + POLL_INTERVAL);
    return SUCCESSOR_STARTING;
}

pid_t successor_pid(const struct successor *successor)
{
    return successor->pid;
}

int successor_release(struct successor *successor, int state)
{
    int channel = successor->channel;
    handover_release(channel, state);
    free(successor);
    return channel;
}

void successor_cancel(struct successor *successor)
{
    if (successor->pid)
        kill(successor->pid, SIGKILL);
    close(successor->channel);
    free(successor);
}
