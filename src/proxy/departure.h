/*
 * What becomes of a call when its client leaves. An app that gave up believes that its write
 * failed, and may already have sent it again, so such a write must not go out.
 */
#pragma once

#include "proxy/presence.h"
#include "upstream/call.h"

/* What is worth sending or reading, though nobody wants it, to keep a connection. */
#define SHORT_REMAINDER (256 * KIB)

struct departure {
    struct client *client;
    struct call *call;
    bool is_write;
    mono_t began;
    struct presence presence;
    mono_t salvage_ends; /* 0 until the response is left to nobody */
};

/* How far the exchange has come. */
struct stage {
    bool uploading; /* more of the body is to be read from the client */
    bool answered;  /* the final head has come */
};

/* For a call that has just started. */
void departure_init(struct departure *, struct client *, struct call *, bool is_write);

/* Before each call_send(). False while it takes a round trip to learn that the app still waits. */
bool departure_permits_sending(struct departure *, struct stage);
/* Keeps the client's `gone` up to date. True once the call is to be given up. */
bool departure_ends_call(struct departure *, struct stage);
/* Asks the kernel whether the client has left by now. */
bool departure_has_happened(struct departure *, struct stage);
