sources += files('buf.c', 'file.c', 'timer.c', 'histogram.c', 'log.c', 'log_sink.c', 'loop.c', 'memory.c',
                 'problem.c')
embed = find_program('embed.sh')
