# A user's project. See new_project in .ci/installed.sh.
cmake_minimum_required(VERSION 3.20)
project(user C CXX)
find_package(Tessera 0.1 REQUIRED)
if(NOT EXISTS "${Tessera_PLUGIN_DIR}/nvl72.so")
  message(FATAL_ERROR "there is no nvl72.so in ${Tessera_PLUGIN_DIR}")
endif()

add_library(mine MODULE mine.c)
target_link_libraries(mine PRIVATE Tessera::headers)

set(CMAKE_CXX_STANDARD 20)
set(endings c cpp)
if(WITH_CUDA)
  set(CMAKE_CUDA_ARCHITECTURES 90)
  enable_language(CUDA)
  list(APPEND endings cu)
endif()

enable_testing()
foreach(ending IN LISTS endings)
  add_executable(user_${ending} user.${ending})
  target_link_libraries(user_${ending} PRIVATE Tessera::tessera)
  add_test(NAME ${ending} COMMAND Tessera::tsr-launch -n 4 -x TSR_MAPPER=$<TARGET_FILE:mine>
    $<TARGET_FILE:user_${ending}>)
endforeach()
