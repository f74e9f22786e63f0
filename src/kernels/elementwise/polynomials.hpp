// Written by generate_polynomials.py.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace halfulp::kernels::elementwise {

/// P(v) = Σ coefficients[i]·(v - centre)^i stands for a positive function f.
template <std::size_t N>
struct Polynomial {
  double low, high, centre;
  /// In real arithmetic, |P(v) - f(v)| ≤ error·f(v) for v from `low` to `high`.
  double error;
  /// What evaluating it adds, if term i meets at most 2i + 6 roundings:
  /// Σ (2i + 6)·2^-53·|coefficients[i]|·max|v - centre|^i / min f.
  double rounding;
  std::array<double, N> coefficients;
};

/// A table that two AVX-512 registers hold.
using Entries = std::array<double, 16>;

/// Piece j is Σ coefficients[i][j]·(x - j·step)^i, for x within `radius` of j·step. `error` and `rounding`
/// are those of a `Polynomial`, for the worst piece.
template <std::size_t N>
struct Piecewise {
  double step, radius, error, rounding;
  alignas(64) std::array<Entries, N> coefficients;
};

// clang-format off
/// (exp(v) - 1) / v
inline constexpr Polynomial<10> expm1_polynomial = {
    .low = -0x1.64p-2, .high = 0x1.64p-2, .centre = 0x0p0,
    .error = 0x1.fp-50, .rounding = 0x1.4p-50,
    .coefficients =
    {0x1.0000000000006p0, 0x1.0000000000001p-1, 0x1.5555555550bb7p-3, 0x1.5555555553ccdp-5,
     0x1.1111112419791p-7, 0x1.6c16c178c62c3p-10, 0x1.a019936a2f8a1p-13, 0x1.a019b82b48e6cp-16,
     0x1.72e2a6e3b11a5p-19, 0x1.2892912d128cap-22}};

/// (exp(v) - 1) / v
inline constexpr Polynomial<6> short_expm1_polynomial = {
    .low = -0x1.64p-6, .high = 0x1.64p-6, .centre = 0x0p0,
    .error = 0x1.bp-51, .rounding = 0x1.cp-51,
    .coefficients =
    {0x1.0000000000003p0, 0x1.0000000000001p-1, 0x1.555555547a80fp-3, 0x1.55555554e7eb3p-5,
     0x1.11123ed23efd9p-7, 0x1.6c17ef2d27809p-10}};

/// ln((1 + s) / (1 - s)) / s at v = s²
inline constexpr Polynomial<7> log_polynomial = {
    .low = 0x0p0, .high = 0x1.e4p-6, .centre = 0x0p0,
    .error = 0x1.2p-52, .rounding = 0x1.bp-51,
    .coefficients =
    {0x1.0000000000001p1, 0x1.5555555552c72p-1, 0x1.999999a4661c6p-2, 0x1.2492409932c87p-2,
     0x1.c722deafb299dp-3, 0x1.7320d398e991bp-3, 0x1.58f238e962fafp-3}};

/// ln(1 + v) / v
inline constexpr Polynomial<8> log1p_polynomial = {
    .low = -0x1.08p-5, .high = 0x1.18p-5, .centre = 0x0p0,
    .error = 0x1.ap-50, .rounding = 0x1.cp-51,
    .coefficients =
    {0x1.ffffffffffff5p-1, -0x1.000000000027cp-1, 0x1.55555555f43dcp-2, -0x1.ffffffeabc139p-3,
     0x1.999983742f878p-3, -0x1.5556004a5c1c8p-3, 0x1.25111d08f16cbp-3, -0x1.fd5ad05bd98ap-4}};

/// erfc(x) exp(x²) / v at v = 1 / (x + 4)
inline constexpr Polynomial<18> erfc_polynomial = {
    .low = 0x1.8cp-5, .high = 0x1p-2, .centre = 0x1.3p-3,
    .error = 0x1.3p-47, .rounding = 0x1.cp-48,
    .coefficients =
    {0x1.4f6fcc50559f2p0, 0x1.555d8dee29453p3, 0x1.29062a4a6036cp6, 0x1.b9111c093f66ep8,
     0x1.14ee8b2c8fc8ep11, 0x1.207054e9899a3p13, 0x1.df5827cbffa75p14, 0x1.2282460c5f348p16,
     0x1.741b0d859d6fep16, -0x1.d85d93a1e7b7fp16, -0x1.9d2d9479427e8p19, -0x1.067dc091981b1p20,
     0x1.af5049ac732d9p21, 0x1.84e3a673418e3p23, -0x1.209aa50e375e5p23, -0x1.8012f3f03e02bp26,
     0x1.e9164b5910e8fp21, 0x1.16fea02fe7626p29}};

