# Beast and Asio, which are headers. curl unescapes paths, and zlib inflates bodies.
find_path(boost_headers boost/beast/http.hpp REQUIRED)
# Nothing here is worth the time that optimizing takes.
add_compile_options($<$<CONFIG:Release>:-O1>)
hexcast_module(server hexcast_audio hexcast_runtime hexcast_schema)
target_include_directories(hexcast_server SYSTEM PRIVATE ${boost_headers})
# Asio 1.74 uses std::exchange without its header.
target_compile_options(hexcast_server PRIVATE "SHELL:-include utility")
# Nor does it know that clang has the standard coroutines.
target_compile_definitions(hexcast_server PRIVATE BOOST_ASIO_HAS_CO_AWAIT=1 BOOST_ASIO_HAS_STD_COROUTINE=1)
target_link_libraries(hexcast_server PRIVATE PkgConfig::hub_libraries "$<$<PLATFORM_ID:Windows>:ws2_32;mswsock>")

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS chat_page.html)
file(READ chat_page.html page)
file(CONFIGURE OUTPUT chat_page.inc CONTENT "R\"page(@page@)page\"\n" @ONLY)
target_include_directories(hexcast_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
