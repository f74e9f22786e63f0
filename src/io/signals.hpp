#pragma once

namespace halfulp::io {

/// Holds back Ctrl-C, SIGTERM and their like where they would end the process, so that children can be ended
/// and temporary files removed. When the last of these objects goes, such a signal takes its course. A signal
/// that the host handles or ignores is left alone.
class DeferredSignals {
 public:
  DeferredSignals();
  ~DeferredSignals();
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
};

/// Throws if a signal is being held back, so that the stack unwinds.
void stop_if_signalled();

}  // namespace halfulp::io
