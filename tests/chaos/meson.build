board = declare_dependency(include_directories: private_include,
  link_with: static_library('chaos-board', 'board.c', include_directories: private_include))
usher = executable('usher', 'usher.c', dependencies: board)
quarry = executable('quarry', 'quarry.c', dependencies: [board, tessera_dep])

# scripts/chaos runs the long form.
test('chaos', executable('test_chaos', 'test_chaos.c', 'strike.c', dependencies: [board, file_fixtures]),
  args: [usher.full_path(), quarry.full_path(), local_rsh, '1', '10'],
  depends: [usher, quarry, tsr_launch], suite: ['checkpoint', 'plain'], timeout: 300)
