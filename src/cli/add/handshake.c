#include "cli/add/handshake.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <netdb.h>
#include <openssl/ssl.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/tunnel_reason.h"
#include "ca/certificate.h"
#include "ca/file.h"
#include "cli/admin_client.h"
#include "cli/ca_trust.h"
#include "tls/client.h"

/* Longer than the default connect_timeout, which the daemon may spend on the upstream first. */
#define PATIENCE_SECONDS 15
/* Capture takes a moment to read a new user. */
#define CAPTURE_ATTEMPTS 4
#define ATTEMPT_MICROSECONDS 250000
/* The daemon tells apps apart by their ciphers, so no real app shares what it learns of this one.
 */
#define OWN_CIPHERS "ECDHE-ECDSA-AES128-GCM-SHA256:ECDHE-RSA-AES128-GCM-SHA256"

#define ROUTE_TARGET_SIZE (ENDPOINT_TEXT_SIZE + 32)

enum outcome {
    TRUSTED,
    UNTRUSTED,
    NOT_SERVED, /* by keepwarm's CA */
    BROKEN,
    UNCONNECTED,
};

struct result {
    enum outcome outcome;
    struct problem detail;
};

static int connect_directly(const struct endpoint *host, struct problem *problem)
{
    struct addrinfo *found;
    int error =
        getaddrinfo(host->host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (error) {
        fail(problem, "cannot look up %s: %s", host->host, gai_strerror(error));
        return -1;
    }
    int fd = -1;
    for (const struct addrinfo *each = found; each && fd < 0; each = each->ai_next) {
        struct listen_address address = {0};
        memcpy(&address.ip, each->ai_addr, each->ai_addrlen);
        address_set_port(&address.ip, host->port);
        if ((fd = connect_blocking(&address, PATIENCE_SECONDS)) < 0)
            fail(problem, "cannot connect: %s", strerror(errno));
    }
    freeaddrinfo(found);
    return fd;
}

static int connect_through_proxy(const struct handshake *handshake, struct result *result)
{
    char host[ENDPOINT_TEXT_SIZE], reply[2048] = "";
    endpoint_format(&handshake->host, "", host);
    int fd = connect_blocking(handshake->site->others->listen.addresses, PATIENCE_SECONDS);
    if (fd < 0) {
        fail(&result->detail, "cannot connect to the proxy: %s", strerror(errno));
        return -1;
    }
    dprintf(fd, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n\r\n", host, host);
    for (size_t len = 0; len < sizeof(reply) - 1 && !strstr(reply, "\r\n\r\n"); len++) {
        if (read(fd, reply + len, 1) != 1)
            break;
    }
    if (strncmp(reply, "HTTP/1.1 200 ", strlen("HTTP/1.1 200 ")) == 0)
        return fd;
    const char *status = strcasestr(reply, "Proxy-Status: ");
    status = status ? status : reply;
    fail(&result->detail, "the proxy answered \"%.*s\"", (int)strcspn(status, "\r\n"), status);
    close(fd);
    return -1;
}

/* keepwarm answers this itself. Closing with no request would count as rejecting its certificate.
 */
static void ask_daemon(SSL *ssl, const struct endpoint *host)
{
    char text[ENDPOINT_TEXT_SIZE], reply[1024];
    char *request = xasprintf("OPTIONS / HTTP/1.1\r\nHost: %s\r\nMax-Forwards: 0\r\n"
                              "Connection: close\r\n\r\n",
                              endpoint_format(host, "", text));
    if (SSL_write(ssl, request, (int)strlen(request)) > 0)
        SSL_read(ssl, reply, sizeof(reply));
    free(request);
}

static void shake_hands(int fd, const struct endpoint *host, X509 *ca, struct result *result)
{
    SSL_CTX *context = must_exist(SSL_CTX_new(TLS_client_method()));
    SSL_CTX_set_cert_store(context, system_store_new());
    SSL_CTX_set_cipher_list(context, OWN_CIPHERS);
    SSL *ssl = must_exist(SSL_new(context));
    SSL_set_fd(ssl, fd);
    tls_client_expect_name(ssl, host->host);
    if (SSL_connect(ssl) != 1) {
        result->outcome = BROKEN;
        fail(&result->detail, "the handshake failed");
    } else if (!SSL_get0_peer_certificate(ssl) ||
               !certificate_signed_by(SSL_get0_peer_certificate(ssl), ca)) {
        result->outcome = NOT_SERVED;
        fail(&result->detail, "the certificate was not keepwarm's");
    } else {
        long verdict = SSL_get_verify_result(ssl);
        result->outcome = verdict == X509_V_OK ? TRUSTED : UNTRUSTED;
        fail(&result->detail, "%s", X509_verify_cert_error_string(verdict));
        ask_daemon(ssl, host);
    }
    SSL_free(ssl);
    SSL_CTX_free(context);
}

static bool become(uid_t user, struct problem *problem)
{
    const struct passwd *entry = getpwuid(user);
    gid_t group = entry ? entry->pw_gid : user;
    return ((entry ? initgroups(entry->pw_name, group) : setgroups(0, NULL)) == 0 &&
            setgid(group) == 0 && setuid(user) == 0) ||
           user == getuid() || fail(problem, "cannot become user %u: %s", user, strerror(errno));
}

/* A socket belongs to the user who made it, so a child takes that user. */
static struct result attempt(const struct handshake *handshake, X509 *ca)
{
    struct result result = {UNCONNECTED, {"the check's process failed"}};
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return result;
    pid_t child = fork();
    if (child == 0) {
        close(handshake->site->lock);
        if (become(handshake->user, &result.detail)) {
            int fd = handshake->is_captured ? connect_directly(&handshake->host, &result.detail)
                                            : connect_through_proxy(handshake, &result);
            if (fd >= 0)
                shake_hands(fd, &handshake->host, ca, &result);
        }
        _exit(write(ends[1], &result, sizeof(result)) < 0);
    }
    close(ends[1]);
    struct result told;
    if (child > 0 && read(ends[0], &told, sizeof(told)) == sizeof(told))
        result = told;
    close(ends[0]);
    if (child > 0)
        waitpid(child, NULL, 0);
    return result;
}

static const char *route_target(const struct handshake *handshake, const char *path,
                                char target[ROUTE_TARGET_SIZE])
{
    (void)snprintf(target, ROUTE_TARGET_SIZE, "%s?route=%s", path,
                   endpoint_format(&handshake->host, "https://", (char[ENDPOINT_TEXT_SIZE]){0}));
    return target;
}

/* Why the daemon says that it tunnels this host, though a rule intercepts it. */
static enum tunnel_reason ask_reason(const struct handshake *handshake)
{
    char route[ENDPOINT_TEXT_SIZE];
    endpoint_format(&handshake->host, "https://", route);
    json_t *reply = admin_get_json(&handshake->site->admin, "/apps", &(struct problem){""});
    enum tunnel_reason found = NO_TUNNEL;
    size_t index;
    const json_t *app;
    json_array_foreach (json_object_get(reply, "apps"), index, app) {
        const char *its_route = json_string_value(json_object_get(app, "route"));
        const char *name = json_string_value(json_object_get(app, "not_pooled"));
        enum tunnel_reason reason = name ? tunnel_reason_named(name) : NO_TUNNEL;
        /* The others are about some app, and say nothing of this handshake. */
        if (its_route && strcmp(its_route, route) == 0 && reason >= TUNNEL_NO_CERTIFICATE &&
            reason <= TUNNEL_LOGIN)
            found = reason;
    }
    json_decref(reply);
    return found;
}

static const char *cure_for(enum tunnel_reason reason)
{
    switch (reason) {
    case TUNNEL_UPSTREAM_UNREACHABLE:
        return "Check the host's name, and that the firewall lets the daemon's user out.";
    case TUNNEL_UPSTREAM_TLS:
        return "Write a rule with `intercept: true` and the `tls` settings that the host needs, "
               "such as `tls.ca_file` for a private CA, and run this again.";
    case TUNNEL_CLIENT_CERTIFICATE:
        return "Write a rule with `intercept: true`, `tls.cert_file` and `tls.key_file`, and run "
               "this again.";
    default:
        return "`keepwarm doctor` says more.";
    }
}

/* Whether the daemon has a route for the host. `cause` is its last failure to connect, or empty. */
static bool ask_cause(const struct handshake *handshake, struct problem *cause)
{
    char target[ROUTE_TARGET_SIZE];
    json_t *stats =
        admin_get_json(&handshake->site->admin, route_target(handshake, "/stats", target), cause);
    const json_t *route = json_array_get(json_object_get(stats, "routes"), 0);
    const json_t *backend = json_array_get(json_object_get(route, "backends"), 0);
    const char *failure = json_string_value(json_object_get(backend, "last_failure"));
    fail(cause, "%s%s", failure ? "\nThe daemon says: " : "", failure ? failure : "");
    bool has_route = route != NULL;
    json_decref(stats);
    return has_route;
}

static bool explain(const struct handshake *handshake, const struct result *result,
                    enum tunnel_reason reason, struct problem *problem)
{
    char host[ENDPOINT_TEXT_SIZE];
    endpoint_format(&handshake->host, "", host);
    if (result->outcome == UNTRUSTED)
        return fail(problem, "the handshake with %s reached keepwarm, but is not trusted: %s", host,
                    result->detail.text);
    /* A tunnel that could not connect is not counted, so it has no reason. */
    struct problem cause;
    if (ask_cause(handshake, &cause) && reason == NO_TUNNEL && result->outcome == BROKEN)
        reason = TUNNEL_UPSTREAM_UNREACHABLE;
    if (reason != NO_TUNNEL)
        return fail(problem, "calls to %s would be tunnelled, and not pooled (%s). %s%s\n%s", host,
                    tunnel_reason_name(reason), tunnel_reason_sentence(reason), cause.text,
                    cure_for(reason));
    return fail(problem, "the handshake with %s did not end at keepwarm: %s.%s", host,
                result->detail.text,
                handshake->is_captured && result->outcome == NOT_SERVED
                    ? "\nCapture leaves out this host's own addresses, and those in capture.except."
                    : "");
}

/* What the daemon remembers of the upstream may be from before a cure. */
static void have_upstream_tried_again(const struct handshake *handshake)
{
    char target[ROUTE_TARGET_SIZE];
    struct admin_reply reply;
    if (admin_post(&handshake->site->admin, route_target(handshake, "/apps/retry", target), &reply,
                   &(struct problem){""}))
        buf_clear(&reply.body);
}

bool handshake_check(const struct handshake *handshake, struct problem *problem)
{
    STACK_OF(X509) *chain = ca_read_chain("the CA", handshake->ca_file, problem);
    if (!chain)
        return false;
    if (ask_reason(handshake) != NO_TUNNEL)
        have_upstream_tried_again(handshake);
    struct result result;
    enum tunnel_reason reason = NO_TUNNEL;
    for (int left = handshake->is_captured ? CAPTURE_ATTEMPTS : 1;;) {
        result = attempt(handshake, sk_X509_value(chain, 0));
        if (result.outcome == TRUSTED || result.outcome == UNTRUSTED)
            break;
        /* The daemon counts a tunnel when it has ended. */
        usleep(ATTEMPT_MICROSECONDS);
        reason = ask_reason(handshake);
        if (reason != NO_TUNNEL || result.outcome != NOT_SERVED || --left == 0)
            break;
    }
    ca_chain_free(chain);
    return result.outcome == TRUSTED || explain(handshake, &result, reason, problem);
}
