/* What commands ask about the files, without loading them as the daemon does. */
#pragma once

#include "config/config.h"

/*
 * Reads all files but the drop-in `left_out`, and of those only `listen`, `ca.cert_file`, who and
 * which ports are captured, and each rule's `match`, `intercept` and `deny`. So it needs no secret,
 * and accepts a rule that intercepts while there is no CA yet.
 */
struct config *config_survey(const char *path, const char *left_out, struct problem *);

/* Reads all settings but those in `left_out`, and loads what connections to upstreams need. */
struct config *config_survey_upstreams(const char *path, const char *left_out, struct problem *);

/* Whether `include` names this absolute path, which need not exist. */
bool config_includes(const struct config *, const char *file);

/* A number that changes when a file of the snapshot is edited, added or removed. */
uint64_t config_stamp(const struct config *);

/* `ca.cert_file`, or NULL. */
const char *config_ca_file(const struct config *);
