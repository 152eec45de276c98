cmocka = dependency('cmocka')
foreach name : [
  'ca',
  'config',
]
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [core, cmocka]))
endforeach
