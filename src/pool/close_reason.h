/* Why an upstream connection ended. Every close has exactly one reason. */
#pragma once

enum close_reason {
    CLOSE_NONE,
    CLOSE_TTL,
    CLOSE_IDLE,
    CLOSE_KEEP_ALIVE_HINT, /* the upstream's Keep-Alive timeout or max */
    CLOSE_LEARNED_IDLE,    /* too old for a write, on a path that forgets connections */
    CLOSE_MAX_REQUESTS,
    CLOSE_EVICTED, /* its slot or descriptor was needed, or a limit was lowered */
    CLOSE_VALIDATION_FAILED,
    CLOSE_UPSTREAM_CLOSED,  /* without saying that it would */
    CLOSE_CONNECTION_CLOSE, /* the response ruled out reuse, or its only client has left */
    CLOSE_CLIENT_ABORTED,
    CLOSE_DNS_CHANGED,
    CLOSE_DRAINED, /* by request, by a reload or at shutdown */
    CLOSE_UPGRADED,
    CLOSE_GOAWAY,
    CLOSE_TIMEOUT,
    CLOSE_ERROR,
    CLOSE_EJECTED, /* its backend was taken out of use */
    CLOSE_REASONS,
};

const char *close_reason_name(enum close_reason);
