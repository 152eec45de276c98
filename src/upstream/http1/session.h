/* The HTTP/1.1 transport: one transfer at a time, whose owner reads and writes the socket. */
#pragma once

#include "upstream/connection.h"

/* Makes it the transport of a connection that is being opened. Returns its capacity. */
unsigned http1_start(struct connection *);
