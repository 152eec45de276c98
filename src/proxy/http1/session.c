#include "proxy/http1/session.h"

#include "http/parser.h"
#include "proxy/capture/captured.h"
#include "proxy/http1/channel.h"
#include "proxy/http2/session.h"
#include "proxy/intercept/intercept.h"
#include "proxy/protocol.h"
#include "proxy/reply.h"
#include "proxy/request.h"
#include "proxy/sniff.h"
#include "proxy/tunnel.h"

#define HEAD_READ (16 * KIB)
#define MOST_STRAY_BREAKS 64

/* Each of these steps returns false to wait. */

static bool await_request(struct client *client)
{
    if (!task_due(&client->task, client->since + client_idle_patience(client)))
        return false;
    client_enter(client, CLIENT_DONE);
    return true;
}

static bool refuse_for_want_of_memory(struct client *client, const struct head *head)
{
    struct failure failure;
    request_fail_for_memory(&failure);
    reply_refuse(client, head, NULL, &failure);
    buf_clear(&client->input);
    return true;
}

static bool await_rest_of_head(struct client *client)
{
    if (buf_len(&client->input) > SMALL_SHARE && budget_is_tight(client_budget(client)))
        return refuse_for_want_of_memory(client, NULL);
    if (!task_due(&client->task, client->since + client_limits(client)->client_head_timeout))
        return false;
    struct failure failure;
    request_fail_as_slow(&failure);
    reply_refuse(client, NULL, NULL, &failure);
    return true;
}

static bool read_more_of_head(struct client *client)
{
    struct buf *input = &client->input;
    bool begun = buf_len(input) > 0;
    ssize_t len = client_read(client, HEAD_READ, begun);
    if (len == IO_AGAIN)
        return begun ? await_rest_of_head(client) : await_request(client);
    if (client->candidate)
        intercept_end_trial(client, len);
    if (len <= 0)
        client_enter(client, CLIENT_DONE);
    else if (client->chose_http2)
        http2_start(client);
    else if (!begun && leading_line_breaks(buf_slice(input)) < (size_t)len)
        client->since = task_now(&client->task);
    return true;
}

static bool serve(struct client *client, struct head *head)
{
    struct failure failure;
    struct target target;
    enum admission admission = request_admit(client, head, &target, &failure);
    if (admission == ADMISSION_WAITS)
        return false;
    if (admission == ADMISSION_UNREADABLE && captured_pass_malformed(client, &failure))
        return true;
    if (admission != ADMISSION_GRANTED)
        reply_refuse(client, head, admission == ADMISSION_ANSWERED ? &target : NULL, &failure);
    else if (!is_connect(head))
        http1_start_exchange(client, head, &target);
    else if (sniff_is_needed(target.rule))
        sniff_after_connect(client, &target);
    else
        tunnel_release(tunnel_start(client, &target, true));
    buf_consume(&client->input, head->text.len);
    return true;
}

bool http1_read_request(struct client *client)
{
    pin_check(&client->pin);
    if (buf_len(&client->input) > 0) {
        size_t stray = leading_line_breaks(buf_slice(&client->input));
        buf_consume(&client->input, stray <= MOST_STRAY_BREAKS ? stray : 0);
    }
    if (buf_len(&client->input) == 0)
        return read_more_of_head(client);

    struct head head;
    struct failure failure;
    struct head_input input = {buf_slice(&client->input), client_limits(client)->max_header_size,
                               &client->scanned};
    enum parse_result result = request_parse(&head, input, &failure);
    if (result == PARSE_FAILED) {
        if (protocol_of(input.bytes) == PROTOCOL_TLS)
            failure_set(&failure, ERROR_HTTP_REQUEST_ERROR,
                        "the app spoke TLS to the proxy's port; give it the proxy as http://, or "
                        "have it call http:// URLs and add a rule with `scheme: https`");
        if (!captured_pass_malformed(client, &failure))
            reply_refuse(client, NULL, NULL, &failure);
        return true;
    }
    bool is_whole = result == PARSE_DONE;
    if (!budget_admits(client_budget(client), is_whole ? head.text.len : input.bytes.len))
        return refuse_for_want_of_memory(client, is_whole ? &head : NULL);
    if (!is_whole)
        return read_more_of_head(client);
    client->scanned = 0;
    return serve(client, &head);
}
