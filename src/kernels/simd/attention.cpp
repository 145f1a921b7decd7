// Attention without dropout, whose products LibTorch leaves to MKL. The scores of a block of queries stay in the cache,
// and the backward pass computes them again.
#include <ATen/ExpandUtils.h>

#include "kernels/product.h"
#include "kernels/scratch.h"

#define HWY_TARGET_INCLUDE "kernels/simd/attention.cpp"
#include "kernels/simd/entries.h"
#include "kernels/simd/softmax.h"

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::HWY_NAMESPACE {
namespace {

/// Some queries of one head, and how many keys they see.
struct Block {
  Index sample;
  Index head;
  Index first;
  Index queries;
  Index keys;
};

/// The tensors are [samples, heads, tokens, width]. Several heads of the queries may share one of the keys and values.
class Attention {
 public:
  static bool takes(const Tensor& query, const Tensor& key, const Tensor& value, double dropout, const Tensor& mask) {
    const auto has_rows = [](const Tensor& one) {
      return one.dim() == 4 && one.stride(3) == 1 && one.stride(2) >= one.size(3);
    };
    if (query.scalar_type() != at::kFloat || !have_tuned_type(query, key, value, mask) || dropout != 0 ||
        !has_rows(query) || !has_rows(key) || !has_rows(value) || key.sizes() != value.sizes() ||
        key.size(0) != query.size(0) || query.size(1) % key.size(1) != 0 || key.size(3) != query.size(3))
      return false;
    return !mask.defined() || ((mask.dim() == 2 || mask.dim() == 4) && mask.size(-1) == key.size(2) &&
                               mask.stride(-1) == 1 && at::is_expandable_to(mask.sizes(), score_sizes(query, key)));
  }

  Attention(const Tensor& query, const Tensor& key, bool is_causal, const Tensor& mask, std::optional<double> scale)
      : width(query.size(3)),
        stride(round_up(key.size(2), lanes)),
        scale(static_cast<float>(scale.value_or(1 / std::sqrt(static_cast<double>(width))))),
        query_(query),
        key_(key),
        mask_(mask.defined() ? mask.expand(score_sizes(query, key)) : mask),
        is_causal_(is_causal),
        group_(query.size(1) / key.size(1)),
        block_(std::min<Index>(query.size(2), is_causal || stride > 512 ? 64 : 128)) {}

  /// Calls `body(block, scores, spare)` with the scaled and masked scores, and as much memory again. The blocks of one
  /// head of the keys come in order, on one thread.
  void for_blocks(const auto& body) const {
    const Index queries = query_.size(2);
    const Index heads = key_.size(1);
    const Index grain = divide_up(elements_for_a_thread, group_ * (queries + 4) * (stride + width) * 2);
    parallel_for(key_.size(0) * heads, grain, [&](Index begin, Index end) {
      const Scratch scores(block_ * stride);
      const Scratch spare(block_ * stride);
      for (Index next = begin * group_; next < end * group_; ++next) {
        for (Index first = 0; first < queries; first += block_) {
          const Index count = std::min(block_, queries - first);
          const Index keys = is_causal_ ? std::min(first + count, key_.size(2)) : key_.size(2);
          const Block block{next / (heads * group_), next % (heads * group_), first, count, keys};
          score(block, scores.data());
          body(block, scores.data(), spare.data());
        }
      }
    });
  }

  /// The block's part of a tensor that has a row for each query, or for each key.
  static Matrices by_query(const Tensor& tensor, const Block& block) {
    return rows_of(tensor, block.sample, block.head).from(0, block.first, 0);
  }
  Matrices by_key(const Tensor& tensor, const Block& block) const {
    return rows_of(tensor, block.sample, block.head / group_);
  }
  static float* row_of(const Tensor& tensor, const Block& block, Index row) {
    return static_cast<float*>(by_query(tensor, block).from(0, row, 0).data);
  }

  /// The three products of attention. `scores` has a row for each query of the block, and a column for each key.
  void compare(const Block& block, const Tensor& of_queries, const Tensor& of_keys, float* scores) const {
    multiply({1,
              block.queries,
              block.keys,
              width,
              by_query(of_queries, block),
              by_key(of_keys, block).transposed(),
              {scores, stride}});
  }
  void sum_over_keys(const Block& block, float* scores, const Tensor& of_keys, const Tensor& result) const {
    multiply({1, block.queries, width, block.keys, {scores, stride}, by_key(of_keys, block), by_query(result, block)});
  }
  // NOLINTNEXTLINE(readability-non-const-parameter): `Matrices` may be written to
  void add_over_queries(const Block& block, float* scores, const Tensor& of_queries, const Tensor& result) const {
    const Matrices by_queries{scores, stride};
    multiply({1,
              block.keys,
              width,
              block.queries,
              by_queries.transposed(),
              by_query(of_queries, block),
              by_key(result, block),
              {},
              /*accumulates=*/true});
  }

  Index width;
  /// From one row of scores to the next.
  Index stride;
  float scale;

 private:
  static std::array<Index, 4> score_sizes(const Tensor& query, const Tensor& key) {
    return {query.size(0), query.size(1), query.size(2), key.size(2)};
  }

  static Matrices rows_of(const Tensor& tensor, Index sample, Index head) {
    const at::IntArrayRef strides = tensor.strides();
    return {const_cast<float*>(reading<float>(tensor)) + sample * strides[0] + head * strides[1], strides[2]};
  }

  void score(const Block& block, float* scores) const {
    compare(block, query_, key_, scores);
    for (Index row = 0; row < block.queries; ++row, scores += stride) {
      const float* const mask = mask_.defined() ? row_of(mask_, block, row) : nullptr;
      const Index seen = is_causal_ ? block.first + row + 1 : block.keys;
      for_vectors(0, block.keys, [&, factor = all(scale)](Index i, auto part) {
        const Vector score = hn::MulAdd(load(scores + i, part), factor, mask ? load(mask + i, part) : all(0));
        store(only(First{std::clamp<Index>(seen - i, 0, lanes)}, score, -infinity), scores + i, part);
      });
    }
  }

  const Tensor& query_;
  const Tensor& key_;
  Tensor mask_;
  bool is_causal_;
  Index group_;
  Index block_;
};

/// With the tokens before the heads in memory, as LibTorch's has them.
Tensor by_tokens(at::IntArrayRef sizes) {
  at::DimVector swapped(sizes);
  std::swap(swapped[1], swapped[2]);
  return empty_on_cpu(swapped, at::kFloat).transpose(1, 2);
}

bool attend(Results& results, const Tensor& query, const Tensor& key, const Tensor& value, double dropout,
            bool is_causal, const Tensor& mask, std::optional<double> scale) {
  if (!Attention::takes(query, key, value, dropout, mask)) return false;
  // LibTorch's threads can share one head.
  if (2 * key.size(0) * key.size(1) < team_size()) return false;
  const Tensor output = at::empty_like(query);
  if (output.stride(3) != 1 || output.stride(2) < output.size(3)) return false;
  const Tensor log_sums = by_tokens(query.sizes().slice(0, 3));
  const Attention attention(query, key, is_causal, mask, scale);
  attention.for_blocks([&](const Block& block, float* scores, float* /*spare*/) {
    for (Index row = 0; row < block.queries; ++row) {
      float* const one = scores + row * attention.stride;
      *Attention::row_of(log_sums, block, row) = softmax_row(one, one, block.keys, /*is_safe=*/true);
    }
    attention.sum_over_keys(block, scores, value, output);
  });
  results.add_ready(output);
  results.add_ready(log_sums);
  return true;
}

bool attend_backward(Results& results, const Tensor& given_grad, const Tensor& query, const Tensor& key,
                     const Tensor& value, const Tensor& output, const Tensor& log_sums, double dropout, bool is_causal,
                     const Tensor& mask, std::optional<double> scale) {
  if (!Attention::takes(query, key, value, dropout, mask) || !have_tuned_type(query, given_grad, output, log_sums) ||
      given_grad.sizes() != query.sizes() || output.sizes() != query.sizes() || output.stride(3) != 1 ||
      log_sums.sizes() != query.sizes().slice(0, 3))
    return false;
  const bool has_rows = given_grad.stride(3) == 1 && given_grad.stride(2) >= given_grad.size(3);
  const Tensor grad = has_rows ? given_grad : given_grad.clone(at::MemoryFormat::Contiguous);
  const Tensor query_grad = by_tokens(query.sizes());
  const Tensor key_grad = by_tokens(key.sizes()).zero_();
  const Tensor value_grad = by_tokens(value.sizes()).zero_();
  const Attention attention(query, key, is_causal, mask, scale);
  attention.for_blocks([&](const Block& block, float* shares, float* score_grads) {
    attention.compare(block, grad, value, score_grads);
    for (Index row = 0; row < block.queries; ++row) {
      const auto row_of = [&](const Tensor& tensor) { return Attention::row_of(tensor, block, row); };
      const Vector log_sum = all(*row_of(log_sums));
      const Vector mean = all(dot(row_of(grad), row_of(output), attention.width));
      for_vectors(row * attention.stride, row * attention.stride + block.keys, [&](Index i, auto part) {
        const Vector share = exp(load(shares + i, part) - log_sum);
        store(share, shares + i, part);
        store(share * (load(score_grads + i, part) - mean) * all(attention.scale), score_grads + i, part);
      });
    }
    attention.add_over_queries(block, shares, grad, value_grad);
    attention.add_over_queries(block, score_grads, query, key_grad);
    attention.sum_over_keys(block, score_grads, key, query_grad);
  });
  for (const Tensor& result : {query_grad, key_grad, value_grad}) results.add_ready(result);
  return true;
}

}  // namespace

void add_attention() {
  if (!onednn()) return;
  add_override("aten::_scaled_dot_product_flash_attention_for_cpu", boxed<attend>);
  add_override("aten::_scaled_dot_product_flash_attention_for_cpu_backward", boxed<attend_backward>);
}

}  // namespace fulgur::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
