/* The running proxy, from start-up through reloads to the end of the drain. */
#pragma once

#include "config/config.h"

/* Readies the process's signals and descriptors. Call it before reading the configuration. */
void daemon_prepare_process(void);

/*
 * Serves until a signal stops it. Takes over the reference to `config`; a reload reads `source`
 * again. False if it could not start.
 */
bool daemon_run(const struct config_source *source, struct config *config, struct problem *);
