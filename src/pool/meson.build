sources += files('close_reason.c', 'conn.c', 'idle_estimate.c', 'pool.c', 'queue.c')
