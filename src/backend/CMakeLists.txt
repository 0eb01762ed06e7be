hexcast_module(backend hexcast_graph)
