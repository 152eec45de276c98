#include "upstream/replay.h"

bool request_is_repeatable(const struct head *request, enum retry_policy policy)
{
    switch (policy) {
    case RETRY_NEVER:
        return false;
    case RETRY_IDEMPOTENT:
        return method_is_idempotent(request->method);
    case RETRY_KEYED:
        return method_is_idempotent(request->method) ||
               (head_value(request, FIELD_IDEMPOTENCY_KEY).len > 0 &&
                !head_lists(request, FIELD_CONNECTION, SLICE("Idempotency-Key")));
    case RETRY_ALWAYS:
        break;
    }
    return true;
}

const char *replay_obstacle(const struct replay *replay, const struct transfer *transfer,
                            enum loss loss, enum retry_policy policy)
{
    const struct attempt *attempt = &transfer->attempt;
    if (policy == RETRY_NEVER)
        return "replays are off (retry)";
    if (loss == LOSS_CONNECTION_DIED) {
        if (!attempt->reused || replay->replayed)
            return "the connection was new (retry)";
        if (attempt->written && !replay->repeatable)
            return "the upstream may have acted on it (retry)";
    }
    if (loss == LOSS_REFUSED && replay->refusals >= MAX_REFUSALS)
        return "it was refused several times (retry)";
    if (transfer->whole)
        return NULL;
    return transfer->body_size > TRANSFER_WINDOW
               ? "its body is over 64 KiB (retry)"
               : "there was no room to keep its body (limits.max_buffered)";
}

bool replay_decide(struct replay *replay, struct transfer *transfer, enum retry_policy policy)
{
    enum loss loss = transfer->attempt.loss;
    if (loss == LOSS_FINAL)
        return false;
    const char *obstacle = replay_obstacle(replay, transfer, loss, policy);
    /* The upstream refused us, and its failure already names the setting that helps. */
    if (obstacle && transfer->failure.type == ERROR_TLS_ALERT_RECEIVED)
        return false;
    if (obstacle) {
        struct failure lost = transfer->failure;
        failure_set(&transfer->failure, lost.type, "%.150s; not sent again, as %s", lost.cause,
                    obstacle);
        return false;
    }
    replay->replayed = replay->replayed || loss == LOSS_CONNECTION_DIED;
    replay->refusals += loss == LOSS_REFUSED;
    return true;
}