/// erf(x) / x at v = x²
inline constexpr Polynomial<30> erf_polynomial = {
    .low = 0x0p0, .high = 0x1.cp4, .centre = 0x1.cp3,
    .error = 0x1.5p-44, .rounding = 0x1.ap-47,
    .coefficients =
    {0x1.11acec28fcd5ap-2, -0x1.38c5583888264p-7, 0x1.0c149e3479c2fp-11, -0x1.fe893092e5057p-16,
     0x1.fe293dc22a1cp-20, -0x1.05c4d544febb4p-23, 0x1.10a283fd88934p-27, -0x1.1dabecbe4bdb3p-31,
     0x1.2ac4918dad37fp-35, -0x1.357b7615654bfp-39, 0x1.3b3217656b7c4p-43, -0x1.399d9e53b02d4p-47,
     0x1.2f4fedb951a59p-51, -0x1.1b94c29a283f8p-55, 0x1.fddc5851f759fp-60, -0x1.bb48a8c4a9bbbp-64,
     0x1.7883110d96a32p-68, -0x1.2bdd52e019b11p-72, 0x1.a9cb49fd80febp-77, -0x1.4453c28f277adp-81,
     0x1.2f074009db0ccp-85, -0x1.830cbf70fe7cfp-90, 0x1.925fdf5ee76c7p-97, -0x1.edbec0a22526bp-101,
     0x1.e1144dab34e0fp-103, -0x1.e73fdb4636bcep-108, -0x1.f668595e2c2ccp-113, 0x1.a58265ebd0133p-118,
     0x1.2ad626baee56ap-121, -0x1.1dc7bde230175p-126}};

