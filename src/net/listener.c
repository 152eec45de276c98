#include "net/listener.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define UNIX_PREFIX "unix:"
#define LOOPBACK "127.0.0.1"
/* The kernel lowers this to net.core.somaxconn. */
#define BACKLOG 65535

bool listen_address_of_path(struct listen_address *address, const char *path,
                            struct problem *problem)
{
    memset(address, 0, sizeof(*address));
    if (!*path)
        return fail(problem, "\"" UNIX_PREFIX "\" needs a path after it");
    if (strlen(path) >= UNIX_PATH_SIZE)
        return fail(problem, "the socket path is too long: %zu bytes, and at most %zu fit",
                    strlen(path), UNIX_PATH_SIZE - 1);
    address->ip.any.sa_family = AF_UNIX;
    (void)snprintf(address->path, sizeof(address->path), "%s", path);
    return true;
}

static bool parse_host_and_port(struct listen_address *address, const char *text,
                                struct problem *problem)
{
    if (text[0] == ':' && text[1] != ':')
        return fail(problem, "\"%s\" has no host: write " LOOPBACK "%s, or 0.0.0.0%s for all", text,
                    text, text);
    if (strchr(text, '/') && !strstr(text, "://"))
        return fail(problem, "\"%s\" is not an address; for a socket file write " UNIX_PREFIX "%s",
                    text, text);
    struct endpoint endpoint;
    const char *fault = endpoint_parse(&endpoint, slice_of(text));
    if (fault)
        return fail(problem, "\"%s\" is not HOST:PORT, [IPv6]:PORT, PORT or unix:PATH (%s)", text,
                    fault);
    if (endpoint.port == 0)
        return fail(problem, "\"%s\" has no port: write HOST:PORT, PORT or unix:PATH", text);
    if (strcmp(endpoint.host, "localhost") == 0)
        return address_parse(&address->ip, LOOPBACK, endpoint.port);
    return address_of_setting(&address->ip, &endpoint, text) ||
           fail(problem, "the host in \"%s\" must be an IP address or localhost", text);
}

bool listen_address_parse(struct listen_address *address, const char *text, struct problem *problem)
{
    memset(address, 0, sizeof(*address));
    if (slice_starts_nocase(slice_of(text), SLICE(UNIX_PREFIX)))
        return listen_address_of_path(address, text + strlen(UNIX_PREFIX), problem);
    uint64_t port;
    if (!slice_to_number(slice_of(text), &port))
        return parse_host_and_port(address, text, problem);
    if (port < 1 || port > UINT16_MAX)
        return fail(problem, "port %s is not between 1 and 65535", text);
    return address_parse(&address->ip, LOOPBACK, (uint16_t)port);
}

const char *listen_address_format(const struct listen_address *address, char text[LISTEN_TEXT_SIZE])
{
    if (!listen_address_is_unix(address))
        return address_format(&address->ip, text);
    (void)snprintf(text, LISTEN_TEXT_SIZE, UNIX_PREFIX "%s", address->path);
    return text;
}

bool listen_address_equal(const struct listen_address *a, const struct listen_address *b)
{
    if (listen_address_is_unix(a) || listen_address_is_unix(b))
        return strcmp(a->path, b->path) == 0;
    return address_equal(&a->ip, &b->ip);
}

bool listen_address_overlaps(const struct listen_address *a, const struct listen_address *b)
{
    return !listen_address_is_unix(a) && a->ip.any.sa_family == b->ip.any.sa_family &&
           address_port(&a->ip) == address_port(&b->ip) &&
           (address_is_wildcard(&a->ip) || address_is_wildcard(&b->ip));
}

bool listener_failed(const struct listen_address *address, struct problem *problem)
{
    char text[LISTEN_TEXT_SIZE];
    const char *cause = strerror(errno);
    return fail(problem, "cannot listen on %s: %s", listen_address_format(address, text), cause);
}

/* Reports errno, closes `fd` if it is open, and returns -1. */
static int give_up(int fd, const struct listen_address *address, struct problem *problem)
{
    listener_failed(address, problem);
    if (fd >= 0)
        close(fd);
    return -1;
}

