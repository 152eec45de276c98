/* Hands a request to what will serve it, if the guards let it pass. */
#pragma once

#include "http/message.h"
#include "proxy/client.h"

/*
 * Consumes the head from the client's input, and moves the client to its next state. False to
 * wait, with nothing changed.
 */
bool request_serve(struct client *, struct head *);
