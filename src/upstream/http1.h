/* The HTTP/1.1 transport: one transfer at a time, whose owner reads and writes the socket. */
#pragma once

#include "upstream/connection.h"

extern const struct transport http1_transport;

/* Retires a connection between requests if the upstream has closed it or spoken. False if so. */
bool http1_check_quiet(struct connection *, enum close_reason if_closed);

/* While the rest of a response is awaited, which the upstream's Nagle algorithm may be holding. */
void http1_acknowledge(struct transfer *);
