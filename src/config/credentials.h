/* The files that a snapshot names: trust stores, client certificates and the local CA. */
#pragma once

#include "config/config.h"
#include "config/report.h"

/* Gives each rule its TLS context, and loads the CA. `previous` may be NULL. */
bool credentials_load(struct config *, const struct config *previous, const struct report *);
/* Leaves out the CA, which need not exist yet. */
bool credentials_load_for_upstreams(struct config *, const struct report *);
void credentials_clear(struct config *);
