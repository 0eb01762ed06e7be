hexcast_module(quantize hexcast_cpu)
