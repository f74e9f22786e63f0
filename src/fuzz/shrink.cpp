#include "fuzz/case.hpp"

#include <rapidcheck/Seq.h>
#include <rapidcheck/Shrinkable.h>
#include <rapidcheck/seq/Create.h>
#include <rapidcheck/shrinkable/Create.h>
#include <rapidcheck/shrinkable/Operations.h>

namespace halfulp::fuzzing {

Case shrunk(const Case& failing, const std::function<bool(const Case&)>& fails) {
  const auto simpler = [](const Case& each) {
    try {
      return rc::seq::fromContainer(simplifications(each));
    } catch (const Error&) {
      return rc::Seq<Case>();  // it fails by throwing in the forward pass, which leaves no values to cut at
    }
  };
  return rc::shrinkable::findLocalMin(rc::shrinkable::shrinkRecur(failing, simpler), fails).first;
}

}  // namespace halfulp::fuzzing
