fulgur_program(checkpoint_memory checkpoint_memory.cpp)
fulgur_program(costs costs.cpp)
fulgur_program(step_time step_time.cpp)
fulgur_plain_program(host_sample host_sample.cpp)
