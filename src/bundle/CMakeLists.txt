pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
hexcast_module(bundle hexcast_graph hexcast_text PkgConfig::xxhash)
