add_executable(sweep EXCLUDE_FROM_ALL cases.cpp sweep.cpp)
target_link_libraries(sweep PRIVATE hexcast_compile)
target_compile_options(sweep PRIVATE -O0)
