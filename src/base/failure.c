#include "base/failure.h"

#include <stdarg.h>
#include <stdio.h>

static const struct {
    const char *name;
    unsigned status;
} types[ERROR_TYPES] = {
    [ERROR_NONE] = {"none", 200},
    [ERROR_DNS_TIMEOUT] = {"dns_timeout", 504},
    [ERROR_DNS_ERROR] = {"dns_error", 502},
    [ERROR_DESTINATION_IP_PROHIBITED] = {"destination_ip_prohibited", 403},
    [ERROR_DESTINATION_IP_UNROUTABLE] = {"destination_ip_unroutable", 502},
    [ERROR_CONNECTION_REFUSED] = {"connection_refused", 502},
    [ERROR_CONNECTION_TERMINATED] = {"connection_terminated", 502},
    [ERROR_CONNECTION_TIMEOUT] = {"connection_timeout", 504},
    [ERROR_CONNECTION_READ_TIMEOUT] = {"connection_read_timeout", 504},
    [ERROR_CONNECTION_WRITE_TIMEOUT] = {"connection_write_timeout", 504},
    [ERROR_CONNECTION_LIMIT_REACHED] = {"connection_limit_reached", 503},
    [ERROR_TLS_PROTOCOL_ERROR] = {"tls_protocol_error", 502},
    [ERROR_TLS_CERTIFICATE_ERROR] = {"tls_certificate_error", 502},
    [ERROR_TLS_ALERT_RECEIVED] = {"tls_alert_received", 502},
    [ERROR_HTTP_REQUEST_ERROR] = {"http_request_error", 400},
    [ERROR_HTTP_REQUEST_DENIED] = {"http_request_denied", 403},
    [ERROR_HTTP_RESPONSE_INCOMPLETE] = {"http_response_incomplete", 502},
    [ERROR_HTTP_RESPONSE_HEADER_SECTION_SIZE] = {"http_response_header_section_size", 502},
    [ERROR_HTTP_RESPONSE_TRAILER_SECTION_SIZE] = {"http_response_trailer_section_size", 502},
    [ERROR_HTTP_RESPONSE_TRANSFER_CODING] = {"http_response_transfer_coding", 502},
    [ERROR_HTTP_RESPONSE_TIMEOUT] = {"http_response_timeout", 504},
    [ERROR_HTTP_UPGRADE_FAILED] = {"http_upgrade_failed", 502},
    [ERROR_HTTP_PROTOCOL_ERROR] = {"http_protocol_error", 502},
    [ERROR_PROXY_INTERNAL_ERROR] = {"proxy_internal_error", 502},
    [ERROR_PROXY_CONFIGURATION_ERROR] = {"proxy_configuration_error", 502},
    [ERROR_PROXY_LOOP_DETECTED] = {"proxy_loop_detected", 502},
};

const char *error_type_name(enum error_type type)
{
    return types[type].name;
}

void failure_set(struct failure *failure, enum error_type type, const char *format, ...)
{
    failure->type = type;
    failure->status = types[type].status;
    va_list args;
    va_start(args, format);
    (void)vsnprintf(failure->cause, sizeof(failure->cause), format, args);
    va_end(args);
}

void failure_set_bad_request(struct failure *failure, const char *fault)
{
    failure_set(failure, ERROR_HTTP_REQUEST_ERROR, "bad request: %s", fault);
}
