# Needs libarmnn-dev and libarmnn-cpuref-backend*, and on Arm libarmnn-cpuacc-backend*.
mnist: mnist.cpp
	$(CXX) -std=c++17 -O1 -fno-omit-frame-pointer $< -o $@ -larmnn -pthread
