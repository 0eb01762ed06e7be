hexcast_module(soc hexcast_base)
