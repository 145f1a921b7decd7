// Prints what one sample of the CPU and memory statistics costs.

#include <algorithm>
#include <iostream>
#include <vector>

#include "base/text.h"
#include "sensors/host_sampler.h"

int main() try {
  using fulgur::detail::now;
  fulgur::detail::HostSampler sampler;
  std::vector<double> microseconds(20'000);
  std::size_t readings = 0;
  for (double& cost : microseconds) {
    const double start = now();
    readings = sampler.sample().size();
    cost = (now() - start) * 1e6;
  }
  std::ranges::sort(microseconds);
  std::cout << fulgur::detail::text("{} readings a sample: median {:.0f} us, 99th percentile {:.0f} us\n", readings,
                                    microseconds[microseconds.size() / 2],
                                    microseconds[microseconds.size() * 99 / 100]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
