sources += files('buf.c', 'file.c', 'heap.c', 'histogram.c', 'log.c', 'log_sink.c', 'loop.c', 'memory.c',
                 'problem.c')
embed = find_program('embed.sh')
