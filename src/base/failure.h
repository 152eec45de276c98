/* Why a request failed, in the terms of RFC 9209 (Proxy-Status). */
#pragma once

#include <stdbool.h>

enum error_type {
    ERROR_NONE,
    ERROR_DNS_TIMEOUT,
    ERROR_DNS_ERROR,
    ERROR_DESTINATION_IP_PROHIBITED,
    ERROR_DESTINATION_IP_UNROUTABLE,
    ERROR_CONNECTION_REFUSED,
    ERROR_CONNECTION_TERMINATED,
    ERROR_CONNECTION_TIMEOUT,
    ERROR_CONNECTION_READ_TIMEOUT,
    ERROR_CONNECTION_WRITE_TIMEOUT,
    ERROR_CONNECTION_LIMIT_REACHED,
    ERROR_TLS_PROTOCOL_ERROR,
    ERROR_TLS_CERTIFICATE_ERROR,
    ERROR_TLS_ALERT_RECEIVED,
    ERROR_HTTP_REQUEST_ERROR,
    ERROR_HTTP_REQUEST_DENIED,
    ERROR_HTTP_RESPONSE_INCOMPLETE,
    ERROR_HTTP_RESPONSE_HEADER_SECTION_SIZE,
    ERROR_HTTP_RESPONSE_TRAILER_SECTION_SIZE,
    ERROR_HTTP_RESPONSE_TRANSFER_CODING,
    ERROR_HTTP_RESPONSE_TIMEOUT,
    ERROR_HTTP_UPGRADE_FAILED,
    ERROR_HTTP_PROTOCOL_ERROR,
    ERROR_PROXY_INTERNAL_ERROR,
    ERROR_PROXY_CONFIGURATION_ERROR,
    ERROR_PROXY_LOOP_DETECTED,
    ERROR_TYPES,
};

struct failure {
    enum error_type type;
    unsigned status; /* for the client: the type's usual one, unless set afterwards */
    char cause[240]; /* ends with the setting that governs it, in brackets; holds no credentials */
};

const char *error_type_name(enum error_type);

void failure_set(struct failure *, enum error_type, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The app sent what can't be forwarded: a 400, unless the caller then sets another status. */
void failure_set_bad_request(struct failure *, const char *fault);
