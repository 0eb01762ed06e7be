add_library(libhexcast SHARED arguments.cpp boundary.cpp hexcast.cpp open_model.cpp response.cpp results.cpp)
add_library(hexcast::hexcast ALIAS libhexcast)
target_link_libraries(libhexcast PRIVATE hexcast_server hexcast_runner_audio)
target_include_directories(libhexcast INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_compile_definitions(libhexcast PRIVATE HEXCAST_BUILDING HEXCAST_VERSION="${PROJECT_VERSION}")
# Nothing here is worth the time that optimizing takes.
target_compile_options(libhexcast PRIVATE $<$<CONFIG:Release>:-O1>)
# It lies beside the program and qnn/. The SONAME's number stays, since hexcast.h only ever grows.
set_target_properties(libhexcast PROPERTIES OUTPUT_NAME hexcast EXPORT_NAME hexcast SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(NOT WIN32)
  # QNN is never unloaded, and may keep a pointer to our log callback: hence nodelete.
  target_link_options(libhexcast PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--as-needed LINKER:-z,nodelete
    $<$<NOT:$<BOOL:${HEXCAST_SANITIZE}>>:LINKER:--no-undefined>)
  set_target_properties(libhexcast PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endif()

# Java's entry points need only jni.h, which the NDK has, and any JDK for the same system whatever its processor.
# FindJNI would miss the JDK on PATH.
find_program(javac javac HINTS ENV JAVA_HOME PATH_SUFFIXES bin NO_CACHE)
if(ANDROID)
  target_sources(libhexcast PRIVATE java.cpp)
elseif(javac AND CMAKE_SYSTEM_NAME STREQUAL CMAKE_HOST_SYSTEM_NAME)
  file(REAL_PATH ${javac} javac)
  cmake_path(GET javac PARENT_PATH jdk_programs)
  file(GLOB system_header ${jdk_programs}/../include/*/jni_md.h)
  if(system_header)
    cmake_path(GET system_header PARENT_PATH system_headers)
    target_sources(libhexcast PRIVATE java.cpp)
    target_include_directories(libhexcast SYSTEM PRIVATE ${system_headers} ${system_headers}/..)
  endif()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
# This folder comes last, so that the programs are known.
foreach(program hexcast hexcast-run)
  if(TARGET ${program})
    install(TARGETS ${program} COMPONENT ${program})
  endif()
endforeach()
install(TARGETS libhexcast EXPORT hexcast INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES $<TARGET_FILE:libhexcast> DESTINATION lib COMPONENT python EXCLUDE_FROM_ALL)
install(FILES hexcast.h TYPE INCLUDE)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/java ${PROJECT_SOURCE_DIR}/kotlin DESTINATION ${CMAKE_INSTALL_DATADIR}/hexcast)

install(EXPORT hexcast NAMESPACE hexcast:: FILE hexcastConfig.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/hexcast)
write_basic_package_version_file(hexcastConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/hexcastConfigVersion.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/hexcast)

# Every path is relative to the file itself, so that the installed tree can be moved.
file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(hexcast.pc.in hexcast.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/hexcast.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
