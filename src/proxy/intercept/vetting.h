/*
 * What upstreams have shown that speaks against intercepting their calls.
 *
 * What a handshake shows is looked at again now and then, in the background. What only a call can
 * show lasts until the operator asks for a retry.
 */
#pragma once

#include "base/tunnel_reason.h"
#include "upstream/preconnect.h"

/* The table of objections. It is bounded, and kept in the state. */
struct vetting *vetting_new(struct io *);
void vetting_free(struct vetting *);
/* Forgets those of a host; port 0 is every port. Returns how many there were. */
unsigned vetting_retry(struct vetting *, const struct endpoint *);

/* A tunnel would pass by such a check, so whatever keeps it from succeeding is a 502. */
bool rule_checks_upstream(const struct rule *);
/* Why calls by this plan are tunnelled, or NO_TUNNEL. It may start a look in the background. */
enum tunnel_reason vetting_objection(struct vetting *, const struct preconnect_plan *);
/* Whether a hello must wait for a handshake, because none has shown what the upstream is like. */
bool vetting_needs_handshake(const struct vetting *, const struct preconnect_plan *);
/* For a hello that has waited, and found no objection: the reason if there was no connection. */
enum tunnel_reason vetting_judge_failure(const struct route *, const struct failure *);

/* A call has shown this. */
void vetting_add_lasting(struct vetting *, const struct route *, enum tunnel_reason);
