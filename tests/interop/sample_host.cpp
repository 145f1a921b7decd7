// Prints a sample as JSON at the start, and again for each line of input, after using that many milliseconds of CPU.
// Usage: sample_host ROOT

#include <ctime>
#include <iostream>

#include "config/json.h"
#include "sensors/host_sampler.h"

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: sample_host ROOT");
  fulgur::detail::HostSampler sampler(argv[1]);
  std::clock_t milliseconds = 0;
  do {
    for (const std::clock_t end = std::clock() + milliseconds * CLOCKS_PER_SEC / 1000; std::clock() < end;) {
    }
    const fulgur::Scalars readings = sampler.sample();
    std::cout << fulgur::detail::to_json(fulgur::Value::Dict(readings.begin(), readings.end())) << '\n';
  } while (std::cin >> milliseconds);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
