/*
 * The CA file for `curl.cainfo`. It is a link to the root, and not the root itself, because every
 * HTTPS call of PHP would fail if the file that php.ini names were removed.
 */
#pragma once

#include "cli/add/site.h"

bool php_offer_roots(struct site *, struct problem *);
void php_print_advice(struct site *);

/* Removes the link. While PHP's settings name it, it leads to the system's roots instead. */
bool php_release_roots(struct site *, struct problem *);
