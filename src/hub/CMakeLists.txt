pkg_check_modules(hub_libraries REQUIRED IMPORTED_TARGET GLOBAL libcurl>=7.87 libcrypto)
hexcast_module(hub hexcast_formats hexcast_text PkgConfig::hub_libraries)
# It waits on the network, so optimizing it would only lengthen the build.
target_compile_options(hexcast_hub PRIVATE -O0)
