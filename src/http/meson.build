sources += files('body.c', 'failure.c', 'message.c', 'parser.c', 'url.c', 'writer.c')
