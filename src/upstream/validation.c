#include "upstream/validation.h"

#define READS_PER_TURN 64

void validation_start(struct connection *conn)
{
    const struct route *route = conn->route;
    const struct validation_request *request = route_settings(route)->validate_request;
    struct transfer *transfer = xcalloc(1, sizeof(*transfer));
    transfer_init(transfer, &conn->task);
    buf_printf(&transfer->request, "%s %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: keepwarm\r\n\r\n",
               request->method, request->path,
               destination_authority(&route->destination, (char[ENDPOINT_TEXT_SIZE]){0}));
    transfer->head_size = buf_len(&transfer->request);
    transfer->request_ended = true;
    transfer->is_head = strcmp(request->method, "HEAD") == 0;
    conn->validation = transfer;
    if (transfer_begin(transfer, conn))
        task_wake(&conn->task);
}

static enum close_reason finish(struct connection *conn)
{
    struct transfer *transfer = conn->validation;
    enum close_reason obstacle = transfer->attempt.conn ? transfer_end(transfer) : CLOSE_ERROR;
    transfer_destroy(transfer);
    free(transfer);
    conn->validation = NULL;
    return obstacle;
}

void validation_stop(struct connection *conn)
{
    if (!conn->validation)
        return;
    conn->validation->attempt.spoiled = CLOSE_VALIDATION_FAILED;
    finish(conn);
}

static enum parse_result read_response(struct transfer *transfer)
{
    struct head head;
    struct body_piece piece;
    for (unsigned reads = 0; reads < READS_PER_TURN; reads++) {
        enum parse_result result = transfer->attempt.status ? transfer_read_body(transfer, &piece)
                                                            : transfer_read_head(transfer, &head);
        if (result != PARSE_DONE || transfer_response_read(transfer))
            return result;
    }
    task_yield(transfer->owner);
    return PARSE_MORE;
}

void validation_run(struct connection *conn)
{
    struct transfer *transfer = conn->validation;
    transfer_send(transfer);
    enum parse_result result = read_response(transfer);
    mono_t deadline = transfer->attempt.began + route_settings(conn->route)->validate_timeout;
    if (result == PARSE_MORE && !task_due(&conn->task, deadline))
        return;
    enum close_reason obstacle = finish(conn);
    if (result != PARSE_DONE)
        pool_conn_unresponsive(connection_pool(conn), &conn->pool);
    else if (obstacle)
        pool_conn_spent(connection_pool(conn), &conn->pool, obstacle);
    else
        pool_conn_validated(connection_pool(conn), task_now(&conn->task), &conn->pool, true);
}
