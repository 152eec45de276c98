/* Recognises a request that a web page has made a browser send to one of our ports. */
#pragma once

#include "http/message.h"

/* In both, `also_ours` is one more host name that counts as our own, or NULL. */

/* A page can point its own name at our address (DNS rebinding), but Host gives it away. */
bool has_foreign_host(const struct head *, const char *also_ours);

/* By its Sec-Fetch-Site or Origin. */
bool is_from_another_site(const struct head *, const char *also_ours);
