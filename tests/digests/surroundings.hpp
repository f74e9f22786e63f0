// What the pinned cases put around the operation that they pin. These lists are test data and stay as they
// are: a new operation or format gets a digest without being in them, and so changes no other digest.
#pragma once

#include <string_view>

#include <halfulp/dtype.hpp>

namespace halfulp::surroundings {

inline constexpr DType small_floats[] = {f8e4m3fn, f8e5m2};

inline constexpr std::string_view operations =
    "neg abs recip sqrt rsqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh "
    "atanh sigmoid erf erfc sign floor ceil trunc round isnan isinf invert add sub mul div pow maximum "
    "minimum mod fmod equal not_equal less less_equal greater greater_equal bit_and bit_or bit_xor "
    "shift_left shift_right whole_pow where cast add_all step stop_gradient clip relu leaky_relu softplus "
    "scaled_softplus log_sigmoid silu swish gelu gelu_tanh elu selu celu hard_sigmoid hard_swish mish "
    "softsign thresholded_relu shrink prelu swiglu scaled_swiglu geglu geglu_tanh softmax safe_softmax "
    "log_softmax atan2 hypot logaddexp lgamma digamma norm variance standard_deviation logsumexp log_sum "
    "cumprod logcumsumexp scaled_matmul_add binary_cross_entropy binary_cross_entropy_with_logits "
    "mse_loss l1_loss inverse_deviation lp_norm lp_normalize sum mean prod max min scatter_mean "
    "pow_integer argmax argmin argsort dot cumsum reshape permute broadcast slice flip pad concat split "
    "stack tile unfold fold triangle top_k gather gather_elements scatter scatter_add scatter_prod "
    "scatter_max scatter_min update_slice matmul matmul_add linear bias_add einsum rms_norm "
    "rms_norm_matmul layer_norm group_norm group_norm_silu batch_norm batch_norm_inference running_mean "
    "running_variance mean_variance_norm local_response_norm conv_silu lp_pool conv conv_transpose "
    "max_pool max_pool_indices avg_pool global_pool upsample_nearest rope attention attention_scores "
    "cached_attention cache_write cross_entropy dense_cross_entropy nll_loss resize_linear resize_cubic "
    "grid_sample affine_grid deform_conv roi_align rnn gru lstm linear_attention rotary_embedding dft "
    "stft arithmetic_sequence ";

}  // namespace halfulp::surroundings
