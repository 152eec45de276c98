cmocka = dependency('cmocka')
foreach name : [
  'ca',
  'codec',
  'config',
  'idle_estimate',
]
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [core, cmocka]))
endforeach
test('pool', executable('test_pool', 'test_pool.c', 'pool_rig.c', dependencies: [core, cmocka]))
