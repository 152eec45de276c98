/* Shows the lines of a message to a person, without the secrets that they may hold. */
#pragma once

#include "base/buf.h"

/* APIs name their secrets freely, so any name that hints at one counts. */
bool may_be_secret(struct slice name);

/* Appends one line of a head, which may be malformed. It is not escaped. */
void mask_line(struct buf *, struct slice line, bool is_first);

#define QUOTED_LINE_SIZE 112

/* For a refusal: the line masked, escaped, shortened and in quotes. */
const char *quote_line(struct slice line, char text[QUOTED_LINE_SIZE]);
