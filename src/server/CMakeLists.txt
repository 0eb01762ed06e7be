# hexcast_server takes a route's JSON and gives its response; libhexcast has only that. hexcast_http adds the sockets.
# Whatever links them adds one of the two audio libraries.
# Nothing here is worth the time that optimizing takes.
add_compile_options($<$<CONFIG:Release>:-O1>)
hexcast_module(server hexcast_runtime hexcast_schema EXCEPT http)

# Beast and Asio, which are headers.
find_path(boost_headers boost/beast/http.hpp REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS http/*.cpp)
add_library(hexcast_http STATIC ${sources})
target_include_directories(hexcast_http SYSTEM PRIVATE ${boost_headers})
# Asio 1.74 uses std::exchange without its header.
target_compile_options(hexcast_http PRIVATE "SHELL:-include utility")
# Nor does it know that clang has the standard coroutines, or libc++ invoke_result.
target_compile_definitions(hexcast_http PRIVATE
  BOOST_ASIO_HAS_CO_AWAIT=1 BOOST_ASIO_HAS_STD_COROUTINE=1 BOOST_ASIO_HAS_STD_INVOKE_RESULT=1)
target_link_libraries(hexcast_http PUBLIC hexcast_server PRIVATE "$<$<PLATFORM_ID:Windows>:ws2_32;mswsock>")
if(TARGET test_server)
  target_link_libraries(test_server PRIVATE hexcast_http hexcast_runner_audio)
endif()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS http/chat_page.html http/markdown.js)
file(READ http/chat_page.html page)
file(READ http/markdown.js markdown)
string(REPLACE "<script src=\"markdown.js\">" "<script>${markdown}" page "${page}")
file(CONFIGURE OUTPUT chat_page.inc CONTENT "R\"page(@page@)page\"\n" @ONLY)
target_include_directories(hexcast_http PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
