# hexcast_module(NAME LIBRARIES...): the static library hexcast_NAME from this folder's sources and,
# with HEXCAST_TESTS, the program test_NAME from tests/unit/NAME.
function(hexcast_module name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(hexcast_${name} STATIC ${sources})
  target_include_directories(hexcast_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(hexcast_${name} PUBLIC ${ARGN})

  file(GLOB tests CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/unit/${name}/*.cpp)
  if(HEXCAST_TESTS AND tests)
    add_executable(test_${name} ${tests})
    target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests/unit)
    target_link_libraries(test_${name} PRIVATE hexcast_${name} GTest::gmock GTest::gtest_main)
    add_test(NAME ${name} COMMAND test_${name} --gtest_brief=1)
    add_dependencies(unit_tests test_${name})
  endif()
endfunction()
