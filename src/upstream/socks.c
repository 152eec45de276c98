#include "upstream/socks.h"

#include "net/address.h"

#define VERSION 5
#define COMMAND_CONNECT 1

enum {
    METHOD_NONE = 0,
    METHOD_PASSWORD = 2
};
enum {
    ADDRESS_IPV4 = 1,
    ADDRESS_NAME = 3,
    ADDRESS_IPV6 = 4
};

#define BYTES(...) \
    ((struct slice){(const char *)(uint8_t[]){__VA_ARGS__}, sizeof((uint8_t[]){__VA_ARGS__})})

void socks_start(const struct socks *socks, struct buf *output)
{
    buf_append(output, socks->login ? BYTES(VERSION, 2, METHOD_NONE, METHOD_PASSWORD)
                                    : BYTES(VERSION, 1, METHOD_NONE));
}

static enum parse_result ask_to_connect(struct socks *socks, struct buf *output)
{
    const struct endpoint *target = socks->target;
    union address ip;
    buf_append(output, BYTES(VERSION, COMMAND_CONNECT, 0));
    if (!address_parse(&ip, target->host, 0)) {
        buf_append(output, BYTES(ADDRESS_NAME, strlen(target->host) + target->absolute));
        buf_printf(output, "%s%s", target->host, target->absolute ? "." : "");
    } else if (ip.any.sa_family == AF_INET) {
        buf_append(output, BYTES(ADDRESS_IPV4));
        buf_append(output, (struct slice){(const char *)&ip.v4.sin_addr, sizeof(ip.v4.sin_addr)});
    } else {
        buf_append(output, BYTES(ADDRESS_IPV6));
        buf_append(output, (struct slice){(const char *)&ip.v6.sin6_addr, sizeof(ip.v6.sin6_addr)});
    }
    buf_append(output, BYTES(target->port >> 8, target->port & 0xff));
    socks->stage = SOCKS_CONNECTING;
    return PARSE_MORE;
}

static enum parse_result refuse(struct failure *failure, const char *what)
{
    failure_set(failure, ERROR_PROXY_CONFIGURATION_ERROR, "the parent proxy %s (parent)", what);
    return PARSE_FAILED;
}

static enum parse_result follow_method(struct socks *socks, uint8_t method, struct buf *output,
                                       struct failure *failure)
{
    if (method == METHOD_NONE)
        return ask_to_connect(socks, output);
    if (!socks->login)
        return refuse(failure, "wants a login; write socks5://USER:PASSWORD@HOST:PORT");
    if (method != METHOD_PASSWORD)
        return refuse(failure, "takes no password, and keepwarm can log in only with one");
    buf_append(output, slice_of(socks->login));
    socks->stage = SOCKS_LOGGING_IN;
    return PARSE_MORE;
}

static enum parse_result judge_connection(const uint8_t *reply, size_t len, struct failure *failure)
{
    static const char *const refusals[] = {
        [1] = "could not reach the upstream, and gave no reason",
        [2] = "has rules that do not allow this connection",
        [3] = "could not reach the upstream's network",
        [4] = "could not find or reach the upstream's host",
        [5] = "was refused by the upstream",
        [6] = "timed out on its way to the upstream",
        [7] = "does not support CONNECT",
        [8] = "does not support this kind of address",
    };
    if (reply[1] != 0)
        return refuse(failure, refusals[reply[1] < COUNT_OF(refusals) ? reply[1] : 1]);
    /* The version, the code, a spare byte, a type, an address of that type, and a port. */
    if (len < 5)
        return PARSE_MORE;
    size_t address = reply[3] == ADDRESS_IPV4   ? 4
                     : reply[3] == ADDRESS_IPV6 ? 16
                     : reply[3] == ADDRESS_NAME ? 1U + reply[4]
                                                : 0;
    if (address == 0)
        return refuse(failure, "does not speak SOCKS 5");
    return len == 4 + address + 2 ? PARSE_DONE : PARSE_MORE;
}

enum parse_result socks_step(struct socks *socks, struct buf *input, struct buf *output,
                             struct failure *failure)
{
    const uint8_t *reply = (const uint8_t *)buf_slice(input).ptr;
    /* The answer to a login has a version of its own, which servers disagree on. */
    if (socks->stage != SOCKS_LOGGING_IN && reply[0] != VERSION)
        return refuse(failure, "does not speak SOCKS 5");
    if (buf_len(input) < 2)
        return PARSE_MORE;
    if (socks->stage == SOCKS_CONNECTING)
        return judge_connection(reply, buf_len(input), failure);
    uint8_t answer = reply[1];
    buf_clear(input);
    if (socks->stage == SOCKS_GREETING)
        return follow_method(socks, answer, output, failure);
    return answer == 0 ? ask_to_connect(socks, output)
                       : refuse(failure, "refused the login; check its user and password");
}
