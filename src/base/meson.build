sources += files('buf.c', 'heap.c', 'histogram.c', 'log.c', 'log_sink.c', 'loop.c', 'memory.c',
                 'problem.c')
