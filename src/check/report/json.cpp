#include "check/report/schema.hpp"

namespace halfulp {

std::string Report::json() const {
  io::Json json = io::to_json(*this);
  json.as_object()["contract_version"] = contract_version;
  return io::indented(json);
}

}  // namespace halfulp