/// erf(x) / x
inline constexpr Piecewise<10> erf_table = {
    .step = 0x1.6p-2, .radius = 0x1.60bp-3,
    .error = 0x1.5p-45, .rounding = 0x1.1p-50,
    .coefficients = {{
    {0x1.20dd750429ac2p0, 0x1.15e12609e6b7ap0, 0x1.f2491cd5627bap-1, 0x1.a8a126994bb14p-1,
     0x1.611065fc931p-1, 0x1.2566cae27bdc4p-1, 0x1.eebaa9dc6cd8cp-2, 0x1.a946565b2e0b6p-2,
     0x1.74537fc603d02p-2, 0x1.4afc62e19a28bp-2, 0x1.29e3fbdbb73d9p-2, 0x1.0ecf55293aee7p-2,
     0x1.f07c1eda95279p-3, 0x1.ca4b3053ea788p-3, 0x1.a98ef60693e14p-3, 0x1.8d3018d30107ep-3},
    {-0x1.607fc5571e269p-198, -0x1.ed9386e433a11p-3, -0x1.91ec1ea8feb83p-2, -0x1.b4af99acab298p-2,
     -0x1.82ad1810b71acp-2, -0x1.325ed3b639ca5p-2, -0x1.cfd13eabff83bp-3, -0x1.5e89d4ca324e7p-3,
     -0x1.0e5896d12ab15p-3, -0x1.abd653c4ba013p-4, -0x1.5aa0596684896p-4, -0x1.1e79cfc6c8292p-4,
     -0x1.e170940df1a6bp-5, -0x1.9a388f38e19cfp-5, -0x1.61b5fe591758p-5, -0x1.341f1b03cbe54p-5},
    {-0x1.812746af1dd8ep-2, -0x1.34c1617dc51a3p-2, -0x1.0f454171c713p-3, 0x1.886c324f02c0ap-6,
     0x1.ab151a7adee76p-4, 0x1.d8178527cb12fp-4, 0x1.8017a09389cd9p-4, 0x1.1539406cb1f9ap-4,
     0x1.846d86b70e4a7p-5, 0x1.13eff54260f2ap-5, 0x1.9335e7435a5a8p-6, 0x1.2f0992bf925e2p-6,
     0x1.d2d9631bbb1b7p-7, 0x1.6f30d0fb1c0ebp-7, 0x1.25fe54db4abf5p-7, 0x1.de0e20974f5a1p-8},
    {0x1.3714f1a73f199p-189, 0x1.13d021c4455f9p-3, 0x1.646158df12333p-3, 0x1.e621ab9db0f9p-4,
     0x1.3fc0da088c168p-5, -0x1.6ac393a652049p-7, -0x1.aa2cb39468e46p-6, -0x1.79fbecaa61035p-6,
     -0x1.0a0c0d517422ep-6, -0x1.5fbacc656d463p-7, -0x1.d3fe08f9ecb17p-8, -0x1.40751a08efe4cp-8,
     -0x1.c4afa67cc4bbbp-9, -0x1.48ac5b71ad70dp-9, -0x1.e8b7632b216f2p-10, -0x1.72dadc96822f1p-10},
    {0x1.ce2f1cfd32b0dp-4, 0x1.1ee1ea64de268p-4, -0x1.913489205f014p-7, -0x1.de6ccbb8dad75p-5,
     -0x1.9e43d7e438514p-5, -0x1.698e747d52bc9p-6, -0x1.1403dd8ddfe73p-9, 0x1.30f8e74a2994ep-8,
     0x1.355524377563dp-8, 0x1.ab06ccd53a6f2p-9, 0x1.0c8821743bf9cp-9, 0x1.5237a072e650dp-10,
     0x1.b6d7fa9de1721p-11, 0x1.263076ff6292cp-11, 0x1.96347e9ba8863p-12, 0x1.1fb188b81a1acp-12},
    {-0x1.09c7b018ded58p-182, -0x1.6ca128a88277dp-5, -0x1.5ee600aa924b8p-5, -0x1.318b7abc87b51p-7,
     0x1.dbc142f11dff6p-7, 0x1.004aa3ce00b2ep-6, 0x1.e02ba961c30f4p-8, 0x1.5448880d3b386p-10,
     -0x1.767b371301a7dp-11, -0x1.b70217d89c1d6p-11, -0x1.26b2bb89ec944p-11, -0x1.619a8f2e08c2fp-12,
     -0x1.a8ccafa5905b4p-13, -0x1.07478385a7914p-13, -0x1.519e9f7193a12p-14, -0x1.be5c4193b714ap-15},
    {-0x1.b8260b59fae03p-6, -0x1.865e97d7f9effp-7, 0x1.88368427b8b33p-7, 0x1.0fef4f077f721p-6,
     0x1.6c4a076880ec1p-8, -0x1.96f24c30327f1p-9, -0x1.03b92a742eeeep-8, -0x1.dc16484662b09p-10,
     -0x1.679b1279de232p-12, 0x1.b6cdf641c0018p-14, 0x1.157c96f15bf2ep-13, 0x1.6451371ed3e8ap-14,
     0x1.985b8f1b796a3p-15, 0x1.d6c861dba5209p-16, 0x1.18963533e7897p-16, 0x1.5a4384cf0e0bep-17},
    {0x1.282e4407c840dp-177, 0x1.5c4a4bd4b57e7p-7, 0x1.c51952d92295bp-8, -0x1.57089fea5792fp-9,
     -0x1.4c8819a6c8a9ep-8, -0x1.d95156dc1459ap-10, 0x1.5b089aa54ce2dp-11, 0x1.c45eff41dc274p-11,
     0x1.791d42f8b3916p-12, 0x1.025f5c42c5142p-14, -0x1.0af63711a1f4p-16, -0x1.3c27faf7068d9p-16,
     -0x1.7dffda65b1975p-17, -0x1.a306d681be629p-18, -0x1.d220cd3fbde2ap-19, -0x1.0c9a31f889b6ap-19},
    {0x1.523b457dd326bp-8, 0x1.77f0a5640f9d1p-10, -0x1.be1a86e67623ap-9, -0x1.4ceb4268e427dp-9,
     0x1.2b0d96c41c911p-11, 0x1.565a54548fb11p-10, 0x1.b87ce994bb017p-12, -0x1.3209fed5fdabdp-13,
     -0x1.54e4367ea8f1ap-13, -0x1.eb9b8094394e2p-15, -0x1.186e2ac750dedp-17, 0x1.42b18460dae0ap-19,
     0x1.4483fdb1aee88p-19, 0x1.6f377eeaa8788p-20, 0x1.83593dc5a2ffcp-21, 0x1.a1c3661a5edffp-22},
    {-0x1.8fff1134f366bp-174, -0x1.022fe07f18c8p-9, -0x1.7529dac00754bp-11, 0x1.08fdcd20699b9p-10,
     0x1.754a9cda87bf6p-11, -0x1.52fd8af920281p-13, -0x1.32becb28ba5a4p-12, -0x1.294c374d39d2ep-14,
     0x1.12dba7f0dcd4dp-15, 0x1.bbc1ddbaa0fb2p-16, 0x1.03f01cadd8ba3p-17, 0x1.a7f283162bbefp-21,
     -0x1.79e312c9e68a4p-22, -0x1.2c5c875b68da6p-22, -0x1.3d4d90665767fp-23, -0x1.43742061d6bcp-24}}}};

