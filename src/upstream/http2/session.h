/* The HTTP/2 transport: many transfers on one connection, whose own task reads and writes it. */
#pragma once

#include "upstream/connection.h"

/*
 * Makes it the transport of a connection that is being opened. Call it again whenever that is
 * woken, until it returns how many streams the peer allows, or sets the failure.
 */
unsigned http2_start(struct connection *, struct failure *);