static int new_socket(sa_family_t family)
{
    return socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

bool listen_address_exists(const struct listen_address *address)
{
    union address ip = address->ip;
    address_set_port(&ip, 0);
    int fd = new_socket(ip.any.sa_family);
    bool exists = (fd >= 0 && bind(fd, &ip.any, address_size(&ip)) == 0) ||
                  (errno != EAFNOSUPPORT && errno != EADDRNOTAVAIL);
    if (fd >= 0)
        close(fd);
    return exists;
}

static void set_option(int fd, int level, int name, int value)
{
    (void)setsockopt(fd, level, name, &value, sizeof(value));
}

void listener_lend_port(int fd, bool lend)
{
    set_option(fd, SOL_SOCKET, SO_REUSEPORT, lend);
}

static int open_tcp(const struct listen_address *address, bool borrowed, struct problem *problem)
{
    int fd = new_socket(address->ip.any.sa_family);
    if (fd < 0)
        return give_up(fd, address, problem);
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, true);
    /* So that [::] and 0.0.0.0 can be listed together, and each means what it says. */
    if (address->ip.any.sa_family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, true);
    listener_lend_port(fd, borrowed);
    if (bind(fd, &address->ip.any, address_size(&address->ip)) != 0 || listen(fd, BACKLOG) != 0)
        return give_up(fd, address, problem);
    listener_lend_port(fd, false);
    return fd;
}

/* A socket file that nothing listens on, as a killed process leaves behind. */
static bool is_stale(const struct sockaddr_un *name)
{
    struct stat file;
    if (lstat(name->sun_path, &file) != 0 || !S_ISSOCK(file.st_mode))
        return false;
    int fd = new_socket(AF_UNIX);
    if (fd < 0)
        return false;
    bool stale =
        connect(fd, (const struct sockaddr *)name, sizeof(*name)) != 0 && errno == ECONNREFUSED;
    close(fd);
    return stale;
}

bool listener_set_access(const char *path, const struct socket_access *access,
                         struct problem *problem)
{
    if (access->group != NO_GROUP && chown(path, (uid_t)-1, access->group) != 0)
        return fail(problem, "cannot give %s to socket_group: %s", path, strerror(errno));
    return chmod(path, access->mode) == 0 ||
           fail(problem, "cannot set socket_mode on %s: %s", path, strerror(errno));
}

static int open_unix(const struct listen_address *address, const struct socket_access *access,
                     struct problem *problem)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    memcpy(name.sun_path, address->path, sizeof(name.sun_path));
    if (is_stale(&name))
        unlink(address->path);
    int fd = new_socket(AF_UNIX);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&name, sizeof(name)) != 0)
        return give_up(fd, address, problem);

    /* Nobody can connect before listen(), so the umask's mode is never in force. */
    if (!listener_set_access(address->path, access, problem))
        close(fd);
    else if (listen(fd, BACKLOG) != 0)
        give_up(fd, address, problem);
    else
        return fd;
    unlink(address->path);
    return -1;
}

int listener_open(const struct listen_address *address, const struct socket_access *access,
                  struct problem *problem)
{
    return listen_address_is_unix(address) ? open_unix(address, access, problem)
                                           : open_tcp(address, false, problem);
}

int listener_open_borrowed(const struct listen_address *address, struct problem *problem)
{
    return open_tcp(address, true, problem);
}

static int get_option(int fd, int name)
{
    int value = 0;
    (void)getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof(value)});
    return value;
}

bool listener_address(int fd, struct listen_address *address)
{
    union {
        union address ip;
        struct sockaddr_un file;
    } name;
    memset(&name, 0, sizeof(name));
    memset(address, 0, sizeof(*address));
    if (get_option(fd, SO_TYPE) != SOCK_STREAM || !get_option(fd, SO_ACCEPTCONN) ||
        getsockname(fd, &name.ip.any, &(socklen_t){sizeof(name)}) != 0)
        return false;
    if (name.file.sun_family != AF_UNIX) {
        address->ip = name.ip;
        return name.ip.any.sa_family == AF_INET || name.ip.any.sa_family == AF_INET6;
    }
    address->ip.any.sa_family = AF_UNIX;
    memcpy(address->path, name.file.sun_path, sizeof(address->path) - 1);
    return address->path[0] != '\0';
}
