/* Which request may take which connection. Nothing else decides that. */
#pragma once

#include "pool/conn.h"

/* Whether it is of the kind, and has the addresses, that the request needs. */
bool conn_suits(const struct pool_conn *, const struct needs *);

/* Grants the connection to a waiter, or has the waiter await it, if it may. False if not. */
bool match_try(struct pool *, struct pool_conn *, struct lease *);
/* Does so with the best of the route's connections. False if the waiter needs a dial. */
bool match_waiter(struct pool *, struct lease *);
/* For a connection that has gained room: gives that to the oldest waiters who may take it. */
void match_conn(struct pool *, struct pool_conn *);
