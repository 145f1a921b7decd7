#include "kernels/product.h"

#include <algorithm>
#include <array>
#include <bit>

#include <ATen/ATen.h>

#include "kernels/instruction_set.h"
#include "libtorch/dispatcher.h"
#include "libtorch/parallel.h"

namespace fulgur::detail {
namespace {

/// In multiplications: what is worth waking a thread for, and what takes as long as generating a kernel does.
constexpr std::int64_t work_for_a_thread = 1 << 19;
constexpr std::int64_t work_for_a_kernel = 1 << 25;

using Dimension = Product::Dimension;

/// Reading or writing an element takes about as long as 16 multiplications, which is what counts in a thin product.
std::int64_t work_of(const Product& product) {
  const auto at_least_16 = [](std::int64_t size) { return std::max<std::int64_t>(size, 16); };
  return product.batch * product.rows * at_least_16(product.columns) * at_least_16(product.depth);
}

/// Counted in vectors of 16 columns, it takes a few microseconds.
bool is_small(const Product& product) {
  return !product.left.is_bf16 && product.rows * ((product.columns + 15) / 16) * product.depth <= 1 << 14;
}

void multiply_small(const Product& product) {
  static const auto kernel = instruction_set()->multiply_small;
  kernel(product);
}

void multiply_in_blocks(const Product& product);

/// For a processor without instructions for bfloat16.
void multiply_widened(const Product& product) {
  const BelowAutograd plainly;
  const auto tensor_of = [](const Matrices& matrix, std::int64_t rows, std::int64_t columns) {
    return at::from_blob(matrix.data, {rows, columns}, {matrix.row_stride, matrix.column_stride},
                         matrix.is_bf16 ? at::kBFloat16 : at::kFloat);
  };
  const at::Tensor result = tensor_of(product.result, product.rows, product.columns);
  const std::array wide{tensor_of(product.left, product.rows, product.depth).to(at::kFloat),
                        tensor_of(product.right, product.depth, product.columns).to(at::kFloat), result.to(at::kFloat),
                        product.bias.data ? tensor_of(product.bias, 1, product.columns).to(at::kFloat) : at::Tensor()};
  multiply_in_blocks({1, product.rows, product.columns, product.depth, matrices_of(wide[0]), matrices_of(wide[1]),
                      matrices_of(wide[2]), product.bias.data ? matrices_of(wide[3]) : Matrices(),
                      product.accumulates});
  result.copy_(wide[2]);
}

void multiply_whole(const Product& product) {
  if (onednn()->multiply(product)) return;
  if (product.batch == 1) return product.left.is_bf16 ? multiply_widened(product) : multiply_small(product);
  for (std::int64_t matrix = 0; matrix < product.batch; ++matrix)
    multiply_whole(product.part(&Product::batch, matrix, 1));
}

/// How long a dimension may be for oneDNN to stay within the caches. It copies the right operand only if that is
/// transposed, and otherwise reads all of it again for each few rows.
std::int64_t longest_block(const Product& product, Dimension dimension) {
  if (dimension == &Product::columns) return 1024;
  const bool is_left_transposed = product.left.column_stride != 1;
  if (dimension == &Product::rows) return is_left_transposed ? 256 : product.rows;
  return product.right.column_stride == 1 && !is_left_transposed ? 512 : product.depth;
}

/// oneDNN generates a kernel for each shape, which would outweigh a brief product whose size is another in each step.
/// So such a product is cut to sizes of at most four significant bits, of which there are few.
std::int64_t round_size(std::int64_t size) {
  const auto unit = std::max<std::int64_t>(16, static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(size) / 8));
  return size <= 32 ? size : size - size % unit;
}

void multiply_in_blocks(const Product& product) {
  if (is_small(product)) return multiply_small(product);
  const bool is_brief = work_of(product) < work_for_a_kernel;
  for (const Dimension dimension : {&Product::columns, &Product::depth, &Product::rows}) {
    // In 16 bits, each cut of the depth would round once more.
    if (product.result.is_bf16 && dimension == &Product::depth) continue;
    const std::int64_t size = product.*dimension;
    const std::int64_t block = is_brief ? round_size(size) : longest_block(product, dimension);
    if (size <= (is_brief ? block : block + block / 2)) continue;
    for (std::int64_t begin = 0; begin < size; begin += block)
      multiply_in_blocks(product.part(dimension, begin, block));
    return;
  }
  multiply_whole(product);
}

}  // namespace

const OnednnPlugin* onednn() {
#ifdef FULGUR_WITH_ONEDNN
  return &plugin<OnednnPlugin>();
#else
  return nullptr;
#endif
}

// These are little work for their memory, and a BLAS has kernels that read it just once.
bool is_thin(const Product& product) {
  constexpr std::int64_t few = 4;
  if (product.rows * product.columns * product.depth < few * few * few) return true;
  if (product.rows < few && product.right.column_stride != 1 && product.columns * product.depth > 4096) return true;
  return std::min({product.rows, product.columns, product.depth}) < few && !is_small(product);
}

// Each thread reads all of the operand that isn't cut, so the cut goes through the larger.
void multiply(const Product& product) {
  const std::int64_t threads = share_count(work_of(product), work_for_a_thread);
  if (threads == 1) return multiply_in_blocks(product);
  const bool by_matrices = product.batch % threads == 0 || product.batch > 4 * threads;
  const Dimension longer = product.rows >= product.columns ? &Product::rows : &Product::columns;
  const Dimension dimension = by_matrices ? &Product::batch : longer;
  const std::int64_t size = product.*dimension;
  const std::int64_t unit = by_matrices ? 1 : 16;
  const std::int64_t units = (size + unit - 1) / unit;
  parallel_for(units, units / threads, [&](std::int64_t begin, std::int64_t end) {
    multiply_in_blocks(product.part(dimension, begin * unit, (end - begin) * unit));
  });
}

// The stride of a dimension of one is arbitrary, so it gets the one that a contiguous tensor has.
Matrices matrices_of(const at::Tensor& tensor) {
  const std::int64_t columns = tensor.size(-1);
  const bool has_rows = tensor.dim() > 1 && tensor.size(-2) > 1;
  const std::int64_t across = columns > 1 ? tensor.stride(-1) : 1;
  const std::int64_t usual = across == 1 ? columns : 1;
  return {.data = const_cast<void*>(tensor.const_data_ptr()),
          .row_stride = has_rows ? tensor.stride(-2) : usual,
          .column_stride = across,
          .batch_stride = tensor.dim() > 2 ? tensor.stride(-3) : 0,
          .is_bf16 = tensor.scalar_type() == at::kBFloat16};
}

at::Tensor as_operand(const at::Tensor& tensor) {
  const Matrices matrices = matrices_of(tensor);
  const bool is_by_rows = matrices.column_stride == 1 && matrices.row_stride >= tensor.size(-1);
  const bool is_by_columns = matrices.row_stride == 1 && matrices.column_stride >= tensor.size(-2);
  return is_by_rows || is_by_columns ? tensor : tensor.contiguous();
}

}  // namespace fulgur::detail
