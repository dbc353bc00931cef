cmake_minimum_required(VERSION 3.16)
project(franka_host CXX)

find_package(Franka REQUIRED)
find_package(cmacrt REQUIRED)

add_executable(franka_host franka_host.cpp)
target_compile_features(franka_host PRIVATE cxx_std_17)
target_link_libraries(franka_host PRIVATE Franka::Franka cmacrt::cmacrt)
