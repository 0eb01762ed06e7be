pkg_check_modules(format_libraries REQUIRED IMPORTED_TARGET GLOBAL libexif libwebpdemux libwebp)
find_path(flatbuffers_headers flatbuffers/verifier.h REQUIRED)
include(${PROJECT_SOURCE_DIR}/cmake/stb.cmake)
hexcast_module(formats hexcast_graph hexcast_stb PkgConfig::format_libraries EXCEPT onnx)
target_include_directories(hexcast_formats SYSTEM PRIVATE ${flatbuffers_headers})
# In an object of its own, so that a program which reads no pictures needs none of their libraries.
set_source_files_properties(picture.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
