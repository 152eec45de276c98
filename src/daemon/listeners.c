#include "daemon/listeners.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum listener_kind {
    LISTENER_PROXY,
    LISTENER_CAPTURE,
    LISTENER_ADMIN,
};

struct listener {
    struct listen_address address;
    enum listener_kind kind;
    const struct rule *rule; /* whose own port this is; only while it is part of a plan */

    int fd; /* -1 if closed. Once it serves, the proxy or the admin endpoint owns it */
    struct proxy_listener *accepting;
    struct inherited_socket *inherited; /* of which `fd` is a copy */
    ino_t file;                         /* the socket file that we made, or 0 */
    bool dormant; /* it came with an upgrade, and only waits for the first plan to take it */

    /* While a plan stands, links an open listener and the planned one that takes its socket. */
    struct listener *counterpart;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `each` is declared here */
#define FOR_EACH_LISTENER(each, set) \
    for (struct listener *each = (set)->items; each && each < (set)->items + (set)->count; each++)
/* NOLINTEND(bugprone-macro-parentheses) */

static ino_t file_at(const struct listen_address *address)
{
    struct stat file;
    return lstat(address->path, &file) == 0 ? file.st_ino : 0;
}

/* Someone may have removed the file, and another process may have put its own there. */
static bool owns_file(const struct listener *listener)
{
    return listener->file && listener->file == file_at(&listener->address);
}

static void remove_file(const struct listener *listener)
{
    if (owns_file(listener))
        unlink(listener->address.path);
}

/* Whether a planned listener simply carries on as an open one. */
static bool is_unchanged(const struct listener *listener)
{
    const struct listener *other = listener->counterpart;
    return other && other->kind == listener->kind && !other->dormant && !listener->dormant;
}

static void want(struct listener_set *plan, const struct listen_list *list, const struct rule *rule,
                 enum listener_kind kind)
{
    for (size_t i = 0; i < list->count; i++)
        plan->items[plan->count++] =
            (struct listener){.address = list->addresses[i], .kind = kind, .rule = rule, .fd = -1};
}

static struct listener_set list_wanted(const struct config *config)
{
    struct listen_list admin = {config->admin, config->admin ? 1 : 0};
    struct listen_list capture = config->capture.listen;
    if (capture.count > 0 && !listen_address_exists(&capture.addresses[capture.count - 1]))
        capture.count--; /* this host has no IPv6 */
    size_t count = config->listen.count + capture.count + admin.count;
    for (size_t i = 0; i < config->rule_count; i++)
        count += config->rules[i].listen.count;

