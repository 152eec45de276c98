/* Answering an admin request. */
#pragma once

#include <jansson.h>

#include "admin/server.h"

#define JSON_TYPE "application/json"

enum {
    STATUS_OK = 200,
    STATUS_BAD_REQUEST = 400,
    STATUS_FORBIDDEN = 403,
    STATUS_NOT_FOUND = 404,
    STATUS_BAD_METHOD = 405,
    STATUS_CONFLICT = 409,
    STATUS_FAILED = 500,
    STATUS_UNAVAILABLE = 503,
};

/* Each sends a 200, and takes the body. */
void reply_buf(struct admin_request *, const char *content_type, struct buf *body);
void reply_json_text(struct admin_request *, struct buf *body);
void reply_json(struct admin_request *, json_t *body);

/* A 200 whose body is written as the client reads it. Takes the parts. */
void reply_in_parts(struct admin_request *, const char *content_type, struct parts *);

/* A 200 with a copy of `body`. */
void reply_copy(struct admin_request *, const char *content_type, struct slice body);

/* One line of plain text. */
void reply_line(struct admin_request *, int status, const char *line);

void reply_add_header(struct admin_request *, const char *name, const char *value);
