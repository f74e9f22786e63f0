#pragma once

#include "io/lent_model.hpp"
#include "python/binding.hpp"

namespace halfulp::python {

void bind_lending(nb::module_& module);

/// Who catches what an importer in Python raises. The command line knows only the library's own errors.
enum class Caller : std::uint8_t { python, command };
/// By `halfulp.xla.stablehlo`.
io::StableHloReader stablehlo_reader(Caller caller);

}  // namespace halfulp::python
