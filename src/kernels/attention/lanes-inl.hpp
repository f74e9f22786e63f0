// The vector of doubles that attention is written in. Included once for each Highway target.
#if defined(HALFULP_ATTENTION_LANES) == defined(HWY_TARGET_TOGGLE)
#ifdef HALFULP_ATTENTION_LANES
#undef HALFULP_ATTENTION_LANES
#else
#define HALFULP_ATTENTION_LANES
#endif

#include "kernels/attention/problem.hpp"
#include "kernels/elementwise/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::attention::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
namespace vectors = elementwise::HWY_NAMESPACE;
using vectors::all;
using vectors::d;
using vectors::infinity;
using vectors::Mask;
using vectors::V;

inline constexpr auto lanes = static_cast<int64_t>(vectors::lanes);
static_assert(most_lanes % lanes == 0);

HWY_INLINE V load(const double* from) { return hn::LoadU(d, from); }
HWY_INLINE void store(V x, double* to) { hn::StoreU(x, d, to); }
HWY_INLINE void add_to(double* sum, V term) { store(load(sum) + term, sum); }
HWY_INLINE double total_of(V x) { return hn::GetLane(hn::SumOfLanes(d, x)); }
HWY_INLINE double largest_of(V x) { return hn::GetLane(hn::MaxOfLanes(d, x)); }
HWY_INLINE V index(int64_t i) { return all(static_cast<double>(i)); }

}  // namespace halfulp::kernels::attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
