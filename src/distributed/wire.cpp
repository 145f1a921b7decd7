#include <fulgur/distributed/wire.h>

#include <cstring>
#include <sstream>

#include <ATen/ATen.h>

#include "base/messages.h"
#include "state/formats.h"

namespace fulgur::detail {

void Wire::refuse(const std::type_info& type) {
  fail(
      "A {} can't be sent to another rank. Send tensors, numbers and text, or plain structs, optionals and containers "
      "of those.",
      type_name(type));
}

void Wire::carry_bytes(void* data, std::size_t size) {
  if (size == 0) return;
  if (!reading_) {
    bytes_.append(static_cast<const char*>(data), size);
    return;
  }
  require(size <= bytes_.size() - position_, "Another rank sent a value of another type. Pass the same type on all.");
  std::memcpy(data, &bytes_[position_], size);
  position_ += size;
}

std::size_t Wire::carry_size(std::size_t size) {
  carry(size);
  return size;
}

void Wire::carry_whole(at::Tensor& tensor) {
  if (carry_size(tensor.defined() ? 1 : 0) == 0) return;
  struct {
    at::ScalarType type = at::kFloat;
    bool on_cpu = true;
    std::vector<std::int64_t> shape;
  } form;
  if (!reading_) form = {tensor.scalar_type(), tensor.is_cpu(), tensor.sizes().vec()};
  carry(form.type);
  carry(form.on_cpu);
  carry(form.shape);
  const at::Tensor plain = reading_ ? at::empty(form.shape, form.type)
                                    : tensor.detach().to_dense().cpu().resolve_conj().resolve_neg().contiguous();
  carry_bytes(plain.data_ptr(), plain.nbytes());
  if (reading_) tensor = form.on_cpu ? plain : plain.to(device_);
}

void Wire::carry_whole(std::string& text) {
  text.resize(carry_size(text.size()));
  carry_bytes(text.data(), text.size());
}

void Wire::carry_whole(std::filesystem::path& path) {
  std::string name = path.string();
  carry_whole(name);
  path = name;
}

void Wire::carry_whole(State& state) {
  std::string file;
  if (!reading_) write_torch_zip(state, [&](std::string_view part) { file += part; });
  carry_whole(file);
  if (!reading_) return;
  std::istringstream stream(std::move(file));
  Input input(stream);
  state = read_state(input);
}

}  // namespace fulgur::detail
