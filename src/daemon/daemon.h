/* The running proxy, from start-up through reloads to the end of the drain. */
#pragma once

#include "config/config.h"
#include "daemon/handover.h"

/* How this process was started. */
struct launch {
    struct config_source source; /* a reload reads it again */
    char **argv;                 /* an upgrade runs it again */
    struct handover handover;
};

/* Readies the process's signals and descriptors. Call it before reading the configuration. */
void daemon_prepare_process(void);

/*
 * Serves until a signal stops it or an upgrade replaces it. Takes over the reference to `config`.
 * False if it could not start; it has then called handover_fail().
 */
bool daemon_run(struct launch *, struct config *config, struct problem *);
