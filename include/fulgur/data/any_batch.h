#pragma once

#include <memory>
#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <fulgur/data/batch_traits.h>

namespace fulgur {

namespace detail {
struct BatchAccess;
}

/// A batch of any type, as callbacks see it. Copies are cheap and refer to the same batch.
class AnyBatch {
 public:
  AnyBatch() = default;

  template <class Batch>
    requires(!std::same_as<Batch, AnyBatch>)
  explicit AnyBatch(Batch batch) : holder_(std::make_shared<Typed<Batch>>(std::move(batch))) {}

  explicit operator bool() const { return holder_ != nullptr; }

  /// The batch itself. Throws if there is none or it has another type.
  template <class Batch>
  Batch& as() const {
    check_type(typeid(Batch));
    return static_cast<Typed<Batch>&>(*holder_).batch;
  }

  /// Every tensor in the batch, in the order of its members.
  std::vector<at::Tensor> tensors() const;

 private:
  friend detail::BatchAccess;

  using OnTensor = c10::function_ref<void(at::Tensor&)>;
  using OnTexts = c10::function_ref<void(std::vector<std::string>&)>;
  using OnOther = c10::function_ref<void(const std::type_info&, std::span<const std::byte>)>;

  struct Holder {
    virtual ~Holder() = default;
    virtual const std::type_info& type() const = 0;
    virtual std::shared_ptr<Holder> copy() const = 0;
    virtual void walk(OnTensor on_tensor, OnTexts on_texts, OnOther on_other) = 0;
  };

  template <class Batch>
  struct Typed final : Holder {
    static_assert(std::is_copy_constructible_v<Batch>, "A batch must be copyable. Copying a tensor copies no data.");

    explicit Typed(Batch value) : batch(std::move(value)) {}
    const std::type_info& type() const override { return typeid(Batch); }
    std::shared_ptr<Holder> copy() const override { return std::make_shared<Typed>(batch); }
    void walk(OnTensor on_tensor, OnTexts on_texts, OnOther on_other) override {
      detail::walk(batch, on_tensor, on_texts, on_other);
    }

    Batch batch;
  };

  void check_type(const std::type_info& wanted) const;

  std::shared_ptr<Holder> holder_;
};

}  // namespace fulgur