/// erfc(x)
inline constexpr Piecewise<12> erfc_table = {
    .step = 0x1p-2, .radius = 0x1.008p-3,
    .error = 0x1.fp-48, .rounding = 0x1.fp-48,
    .coefficients = {{
    {0x1p0, 0x1.728558ee694fcp-1, 0x1.eb02147ce245cp-2, 0x1.27c6d14c5e341p-2,
     0x1.4226162fbddd5p-3, 0x1.3bcd133aa0ffcp-4, 0x1.15aaa8ec85205p-5, 0x1.b4be201caa4b4p-7,
     0x1.328f5ec350e67p-8, 0x1.7f713f9cc9783p-10, 0x1.aab859b20ac9dp-12, 0x1.a609f7584d32bp-14,
     0x1.729df6503422fp-16, 0x1.20c1303550f19p-18, 0x1.8ef2a9a18d86ap-21, 0x1.e87470e4f422bp-24},
    {-0x1.20dd750429b6dp0, -0x1.0f5d1602f7e41p0, -0x1.c1efca49a5011p-1, -0x1.492e42d78d2c5p-1,
     -0x1.a911f096fbc26p-2, -0x1.e4652fadcb6b2p-3, -0x1.e723726b824a7p-4, -0x1.b055303221013p-5,
     -0x1.529b9e8cf9a1ep-6, -0x1.d4143a9dfe96fp-8, -0x1.1d83170fbf708p-9, -0x1.3360ccd23db3dp-11,
     -0x1.2408e9ba3324bp-13, -0x1.e9b5e8d00cd6bp-16, -0x1.6a597219a92dbp-18, -0x1.d9371e2ff7e1dp-21},
    {0x1.6f16f7731dd29p-63, 0x1.0f5d1602f7d92p-2, 0x1.c1efca49a4f9dp-2, 0x1.edc5644353c65p-2,
     0x1.a911f096fbc99p-2, 0x1.2ebf3dcc9f24ep-2, 0x1.6d5a95d0a1b28p-3, 0x1.7a4a8a2bdcd7bp-4,
     0x1.529b9e8cf9a07p-5, 0x1.074b60f8df407p-6, 0x1.64e3dcd3af689p-8, 0x1.a6a519a114ep-10,
     0x1.b60d5e974c5fdp-12, 0x1.8de3cd29099b9p-14, 0x1.3d0e43d6734adp-16, 0x1.bba3ac4cf9707p-19},
    {0x1.812746b03792fp-2, 0x1.3c974458cbaa9p-2, 0x1.2bf531866dbfp-3, -0x1.b6e8591f64c41p-6,
     -0x1.1b614b0f520d7p-3, -0x1.571d01c5c552p-3, -0x1.1c2a02beb6ec4p-3, -0x1.7148c3d57ca42p-4,
     -0x1.8b0ae3a4789a5p-5, -0x1.63ef61e8237c1p-6, -0x1.119da0c46bd06p-7, -0x1.69cf466ccdcp-9,
     -0x1.9db74b1d21f5dp-11, -0x1.9aa489e3d5797p-13, -0x1.62ccea63d511ep-15, -0x1.0b6a7b0f11416p-17},
    {-0x1.6d7508cfc4bep-54, -0x1.040e8a6d4330cp-3, -0x1.76f27de7df3b6p-3, -0x1.349b5eaa2af49p-3,
     -0x1.1b614b0fa76d8p-4, 0x1.93a9a7ba18cb4p-8, 0x1.6d5a95d0e224cp-5, 0x1.8a0da5433ea0ep-5,
     0x1.1a2c59757f1f4p-5, 0x1.38a983276507fp-6, 0x1.1a89b97cbe93dp-7, 0x1.ab0c273ab4923p-9,
     0x1.11c85b1ed81f3p-10, 0x1.2c7d5ef106302p-12, 0x1.1c07721b6b8b5p-14, 0x1.d06f585f9dba4p-17},
    {-0x1.ce2f219fe7748p-4, -0x1.47e5cfed11bacp-4, -0x1.dfeeb599a0341p-8, 0x1.b42a188f2f204p-5,
     0x1.1b614b0e12157p-4, 0x1.8281ce0abd2ffp-5, 0x1.e72372714f319p-7, -0x1.b22257d328f55p-8,
     -0x1.ace7404c1a462p-7, -0x1.5d3b17be1244cp-7, -0x1.90e81286aec03p-8, -0x1.693596069eac7p-9,
     -0x1.0a7b5543bf03ep-10, -0x1.490a4d1b93c8fp-12, -0x1.586bafc2cfac3p-14, -0x1.3436bca737235p-16},
    {0x1.fd7208370797ep-47, 0x1.4c0b242f4a436p-5, 0x1.99f13a7257547p-5, 0x1.b8477a2804d78p-6,
     -0x1.2e459fb5e96fdp-8, -0x1.5d00034f4b1d9p-6, -0x1.3ca3d7b759f1dp-6, -0x1.25b379be471c2p-7,
     -0x1.e193610d63138p-12, 0x1.7cae0e81baf6ep-9, 0x1.6ecdc02ad638ep-9, 0x1.b2755c1c0195ep-10,
     0x1.82f2350e46a29p-11, 0x1.145464204aabp-12, 0x1.46153efeaf7abp-14, 0x1.4357b5e3ca426p-16},
    {0x1.b82ce1db4d0e3p-6, 0x1.08d943fbe201cp-6, -0x1.623c663303513p-8, -0x1.2e0af8f1c318ep-6,
     -0x1.f096f7da608cap-7, -0x1.db43c6a9c8829p-9, 0x1.36d733839f238p-8, 0x1.8d10f605e43cp-8,
     0x1.bae0abe546328p-9, 0x1.5f8327fddaf4cp-11, -0x1.1c60ffdacecfbp-11, -0x1.52b6260239082p-11,
     -0x1.998b4ea42593bp-12, -0x1.647f7a8a86c4p-13, -0x1.e8280280885cfp-15, -0x1.110de01532d96p-16},
    {-0x1.21e448387eaap-40, -0x1.3db4f5378bd09p-7, -0x1.493bec9212a5ep-7, -0x1.2db61da3bd9bp-9,
     0x1.390e86d707802p-8, 0x1.756672b243f39p-8, 0x1.35b06b4e2d96fp-9, -0x1.7eba593bc957ap-11,
     -0x1.a113e95d5072ap-10, -0x1.06041a50bc916p-10, -0x1.1158212066e38p-12, 0x1.755680f07e90ap-14,
     0x1.1aa726cf278fdp-13, 0x1.5676108219fp-14, 0x1.1f63c23334cb6p-15, 0x1.75662b6b4b606p-17},
    {-0x1.5659c8e358f35p-8, -0x1.555c18e4ef556p-9, 0x1.1c177a87d0bb5p-9, 0x1.040dc30df8d16p-8,
     0x1.ee26345b5661fp-10, -0x1.cc2222f8221dap-11, -0x1.c030b4d831d07p-10, -0x1.d4c5304001464p-11,
     0x1.a45a09227e3a1p-15, 0x1.83487e553cdf2p-12, 0x1.066bf95f34202p-12, 0x1.2abbe5cb01897p-14,
     -0x1.d26b79965043dp-17, -0x1.b2b3078914fe4p-16, -0x1.0131da243873fp-16, -0x1.99fabedef8a3ep-18},
    {0x1.cde9dc8d651ccp-36, 0x1.e2606be1cb5bcp-10, 0x1.9905f18d340abp-10, -0x1.7bc0752326b6dp-13,
     -0x1.3f03b78cdfcd8p-10, -0x1.9ebb7c318646fp-11, 0x1.7692aacb19b03p-14, 0x1.cce87fd13c40dp-12,
     0x1.134eb75d056fap-12, 0x1.a3e2f1692880ap-17, -0x1.47c9df359616ep-14, -0x1.ccec6aad4abe8p-15,
     -0x1.0851a05bd5112p-16, 0x1.2ce5ade98338cp-19, 0x1.361710afa4d53p-18, 0x1.5df319ba80acfp-19},
    {0x1.bcf71c57ae4bbp-11, 0x1.6109e00028062p-12, -0x1.03f3c9ad96d65p-11, -0x1.44291c2662553p-11,
     -0x1.597095e5934e9p-14, 0x1.520940379c125p-12, 0x1.079ec9050da69p-12, 0x1.1bb7adca04571p-18,
     -0x1.b081d6d62d541p-14, -0x1.0d495505ca288p-14, -0x1.415cc04a90e2ep-18, 0x1.0853e1d51989dp-16,
     0x1.64f639d93d4a5p-17, 0x1.76ae8ebf87155p-19, -0x1.e7e7c7bd102ep-22, -0x1.9bc1d1608af77p-21}}}};

