#include "doctor/findings/kinds.h"

const struct finding_kind *const finding_kinds[FINDING_CODES] = {
    [FINDING_UPSTREAM_FAILING] = &upstream_failing,
    [FINDING_UPSTREAM_5XX] = &upstream_5xx,
    [FINDING_STRAY_RESPONSE] = &stray_response,
    [FINDING_WRITES_DROPPED] = &writes_dropped,
    [FINDING_CERTIFICATE_REJECTED] = &certificate_rejected,
    [FINDING_TOTAL_SATURATED] = &total_saturated,
    [FINDING_ROUTE_SATURATED] = &route_saturated,
    [FINDING_RATE_LIMITED] = &rate_limited,
    [FINDING_BACKEND_EJECTED] = &backend_ejected,
    [FINDING_HOST_REPLACED] = &host_replaced,
    [FINDING_LONG_LEASES] = &long_leases,
    [FINDING_STALE_CONNECTIONS] = &stale_connections,
    [FINDING_NO_REUSE] = &no_reuse,
    [FINDING_HANDSHAKE_CHURN] = &handshake_churn,
    [FINDING_NOT_INTERCEPTED] = &not_intercepted,
    [FINDING_UNPOOLED_TUNNELS] = &unpooled_tunnels,
};
