/* The server side of one TLS connection, before anything costly has been set up for it. */
#pragma once

#include <openssl/types.h>

struct tls_acceptor {
    /* Makes the connection, with no BIO. Called at most once, on any thread. */
    SSL *(*accept)(struct tls_acceptor *);
    /* Called on the loop, after that connection has been freed. */
    void (*release)(struct tls_acceptor *);
};