/// 2^(j/16), rounded
alignas(64) inline constexpr Entries powers_of_two =
    {0x1p0, 0x1.0b5586cf9890fp0, 0x1.172b83c7d517bp0, 0x1.2387a6e756238p0,
     0x1.306fe0a31b715p0, 0x1.3dea64c123422p0, 0x1.4bfdad5362a27p0, 0x1.5ab07dd485429p0,
     0x1.6a09e667f3bcdp0, 0x1.7a11473eb0187p0, 0x1.8ace5422aa0dbp0, 0x1.9c49182a3f09p0,
     0x1.ae89f995ad3adp0, 0x1.c199bdd85529cp0, 0x1.d5818dcfba487p0, 0x1.ea4afa2a490dap0};

/// 20/n, rounded, at n mod 16, for n from 15 to 30
alignas(64) inline constexpr Entries inverses =
    {0x1.4p0, 0x1.2d2d2d2d2d2d3p0, 0x1.1c71c71c71c72p0, 0x1.0d79435e50d79p0,
     0x1p0, 0x1.e79e79e79e79ep-1, 0x1.d1745d1745d17p-1, 0x1.bd37a6f4de9bdp-1,
     0x1.aaaaaaaaaaaabp-1, 0x1.999999999999ap-1, 0x1.89d89d89d89d9p-1, 0x1.7b425ed097b42p-1,
     0x1.6db6db6db6db7p-1, 0x1.611a7b9611a7cp-1, 0x1.5555555555555p-1, 0x1.5555555555555p0};

/// -ln(inverses[j]), rounded
alignas(64) inline constexpr Entries logarithms =
    {-0x1.c8ff7c79a9a22p-3, -0x1.4cd6b97964179p-3, -0x1.af8e8210a4161p-4, -0x1.a431d5bcc193p-5,
     0x0p0, 0x1.8fb063ef2c7f1p-5, 0x1.8663f793c46c9p-4, 0x1.1e3b825dd05edp-3,
     0x1.7565011e49675p-3, 0x1.c8ff7c79a9a2p-3, 0x1.0ca937be1b9dbp-2, 0x1.334e9e47d07f6p-2,
     0x1.588c2d913348fp-2, 0x1.7c7b282d0d46ap-2, 0x1.9f323ecbf984dp-2, -0x1.269621134db91p-2};
// clang-format on

}  // namespace halfulp::kernels::elementwise
