/* W3C Trace Context, as far as a log needs it. */
#pragma once

#include "http/message.h"

/* The 32 hex digits that name the request's trace. Empty unless it has one valid `traceparent`. */
struct slice head_trace_id(const struct head *);
