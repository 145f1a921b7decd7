#include "kernels/onednn.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_debug.h>

#include "base/scope.h"
#include "base/text.h"

// Those of the OpenMP that oneDNN finds. Null if it was built without.
extern "C" [[gnu::weak]] int omp_get_max_threads();
extern "C" [[gnu::weak]] void omp_set_num_threads(int);

namespace fulgur::detail {
namespace {

using dnnl::matmul;
using dnnl::memory;

/// Each holds generated code. oneDNN's own cache has the same limit.
constexpr std::size_t most_plans = 1024;

const dnnl::engine& engine() {
  static const auto* const cpu = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *cpu;
}

memory::desc layout_of(const Matrices& matrices, std::int64_t batch, std::int64_t rows, std::int64_t columns) {
  const auto type = matrices.is_bf16 ? memory::data_type::bf16 : memory::data_type::f32;
  const std::int64_t down = matrices.row_stride;
  const std::int64_t across = matrices.column_stride;
  if (batch == 1) return {{rows, columns}, type, memory::dims{down, across}};
  if (matrices.batch_stride != 0) return {{batch, rows, columns}, type, {matrices.batch_stride, down, across}};
  return {{1, rows, columns}, type, {std::max(rows * down, columns * across), down, across}};
}

// Only those built on "brgemm" are taken. The reference code is hundreds of times slower, and the older "gemm" falls
// back to it, because it starts through a symbol that LibTorch's own copy of oneDNN exports too.
std::optional<matmul::primitive_desc> choose_kernel(const Product& product) {
  const auto& [batch, rows, columns, depth, left, right, result, bias, accumulates] = product;
  dnnl::post_ops afterwards;
  if (accumulates) afterwards.append_sum();
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(afterwards);
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  matmul::primitive_desc kernel(
      engine(), layout_of(left, batch, rows, depth), layout_of(right, batch, depth, columns),
      bias.data ? layout_of({.row_stride = columns, .is_bf16 = bias.is_bf16}, batch, 1, columns) : memory::desc(),
      layout_of(result, batch, rows, columns), attributes);
  while (!std::string_view(kernel.impl_info_str()).starts_with("brg")) {
    if (!kernel.next_impl()) return std::nullopt;
  }
  return kernel;
}

/// A kernel for one shape and layout.
class Plan {
 public:
  explicit Plan(const Product& product) {
    // A kernel is made for a number of threads. With one, it neither uses a second OpenMP nor divides a sum.
    const int threads = omp_get_max_threads ? omp_get_max_threads() : 1;
    if (threads > 1) omp_set_num_threads(1);
    const AtExit restore([&] {
      if (threads > 1) omp_set_num_threads(threads);
    });
    try {
      const std::optional<matmul::primitive_desc> kernel = choose_kernel(product);
      if (!kernel) return;
      for (std::size_t i = 0; i < roles.size(); ++i)
        arguments_[i] = memory(kernel->query_md(dnnl::query::exec_arg_md, roles[i]), engine(), nullptr);
      scratch_bytes_ = kernel->scratchpad_desc().get_size();
      primitive_ = matmul(*kernel);
    } catch (const dnnl::error& error) {
      if (error.status != dnnl_unimplemented && error.status != dnnl_invalid_arguments) throw;
    }
  }

  bool run(const Product& product, const dnnl::stream& stream, std::vector<std::byte>& scratch) const {
    if (!primitive_) return false;
    if (scratch.size() < scratch_bytes_) scratch.resize(scratch_bytes_);
    const std::array<void*, roles.size()> addresses{product.left.data, product.right.data, product.result.data,
                                                    scratch.data(), product.bias.data};
    std::array<dnnl_exec_arg_t, roles.size()> given{};
    int count = 0;
    for (std::size_t i = 0; i < roles.size(); ++i) {
      if (!addresses[i] || (roles[i] == DNNL_ARG_SCRATCHPAD && scratch_bytes_ == 0)) continue;
      arguments_[i].set_data_handle(addresses[i]);
      given[count++] = {roles[i], arguments_[i].get()};
    }
    dnnl::error::wrap_c_api(dnnl_primitive_execute(primitive_.get(), stream.get(), count, given.data()),
                            "oneDNN could not multiply two matrices");
    return true;
  }

 private:
  static constexpr std::array roles{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD, DNNL_ARG_BIAS};

  matmul primitive_;
  std::array<memory, roles.size()> arguments_;
  std::size_t scratch_bytes_ = 0;
};

using Key = std::array<std::int64_t, 21>;

Key key_of(const Product& product) {
  Key key{product.rows, product.columns, product.depth, product.batch, product.accumulates ? 1 : 0};
  auto* next = &key[5];
  for (const Matrices* one : {&product.left, &product.right, &product.result, &product.bias}) {
    if (!one->data) continue;
    const std::int64_t batch_stride = product.batch > 1 ? one->batch_stride : 0;
    next =
        std::ranges::copy(
            std::array<std::int64_t, 4>{one->row_stride, one->column_stride, batch_stride, one->is_bf16 ? 1 : 0}, next)
            .out;
  }
  return key;
}

/// What a thread keeps from one product to the next.
struct Workspace : NonCopyable {
  /// A static object's destructor may still multiply, after this one and oneDNN's own have run.
  static inline constinit thread_local bool is_gone = false;

  ~Workspace() { is_gone = true; }

  dnnl::stream stream{engine()};
  std::vector<std::byte> scratch;
  std::map<Key, Plan> plans;
};

bool multiply(const Product& product) {
  if (Workspace::is_gone) return false;
  thread_local Workspace own;
  if (own.plans.size() > most_plans) own.plans.clear();
  return own.plans.try_emplace(key_of(product), product).first->second.run(product, own.stream, own.scratch);
}

bool has_matrix_units() {
  const auto wanted = dnnl_cpu_isa_avx512_core_amx;
  return (dnnl_get_effective_cpu_isa() & wanted) == wanted;
}

std::string describe() {
  const dnnl_version_t& version = *dnnl::version();
  return text("oneDNN {}.{}.{} with {}", version.major, version.minor, version.patch,
              dnnl_cpu_isa2str(dnnl_get_effective_cpu_isa()));
}

}  // namespace

extern "C" const OnednnPlugin fulgur_onednn{multiply, has_matrix_units, describe};

}  // namespace fulgur::detail
