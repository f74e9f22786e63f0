#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include <halfulp/graph.hpp>

// A loop that reads x[i] gives x one term for each read, and by the rules each is as large as x. This finds
// such values, so that the sweep can sum the reads' own cotangents instead.
namespace halfulp {

/// Some elements of a value, by their row-major positions in it.
struct Part {
  std::int64_t offset;
  Shape shape;
  Strides strides;
};

/// A slice or a gather that is reached from its source through slices, reshapes and permutations alone.
struct Read {
  std::vector<NodeId> path;  ///< from the read back to the source, which is left out
  Part part;                 ///< what a slice takes, or what a gather picks from

  NodeId node() const { return path.front(); }
};

/// One term of a fan-in, as the reads that it is the sum of. An ordinary term has none.
using Term = std::vector<Read>;

/// The terms of each value whose fan-in is far cheaper from its reads, in the order of their arrival.
using ReadSources = std::map<NodeId, std::vector<Term>>;

/// `leads` has an entry for each node up to the last seed: whether its terms are computed.
ReadSources find_read_sources(const Graph& graph, std::span<const NodeId> seeds,
                              const std::vector<bool>& leads);

/// The bits of the fan-in that the rules would give `source`, in time and memory that grow as the reads do.
/// `ordinary` has a value for each ordinary term.
Value sum_of_reads(const Value& source, std::span<const Term> terms, const Values& ordinary,
                   const std::function<Value(NodeId read)>& cotangent_of);

}  // namespace halfulp
