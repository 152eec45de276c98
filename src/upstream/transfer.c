#include "upstream/transfer.h"

void transfer_init(struct transfer *transfer, struct task *owner, const struct head *head,
                   const struct request_changes *changes)
{
    transfer->owner = owner;
    transfer->request.packed = transfer->body = transfer->trailers = loop_buf(owner->loop);
    request_init(&transfer->request, head, changes);
    transfer->whole = true;
    transfer->request_ended = head->framing != FRAMING_CHUNKED && head->length == 0;
    transfer->is_head = slice_equal(head->method, SLICE("HEAD"));
    transfer->is_write = !method_is_safe(head->method);
    transfer->awaits_continue = !transfer->request_ended && !head->http10 &&
                                head_lists(head, FIELD_EXPECT, SLICE("100-continue"));
    transfer->owed_continue = transfer->awaits_continue;
}

void transfer_destroy(struct transfer *transfer)
{
    buf_clear(&transfer->request.packed);
    buf_clear(&transfer->body);
    buf_clear(&transfer->trailers);
}

bool transfer_has_room(const struct transfer *transfer)
{
    size_t window = buf_allowance(&transfer->body, TRANSFER_WINDOW);
    return transfer->body_size <= window || transfer_unsent(transfer).len < window;
}

void transfer_add_body(struct transfer *transfer, const struct body_piece *piece, bool last)
{
    if (transfer->attempt.caught_up)
        transfer_note_progress(transfer);
    buf_append(&transfer->body, piece->data);
    buf_append(&transfer->trailers, piece->trailers);
    transfer->body_size += piece->data.len;
    transfer->request_ended = last;
    transfer->awaits_continue = transfer->attempt.caught_up = false;
}

void transfer_drop_sent(struct transfer *transfer)
{
    struct attempt *attempt = &transfer->attempt;
    /* Until some of it has left, a request of any size can go elsewhere. */
    if (buf_len(&transfer->body) == 0 || !attempt->written)
        return;
    if (transfer->whole && !attempt->heard &&
        transfer->body_size <= buf_allowance(&transfer->body, TRANSFER_WINDOW))
        return;
    buf_consume(&transfer->body, attempt->send_failed ? buf_len(&transfer->body) : attempt->sent);
    attempt->sent = 0;
    transfer->whole = false;
}
