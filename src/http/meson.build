sources += files('failure.c', 'url.c')
