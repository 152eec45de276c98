#include "pool/close_reason.h"

const char *close_reason_name(enum close_reason reason)
{
    static const char *const names[CLOSE_REASONS] = {
        [CLOSE_NONE] = "none",
        [CLOSE_TTL] = "ttl",
        [CLOSE_IDLE] = "idle",
        [CLOSE_KEEP_ALIVE_HINT] = "keep_alive_hint",
        [CLOSE_LEARNED_IDLE] = "learned_idle",
        [CLOSE_MAX_REQUESTS] = "max_requests",
        [CLOSE_EVICTED] = "evicted",
        [CLOSE_VALIDATION_FAILED] = "validation_failed",
        [CLOSE_UPSTREAM_CLOSED] = "upstream_closed",
        [CLOSE_CONNECTION_CLOSE] = "connection_close",
        [CLOSE_CLIENT_ABORTED] = "client_aborted",
        [CLOSE_DNS_CHANGED] = "dns_changed",
        [CLOSE_DRAINED] = "drained",
        [CLOSE_UPGRADED] = "upgraded",
        [CLOSE_GOAWAY] = "goaway",
        [CLOSE_TIMEOUT] = "timeout",
        [CLOSE_ERROR] = "error",
    };
    return names[reason];
}
