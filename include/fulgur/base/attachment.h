#pragma once

namespace fulgur::detail {

/// A pointer that belongs to one object at one address. A copy of the object starts without it, and an assignment
/// leaves it as it is.
template <class Pointer>
struct Attachment {
  Attachment() = default;
  Attachment(const Attachment& /*other*/) noexcept {}
  Attachment& operator=(const Attachment& /*other*/) noexcept { return *this; }
  ~Attachment() = default;

  Pointer pointer{};
};

}  // namespace fulgur::detail
