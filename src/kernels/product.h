// The matrix product, on which convolutions and attention are built too.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/onednn.h"

namespace fulgur::detail {

/// Null if Fulgur was built without oneDNN.
const OnednnPlugin* onednn();

/// It needs oneDNN. It shares the work among LibTorch's threads, unless it is called from such a share. The bits depend
/// only on the shapes, the strides, the processor and the number of threads.
void multiply(const Product& product);

/// Whether LibTorch is the faster for it.
bool is_thin(const Product& product);

/// The last two dimensions of a tensor, with the one before them as the batch.
Matrices matrices_of(const at::Tensor& tensor);
/// `tensor`, or a copy if a product can't read it as it lies.
at::Tensor as_operand(const at::Tensor& tensor);

}  // namespace fulgur::detail
