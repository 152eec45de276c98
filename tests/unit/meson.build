cmocka = dependency('cmocka')
foreach name : [
]
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [core, cmocka]))
endforeach
