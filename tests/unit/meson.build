cmocka = dependency('cmocka')
foreach name : [
  'ca',
  'codec',
  'config',
  'finding_life',
  'series',
  'state',
]
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [core, cmocka]))
endforeach
foreach name : ['ageing', 'dials', 'fairness', 'idle_race', 'queue', 'simulation', 'warming']
  test('pool_' + name, executable('test_pool_' + name, 'test_pool_' + name + '.c', 'pool_rig.c',
                                  dependencies: [core, cmocka]))
endforeach
