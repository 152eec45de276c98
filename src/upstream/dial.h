/* Carries out the pool's order to dial: opens a connection, and starts a transport on it. */
#pragma once

#include "upstream/route.h"

void dial_start(struct route *, const struct pool_action *);
