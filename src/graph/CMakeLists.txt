find_package(Eigen3 REQUIRED NO_MODULE GLOBAL)
hexcast_module(graph hexcast_base Eigen3::Eigen)
