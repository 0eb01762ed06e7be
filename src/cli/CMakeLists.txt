# Two programs share this folder, commands/ and options/. Each supplies host_build(): hexcast from host/, hexcast-run from runner/.
find_package(CLI11 REQUIRED)
# Nothing here is worth the time that optimizing takes, least of all the option parser.
add_compile_options($<$<CONFIG:Release>:-O1>)

file(GLOB sources CONFIGURE_DEPENDS *.cpp commands/*.cpp)
add_library(hexcast_cli OBJECT ${sources})
target_link_libraries(hexcast_cli PUBLIC hexcast_doctor hexcast_http hexcast_interop hexcast_report hexcast_samples)
target_compile_definitions(hexcast_cli PRIVATE HEXCAST_VERSION="${PROJECT_VERSION}")

file(GLOB sources CONFIGURE_DEPENDS options/*.cpp)
add_library(hexcast_options OBJECT ${sources})
target_link_libraries(hexcast_options PRIVATE hexcast_runtime CLI11::CLI11)
target_compile_definitions(hexcast_options PRIVATE HEXCAST_VERSION="${PROJECT_VERSION}")
target_compile_options(hexcast_options PRIVATE -O0)

add_executable(hexcast-run runner/program.cpp editor/absent.cpp)
target_link_libraries(hexcast-run PRIVATE hexcast_cli hexcast_options hexcast_runner_audio)

if(TARGET hexcast_compile)
  file(GLOB sources CONFIGURE_DEPENDS host/*.cpp)
  add_executable(hexcast ${sources})
  target_link_libraries(hexcast PRIVATE hexcast_cli hexcast_options hexcast_compile hexcast_deploy hexcast_interop_onnx
    hexcast_audio)
endif()

# hexcast-run goes on devices that have no libedit.
if(TARGET hexcast AND UNIX AND NOT ANDROID)
  pkg_check_modules(libedit REQUIRED libedit)
  target_sources(hexcast PRIVATE editor/libedit.cpp)
  target_link_libraries(hexcast PRIVATE ${libedit_LIBRARIES})
elseif(TARGET hexcast)
  target_sources(hexcast PRIVATE editor/absent.cpp)
endif()
