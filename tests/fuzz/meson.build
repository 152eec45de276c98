# With -Dfuzz=true each target is a libFuzzer program. Otherwise it is a test that replays its corpus.
fuzz_support = static_library('fuzz_support', 'fuzz.c', 'heads.c', 'whole_proxy.c',
                              dependencies: core)
foreach name : ['request', 'response', 'chunked', 'url', 'config', 'client_hello', 'http2_request',
               'http2_response']
  if get_option('fuzz')
    executable('fuzz_' + name, name + '.c', link_whole: fuzz_support, dependencies: core,
               link_args: '-fsanitize=fuzzer')
  else
    replay = executable('replay_' + name, name + '.c', 'replay.c', link_with: fuzz_support,
                        dependencies: core)
    test('corpus_' + name, replay, args: meson.current_source_dir() / 'corpus' / name)
  endif
endforeach