    struct listener_set plan = {.items = xcalloc(MAX(count, 1), sizeof(struct listener))};
    want(&plan, &config->listen, NULL, LISTENER_PROXY);
    for (size_t i = 0; i < config->rule_count; i++)
        want(&plan, &config->rules[i].listen, &config->rules[i], LISTENER_PROXY);
    want(&plan, &capture, NULL, LISTENER_CAPTURE);
    want(&plan, &admin, NULL, LISTENER_ADMIN);
    return plan;
}

static void find_counterpart(struct listeners *listeners, struct listener *planned)
{
    planned->inherited = inherited_find(&listeners->inherited, &planned->address);
    FOR_EACH_LISTENER (open, &listeners->open) {
        bool same = open->file ? open->file == file_at(&planned->address) && owns_file(open)
                               : listen_address_equal(&open->address, &planned->address);
        if (same && !open->counterpart) {
            open->counterpart = planned;
            planned->counterpart = open;
            planned->file = open->file;
            return;
        }
    }
}

/* Sockets that are about to close share their port with `address`. Returns whether any does. */
static bool lend_ports(struct listeners *listeners, const struct listen_address *address, bool lend)
{
    bool any = false;
    FOR_EACH_LISTENER (open, &listeners->open) {
        if (open->counterpart || open->inherited ||
            !listen_address_overlaps(&open->address, address))
            continue;
        listener_lend_port(open->fd, lend);
        any = true;
    }
    return any;
}

static void blame_systemd(const struct inherited_socket *rival, struct problem *problem)
{
    char text[LISTEN_TEXT_SIZE];
    struct problem cause = *problem;
    fail(problem, "%s; systemd holds %s, so give its socket unit the same address", cause.text,
         listen_address_format(&rival->address, text));
}

static bool bind_anew(struct listeners *listeners, struct listener *planned,
                      const struct socket_access *access, struct problem *problem)
{
    const struct listen_address *address = &planned->address;
    if (lend_ports(listeners, address, true)) {
        planned->fd = listener_open_borrowed(address, problem);
        lend_ports(listeners, address, false);
    } else {
        planned->fd = listener_open(address, access, problem);
    }
    if (planned->fd >= 0) {
        planned->file = file_at(address);
        return true;
    }
    const struct inherited_socket *rival = inherited_rival(&listeners->inherited, address);
    if (rival)
        blame_systemd(rival, problem);
    return false;
}

static bool copy_socket(struct listener *planned, int fd, struct problem *problem)
{
    planned->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return planned->fd >= 0 || listener_failed(&planned->address, problem);
}

static bool get_socket(struct listeners *listeners, struct listener *planned,
                       const struct socket_access *access, struct problem *problem)
{
    if (is_unchanged(planned))
        return true;
    if (planned->counterpart)
        return copy_socket(planned, planned->counterpart->fd, problem);
    if (planned->inherited)
        return copy_socket(planned, planned->inherited->fd, problem);
    return bind_anew(listeners, planned, access, problem);
}

/* Changes the mode and group of the socket files that stay. */
static bool change_access(const struct listener_set *plan, const struct socket_access *from,
                          struct socket_access to, struct problem *problem)
{
    if (from->mode == to.mode && from->group == to.group)
        return true;
    if (to.group == NO_GROUP && from->group != NO_GROUP)
        to.group = getegid();
    FOR_EACH_LISTENER (planned, plan) {
        if (planned->counterpart && planned->file &&
            !listener_set_access(planned->address.path, &to, problem))
            return false;
    }
    return true;
}

static bool prepare(struct listeners *listeners, const struct socket_access *access,
                    struct listener_set *plan, struct problem *problem)
{
    FOR_EACH_LISTENER (planned, plan)
        find_counterpart(listeners, planned);
    FOR_EACH_LISTENER (planned, plan) {
        if (!get_socket(listeners, planned, access, problem))
            return false;
    }
    if (change_access(plan, &listeners->access, *access, problem))
        return true;
    change_access(plan, access, listeners->access, &(struct problem){0});
    return false;
}

void listeners_abandon(struct listener_set *plan)
{
    FOR_EACH_LISTENER (planned, plan) {
        if (planned->counterpart)
            planned->counterpart->counterpart = NULL;
        else
            remove_file(planned);
        if (planned->fd >= 0)
            close(planned->fd);
    }
    free(plan->items);
}

bool listeners_plan(struct listeners *listeners, const struct config *config,
                    struct listener_set *plan, struct problem *problem)
{
    *plan = list_wanted(config);
    if (prepare(listeners, &config->socket_access, plan, problem))
        return true;
    listeners_abandon(plan);
    return false;
}

static void close_socket(struct listeners *listeners, struct listener *listener,
                         bool socket_lives_on)
{
    if (listener->fd < 0)
        return;
    if (!socket_lives_on)
        remove_file(listener);
    if (listener->dormant)
        close(listener->fd);
    else if (listener->kind == LISTENER_ADMIN)
        admin_listen(listeners->admin, -1);
    else
        proxy_listener_close(listener->accepting, !socket_lives_on);
    listener->fd = -1;
}

static void stop_serving(struct listeners *listeners, struct listener *listener)
{
    close_socket(listeners, listener, listener->counterpart || listener->inherited);
}

static void announce(struct listeners *listeners, const struct listener *listener, const char *verb)
{
    static const char *const kinds[] = {[LISTENER_PROXY] = "",
                                        [LISTENER_CAPTURE] = "capture port ",
                                        [LISTENER_ADMIN] = "admin endpoint "};
    char text[LISTEN_TEXT_SIZE];
    log_info(listeners->io->log, "%s%s on %s%s%s%s", kinds[listener->kind], verb,
             listen_address_format(&listener->address, text), listener->rule ? " for " : "",
             listener->rule ? listener->rule->name : "",
             listener->inherited ? " (from systemd)" : "");
}

static void start_serving(struct listeners *listeners, struct listener *listener)
{
    if (listener->kind == LISTENER_ADMIN)
        admin_listen(listeners->admin, listener->fd);
    else if (listener->kind == LISTENER_CAPTURE)
        listener->accepting = proxy_listen_for_capture(listeners->proxy, listener->fd);
    else
        listener->accepting = proxy_listen(listeners->proxy, listener->fd, listener->rule);
    announce(listeners, listener, "listening");
}

static void carry_on(struct listener *listener)
{
    listener->fd = listener->counterpart->fd;
    listener->accepting = listener->counterpart->accepting;
    if (listener->accepting)
        proxy_listener_set_rule(listener->accepting, listener->rule);
}

static void mark_inherited_in_use(struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->inherited.count; i++) {
        struct inherited_socket *socket = &listeners->inherited.sockets[i];
        bool in_use = false;
        FOR_EACH_LISTENER (open, &listeners->open)
            in_use |= open->inherited == socket;
        inherited_set_in_use(&listeners->inherited, socket, in_use);
    }
}

