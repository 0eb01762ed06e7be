hexcast_module(base fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
