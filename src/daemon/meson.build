sources += files(
  'access_file.c',
  'account_lookup.c',
  'daemon.c',
  'descriptors.c',
  'generations.c',
  'handover.c',
  'inherited.c',
  'listeners.c',
  'notifier.c',
  'signals.c',
  'successor.c',
)