void listeners_apply(struct listeners *listeners, const struct config *config,
                     struct listener_set *plan)
{
    FOR_EACH_LISTENER (open, &listeners->open) {
        if (is_unchanged(open))
            continue;
        stop_serving(listeners, open);
        if (!open->dormant || !open->counterpart)
            announce(listeners, open, "no longer listening");
    }
    FOR_EACH_LISTENER (planned, plan) {
        if (is_unchanged(planned))
            carry_on(planned);
        else
            start_serving(listeners, planned);
        planned->counterpart = NULL;
        planned->rule = NULL;
    }
    free(listeners->open.items);
    listeners->open = *plan;
    listeners->access = config->socket_access;
    listeners->owns_control_file = listeners->control_path != NULL;
    mark_inherited_in_use(listeners);
}

bool listeners_open_control(struct listeners *listeners, const char *path, struct problem *problem)
{
    if (listeners->control_fd < 0) {
        struct listen_address address;
        if (!listen_address_of_path(&address, path, problem))
            return false;
        const struct socket_access private = {S_IRUSR | S_IWUSR, NO_GROUP};
        listeners->control_fd = listener_open(&address, &private, problem);
        if (listeners->control_fd < 0)
            return false;
        listeners->owns_control_file = true;
    }
    admin_listen_control(listeners->admin, listeners->control_fd);
    listeners->control_path = path;
    return true;
}

void listeners_offer(const struct listeners *listeners, struct handover *handover)
{
    handover->access = listeners->access;
    FOR_EACH_LISTENER (open, &listeners->open) {
        /* A socket whose file has gone can't be reached, so the new process binds another. */
        if (!open->inherited && (!open->file || owns_file(open)))
            handover_add(handover, open->fd, SOCKET_BOUND);
    }
    for (size_t i = 0; i < listeners->inherited.count; i++)
        handover_add(handover, listeners->inherited.sockets[i].fd, SOCKET_SYSTEMD);
    if (listeners->control_path)
        handover_add(handover, listeners->control_fd, SOCKET_CONTROL);
}

static void avoid(struct io *io, const char *ip, uint16_t port)
{
    address_parse(&io->own_addresses[io->own_address_count++], ip, port);
}

void listeners_avoid(struct listeners *listeners, const struct config *config)
{
    struct io *io = listeners->io;
    struct listener_set theirs = list_wanted(config);
    io->own_addresses = xrealloc(io->own_addresses, (2 * theirs.count + 1) * sizeof(union address));
    io->own_address_count = 0;
    FOR_EACH_LISTENER (each, &theirs) {
        const union address *ip = &each->address.ip;
        if (listen_address_is_unix(&each->address))
            continue;
        if (each->kind == LISTENER_ADMIN || address_is_wildcard(ip)) {
            avoid(io, "0.0.0.0", address_port(ip));
            avoid(io, "::", address_port(ip));
        } else {
            io->own_addresses[io->own_address_count++] = *ip;
        }
    }
    free(theirs.items);
}

void listeners_hand_over(struct listeners *listeners)
{
    FOR_EACH_LISTENER (open, &listeners->open)
        close_socket(listeners, open, true);
    listeners->open.count = 0;
    inherited_destroy(&listeners->inherited);
    admin_listen_control(listeners->admin, -1);
    listeners->owns_control_file = false;
}

static void add_dormant(struct listener_set *open, int fd)
{
    struct listener *listener = &open->items[open->count];
    *listener = (struct listener){.fd = fd, .dormant = true};
    if (!listener_address(fd, &listener->address)) {
        close(fd);
        return;
    }
    listener->file = file_at(&listener->address);
    open->count++;
}

void listeners_stop_accepting(struct listeners *listeners)
{
    FOR_EACH_LISTENER (open, &listeners->open) {
        if (open->kind != LISTENER_ADMIN)
            stop_serving(listeners, open);
    }
}

void listeners_init(struct listeners *listeners, const struct admin_host *host, struct admin *admin,
                    const struct handover *handover)
{
    *listeners = (struct listeners){.proxy = host->proxy,
                                    .admin = admin,
                                    .io = host->upstreams->io,
                                    .access = handover->access,
                                    .control_fd = -1};
    inherited_collect(&listeners->inherited, handover, host->upstreams->io->loop,
                      listeners->io->log);
    listeners->open.items = xcalloc(MAX(handover->count, 1), sizeof(struct listener));
    for (size_t i = 0; i < handover->count; i++) {
        const struct passed_socket *passed = &handover->sockets[i];
        if (passed->source == SOCKET_BOUND)
            add_dormant(&listeners->open, passed->fd);
        else if (passed->source == SOCKET_CONTROL)
            listeners->control_fd = passed->fd;
    }
}

void listeners_destroy(struct listeners *listeners)
{
    FOR_EACH_LISTENER (open, &listeners->open)
        close_socket(listeners, open, open->inherited || open->dormant);
    free(listeners->open.items);
    if (listeners->owns_control_file)
        unlink(listeners->control_path);
    inherited_destroy(&listeners->inherited);
}
