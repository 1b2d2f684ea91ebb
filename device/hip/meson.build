library_sources += files('backend.c', 'code_object.c', 'driver.c', 'hiprtc.c')
