#include "check/regions/packing.hpp"

#include <sstream>

#include <boost/iostreams/device/array.hpp>
#include <boost/iostreams/stream.hpp>
#include <cereal/archives/binary.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/vector.hpp>

#include "check/hypotheses.hpp"
#include "check/report/schema.hpp"
#include "io/model.hpp"
#include "io/tensor_file.hpp"
#include "tensor/views.hpp"

namespace halfulp::checking {

/// Elements that only repeat are stored once.
struct PackedTensor {
  TensorType distinct;
  Shape shape;
  std::string bytes;
};

HALFULP_FIELDS(PackedTensor, distinct, shape, bytes)
HALFULP_FIELDS(NodeStorage, dtype, ends_wide, is_result, is_scaled, coarsest)
HALFULP_FIELDS(RecipeRole, number, carries_errors, follows_data, before_reduction, may_be_regrouped,
               is_rounded_result)
HALFULP_FIELDS(NodeFacts, origin, name, storage, is_backward, is_deep, is_all_f64, is_computed, is_cast,
               is_product, cut, whole, start, role)
HALFULP_FIELDS(TileClaim, node, dtype, is_gradient, is_output, whole, start)
HALFULP_FIELDS(Norms, size, local, inherited, total)
HALFULP_FIELDS(Judgement, finding, flips, kinks, has_unfollowed_flips, may_branch, midpoints, numbers,
               has_nan, passes_as_zero, is_lost_in_rounding, is_narrow, is_not_fused, norms, location, kept)
BOOST_DESCRIBE_STRUCT(Location, (), (by_axis, cells))

}  // namespace halfulp::checking

namespace cereal {

template <class Archive, class Struct>
  requires boost::describe::has_describe_members<Struct>::value
void serialize(Archive& archive, Struct& structure) {
  halfulp::io::for_each_field(structure, [&](const char*, const char*, auto& field) { archive(field); });
}

/// cereal's own calls `emplace()`, which Clang refuses for a nested structure with default values.
template <class Archive, class T>
void serialize(Archive& archive, std::optional<T>& optional) {
  bool has_value = optional.has_value();
  archive(has_value);
  if (has_value && !optional) optional = T{};
  if (has_value) archive(*optional);
}

}  // namespace cereal

namespace halfulp::checking {
namespace {

using Tensors = std::vector<std::optional<PackedTensor>>;

template <class... Parts>
std::string packed(const Parts&... parts) {
  std::ostringstream stream;
  cereal::BinaryOutputArchive{stream}(parts...);
  return std::move(stream).str();
}

class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : stream_(bytes.data(), bytes.size()), archive_(stream_) {}

  template <class... Parts>
  void operator()(Parts&... parts) try {
    archive_(parts...);
  } catch (const cereal::Exception&) {
    throw UsageError("these bytes are no whole job of check, nor its result; pass them on unchanged");
  }
  bool is_done() { return stream_.peek() == EOF; }

  void require_version() {
    std::array<char, 32> version{};
    stream_.read(version.data(), version.size());
    if (version != own_version())
      throw UsageError("the executor runs another version of halfulp than " HALFULP_VERSION
                       ", or has changed a job; install the same one on every worker");
  }
  static std::array<char, 32> own_version() { return {"halfulp " HALFULP_VERSION}; }

 private:
  boost::iostreams::stream<boost::iostreams::array_source> stream_;
  cereal::BinaryInputArchive archive_;
};

std::string header() { return {Unpacker::own_version().data(), Unpacker::own_version().size()}; }

std::optional<PackedTensor> packed_tensor(const std::optional<Tensor>& x) {
  if (!x) return {};
  const Tensor distinct = unrepeated(*x).contiguous();
  return PackedTensor{distinct.type(), x->shape(), std::string(io::bytes_in(distinct))};
}

std::vector<Regions::Read> readers_of(Tensors tensors) {
  std::vector<Regions::Read> readers(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::optional<PackedTensor> x = std::exchange(tensors[i], {});
    if (!x) continue;
    readers[i] = [tensor = broadcasted(Tensor::copy_of(x->distinct, std::as_bytes(std::span(x->bytes))),
                                       x->shape)] { return tensor; };
  }
  return readers;
}

}  // namespace

std::string packed_options(const CheckOptions& options) {
  return header() + packed(options.profile.data().json, options.seed, options.precision,
                           options.largest_value, options.execution.kernels, options.execution.threads);
}

std::string packed_regions(const Regions& regions, const Uncut& uncut) {
  Tensors leaves, supplied, uncuts;
  for (const Regions::Read& read : regions.leaves)
    leaves.push_back(read ? packed_tensor(read()) : std::nullopt);
  for (std::size_t claim = 0; claim < regions.claims.size(); ++claim) {
    supplied.push_back(packed_tensor(regions.supplied[claim]()));
    uncuts.push_back(packed_tensor(uncut(claim)));
  }
  return packed(io::without_rules(regions.network), regions.facts, regions.claims, regions.is_small,
                regions.affords_ideal, leaves, supplied, uncuts);
}

void for_each_packed(std::string_view job,
                     const std::function<void(const Regions&, const Uncut&, const CheckOptions&)>& visit) {
  Unpacker unpack(job);
  unpack.require_version();
  CheckOptions options;
  std::string profile;
  unpack(profile, options.seed, options.precision, options.largest_value, options.execution.kernels,
         options.execution.threads);
  options.profile = Profile::from_json(profile);
  while (!unpack.is_done()) {
    std::string network;
    unpack(network);
    Regions regions{io::parse_network(io::bytes_of(std::move(network), "a job of check"))};
    Tensors leaves, supplied, uncuts;
    unpack(regions.facts, regions.claims, regions.is_small, regions.affords_ideal, leaves, supplied, uncuts);
    regions.leaves = readers_of(std::move(leaves));
    regions.supplied = readers_of(std::move(supplied));
    const std::vector<Regions::Read> uncut = readers_of(std::move(uncuts));
    visit(
        regions,
        [&](std::size_t claim) { return uncut[claim] ? std::optional(uncut[claim]()) : std::nullopt; },
        options);
  }
}

std::string packed_judgements(const std::vector<Judgement>& judgements) {
  return header() + packed(judgements);
}

std::vector<Judgement> unpacked_judgements(std::string_view bytes) {
  Unpacker unpack(bytes);
  unpack.require_version();
  std::vector<Judgement> judgements;
  unpack(judgements);
  return judgements;
}

}  // namespace halfulp::checking
