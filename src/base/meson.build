sources += files(
  'buf.c',
  'endpoint.c',
  'failure.c',
  'file.c',
  'histogram.c',
  'json_writer.c',
  'log.c',
  'log_sink.c',
  'loop.c',
  'memory.c',
  'problem.c',
  'timer.c',
)
embed = find_program('embed.sh')
