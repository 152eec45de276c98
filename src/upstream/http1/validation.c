/* Checks an idle HTTP/1 connection by a round trip. */
#include <assert.h>

#include "upstream/http1/state.h"
#include "upstream/wire_log.h"

#define READS_PER_TURN 64

void validation_start(struct connection *conn)
{
    struct h1_session *h1 = conn->session;
    const struct validation_request *request = route_settings(conn->route)->validate_request;
    assert(request && !h1->validation && conn->pool.state == CONN_VALIDATING);
    const struct head head = {
        .method = slice_of(request->method),
        .field_count = 1,
        .fields = {{.name = SLICE("User-Agent"), .value = SLICE("keepwarm")}}};
    char host[ENDPOINT_TEXT_SIZE];
    const struct request_changes changes = {
        .path = slice_of(request->path),
        .host = slice_of(destination_authority(&conn->route->destination, host))};
    h1->validation = xcalloc(1, sizeof(*h1->validation));
    call_init(h1->validation, &(struct call_plan){.route = conn->route, .owner = &conn->task},
              &head, &changes);
    if (attempt_begin(h1->validation, conn, false, 0))
        task_wake(&conn->task);
}

enum close_reason validation_end(struct connection *conn)
{
    struct h1_session *h1 = conn->session;
    struct call *call = h1->validation;
    enum close_reason obstacle = call->attempt.conn ? attempt_end(call).close : CLOSE_ERROR;
    call_finish(call);
    free(call);
    h1->validation = NULL;
    return obstacle;
}

static enum parse_result read_response(struct call *call)
{
    struct head head;
    struct body_piece piece;
    for (unsigned reads = 0; reads < READS_PER_TURN; reads++) {
        bool has_head = call->attempt.status != 0;
        enum parse_result result =
            has_head ? h1_read_body(call, &piece) : h1_read_head(call, &head);
        if (result == PARSE_DONE && !has_head)
            wire_log_response(call->attempt.conn->route, &head);
        if (result != PARSE_DONE || call->attempt.receiving == RECEIVED_ALL)
            return result;
    }
    task_yield(call->plan.owner);
    return PARSE_MORE;
}

void validation_run(struct connection *conn)
{
    assert(((struct h1_session *)conn->session)->validation);
    struct call *call = ((struct h1_session *)conn->session)->validation;
    h1_send(call);
    enum parse_result result = read_response(call);
    mono_t began = call->attempt.began;
    mono_t deadline = began + route_settings(conn->route)->validate_timeout;
    if (result == PARSE_MORE && !task_due(&conn->task, deadline))
        return;
    enum close_reason obstacle = validation_end(conn);
    if (result != PARSE_DONE)
        pool_conn_unresponsive(connection_pool(conn), &conn->pool, began);
    else if (obstacle)
        pool_conn_replace(connection_pool(conn), &conn->pool, obstacle);
    else
        pool_conn_validated(connection_pool(conn), task_now(&conn->task), &conn->pool);
}
