/* Why TLS to an upstream failed, in words that name a setting that helps. */
#pragma once

#include "net/stream.h"

/* After stream_handshake() has given `result`, which is IO_EOF or IO_ERROR. */
void tls_explain_handshake(const struct stream *, ssize_t result, struct failure *);

/* For a failure after the handshake: " (SETTING)" if a TLS setting would help, or else "". */
const char *tls_helpful_setting(const struct stream *);
