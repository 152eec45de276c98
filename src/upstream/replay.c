#include "upstream/replay.h"

#include <assert.h>

#include "upstream/call.h"

bool request_is_repeatable(const struct head *request, enum retry_policy policy)
{
    switch (policy) {
    case RETRY_NEVER:
        return false;
    case RETRY_SAFE:
        return method_is_safe(request->method);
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

const char *replay_obstacle(const struct call *call, enum loss loss)
{
    const struct replay *replay = &call->replay;
    const struct attempt *attempt = &call->attempt;
    if (route_settings(call->plan.route)->retry == RETRY_NEVER)
        return "replays are off (retry)";
    if (loss == LOSS_CONNECTION_DIED) {
        if (!attempt->reused || replay->replayed)
            return "the connection was new (retry)";
        if (attempt->written_at && !replay->repeatable)
            return "the upstream may have acted on it (retry)";
    }
    if (loss == LOSS_REFUSED && replay->refusals >= MAX_REFUSALS)
        return "it was refused several times (retry)";
    if (call->whole)
        return NULL;
    return call->body_size > CALL_WINDOW
               ? "its body is over 64 KiB (retry)"
               : "there was no room to keep its body (limits.max_buffered)";
}

bool replay_decide(struct call *call)
{
    assert(call->state == CALL_ACTIVE);
    struct replay *replay = &call->replay;
    enum loss loss = call->attempt.loss;
    if (loss == LOSS_FINAL)
        return false;
    const char *obstacle = replay_obstacle(call, loss);
    /* The upstream refused us, and its failure already names the setting that helps. */
    if (obstacle && call->failure.type == ERROR_TLS_ALERT_RECEIVED)
        return false;
    if (obstacle) {
        struct failure lost = call->failure;
        failure_set(&call->failure, lost.type, "%.150s; not sent again, as %s", lost.cause,
                    obstacle);
        return false;
    }
    replay->replayed = replay->replayed || loss == LOSS_CONNECTION_DIED;
    replay->refusals += loss == LOSS_REFUSED;
    return true;
}

bool replay_is_left_to_app(const struct call *call)
{
    return call->attempt.loss >= LOSS_REFUSED && !call->replay.replayed && !call->whole;
}
