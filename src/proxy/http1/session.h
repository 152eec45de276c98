/* Reads the heads of an HTTP/1 client's requests, and hands each to what will serve it. */
#pragma once

#include "proxy/client.h"

/* For a client in CLIENT_READING. False to wait. */
bool http1_read_request(struct client *);
