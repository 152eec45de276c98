/* Tells a client that has left from one that has only finished sending: both send a FIN. */
#pragma once

#include "proxy/client.h"

/*
 * Sets `gone` if it has left. For a client with no more of its request to come, and who has
 * waited since `began`. `status_line_is_next` says that nothing else will be written to it first.
 */
void presence_check(struct client *, mono_t began, bool status_line_is_next);

/* For a client whose upload is held up: whether it has reset, or its FIN is not far ahead. */
bool presence_has_stopped_sending(struct client *);
