#include "net/io.h"

#include <stdlib.h>

#include "state/state.h"

void io_init(struct io *io, struct loop *loop, struct log *log)
{
    *io = (struct io){
        .loop = loop, .log = log, .state = state_new(loop, log), .tls = tls_runtime_new(loop)};
    pipe_store_init(&io->pipes, loop);
    closer_init(&io->closer, loop);
}

void io_destroy(struct io *io)
{
    pipe_store_shed(&io->pipes);
    closer_shed(&io->closer);
    tls_runtime_free(io->tls);
    state_free(io->state);
    free(io->own_addresses);
}

bool io_shed_descriptors(struct io *io)
{
    return closer_shed(&io->closer) || pipe_store_shed(&io->pipes);
}
