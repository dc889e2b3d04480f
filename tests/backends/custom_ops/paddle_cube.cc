// The operator `cube` for Paddle. These two headers compile far sooner than paddle/extension.h.
#include "paddle/phi/api/ext/op_meta_info.h"
#include "paddle/phi/api/include/api.h"

static std::vector<paddle::Tensor> Cube(const paddle::Tensor& x) {
  auto y = paddle::experimental::empty_like(x);
  const float* from = x.data<float>();
  float* to = y.data<float>();
  for (int64_t i = 0; i < x.numel(); i++) to[i] = from[i] * from[i] * from[i];
  return {y};
}

PD_BUILD_OP(cube).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(Cube));
