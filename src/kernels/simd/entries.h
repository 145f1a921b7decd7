// What the sources of this folder define for each instruction set. It needs no guard, since only they include it.
#include "kernels/matrices.h"
#include "kernels/simd/vectors.h"

namespace fulgur::detail::HWY_NAMESPACE {

void add_activations();
void add_adam();
void add_attention();
void add_batch_norm();
void add_bernoulli();
void add_convolution();
void add_cross_entropy();
void add_embedding();
void add_masking();
void add_max_pool();
void add_resampling();
void add_softmax();
void add_sum();
void multiply_small(const Product& product);

}  // namespace fulgur::detail::HWY_NAMESPACE
