sources += files(
  'blocking_call.c',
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
  'process.c',
  'thread.c',
  'timer.c',
  'tunnel_reason.c',
)
embed = find_program('embed.sh')
