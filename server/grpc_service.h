#pragma once

#include <memory>

#include "server/gate.h"

namespace grpc {
class Service;
}

namespace winnow {

// winnow.v1.InferenceService over the engine behind `gate`, which must outlive it.
std::unique_ptr<grpc::Service> MakeInferenceService(Gate& gate);

}  // namespace winnow
