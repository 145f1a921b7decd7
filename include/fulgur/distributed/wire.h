#pragma once

// Values as bytes, for another process of the same program. Nothing here is for use outside Fulgur.

#include <cstddef>
#include <filesystem>
#include <string>
#include <typeinfo>
#include <utility>

#include <fulgur/data/batch_traits.h>
#include <fulgur/state/state.h>

namespace fulgur::detail {

/// Either writes the values that it is shown, or overwrites them with what it reads. One walk thus serves both ways.
class Wire {
 public:
  Wire() = default;

  /// Tensors that left an accelerator arrive on `device`.
  Wire(std::string bytes, at::Device device) : bytes_(std::move(bytes)), device_(device), reading_(true) {}

  const std::string& bytes() const { return bytes_; }

  template <class T>
  void carry(T& value) {
    [[maybe_unused]] const auto each = [&](auto&... members) { (this->carry(members), ...); };
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      carry_bytes(&value, sizeof(T));
    } else if constexpr (requires { carry_whole(value); } && !std::is_aggregate_v<T>) {
      carry_whole(value);
    } else if constexpr (requires { BatchTraits<T>::members(value); }) {
      std::apply(each, BatchTraits<T>::members(value));
    } else if constexpr (Optional<T> && requires { value.emplace(); }) {
      if (carry_size(value ? 1 : 0) > 0) carry(value ? *value : value.emplace());
    } else if constexpr (std::ranges::range<T> && requires { value.clear(); }) {
      carry_container(value);
    } else if constexpr (TupleLike<T>) {
      std::apply(each, value);
    } else if constexpr (std::is_aggregate_v<T> && !std::is_array_v<T>) {
      boost::pfr::for_each_field(value, [&](auto& field) { each(field); });
    } else {
      refuse(typeid(T));
    }
  }

  [[noreturn]] static void refuse(const std::type_info& type);

 private:
  template <class Container>
  static auto blank_item() {
    if constexpr (MapLike<Container>) {
      return std::pair<typename Container::key_type, typename Container::mapped_type>();
    } else {
      return typename Container::value_type();
    }
  }

  template <class Container>
  void carry_container(Container& container) {
    if constexpr (std::default_initializable<typename Container::value_type>) {
      const std::size_t size = carry_size(container.size());
      auto next = container.begin();
      for (std::size_t i = 0; i < size; ++i) {
        auto item = blank_item<Container>();
        if (!reading_) item = *next++;
        carry(item);
        if (reading_) container.insert(container.end(), std::move(item));
      }
    } else {
      refuse(typeid(Container));
    }
  }

  void carry_bytes(void* data, std::size_t size);
  std::size_t carry_size(std::size_t size);
  void carry_whole(at::Tensor& tensor);
  void carry_whole(std::string& text);
  void carry_whole(std::filesystem::path& path);
  void carry_whole(State& state);

  std::string bytes_;
  std::size_t position_ = 0;
  at::Device device_ = at::kCPU;
  bool reading_ = false;
};

template <class T>
std::string to_bytes(T value) {
  Wire wire;
  wire.carry(value);
  return wire.bytes();
}

template <class T>
T from_bytes(std::string bytes, at::Device device) {
  if constexpr (std::default_initializable<T>) {
    T value{};
    Wire(std::move(bytes), device).carry(value);
    return value;
  } else {
    Wire::refuse(typeid(T));
  }
}

}  // namespace fulgur::detail
