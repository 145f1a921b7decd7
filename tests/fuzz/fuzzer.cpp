// libFuzzer's entry to the readers of all file formats. `make fuzz` runs it.

#include <cstdint>
#include <sstream>

#include <fulgur/base/error.h>

#include "state/formats.h"
#include "state/tree.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::istringstream stream(std::string(data, data + size));
  fulgur::detail::Input input(stream);
  try {
    const fulgur::State state = fulgur::detail::read_state(input);
    // A tensor that points outside its storage shows only when it is read.
    fulgur::detail::for_each_tensor(state, [](const std::string&, const at::Tensor& tensor) {
      if (tensor.is_sparse() || tensor.numel() == 0) return;
      std::int64_t last = 0;
      for (std::int64_t dim = 0; dim < tensor.dim(); ++dim) last += (tensor.size(dim) - 1) * tensor.stride(dim);
      [[maybe_unused]] const volatile char byte =
          static_cast<const char*>(tensor.const_data_ptr())[(last + 1) * tensor.element_size() - 1];
    });
    state.as<fulgur::Value>();
  } catch (const fulgur::Error&) {
    return 0;
  }
  return 0;
}
