#include "kernels/cuda/stream.h"

#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string>

#include "kernels/paged_cache.h"

namespace winnow::gpu {
namespace {

constexpr size_t kLeastSlot = size_t{1} << 20;
constexpr size_t kAlignment = 256;
// Of the slots that one step fills, and of those that are kept spare.
constexpr size_t kMostSlotBytes = size_t{128} << 20;

size_t TotalBytes(const auto& slots) {
  size_t total = 0;
  for (const auto& slot : slots) total += slot.bytes;
  return total;
}

}  // namespace

void Die(const char* cause) {
  std::fprintf(stderr, "winnow: fatal GPU error: %s\n", cause);
  std::_Exit(EXIT_FAILURE);
}

void Check(cudaError_t error, std::source_location where) {
  if (error == cudaSuccess) return;
  if (error == cudaErrorMemoryAllocation) {
    cudaGetLastError();  // or LibTorch would take it for its own
    throw std::bad_alloc();
  }
  Die((cudaGetErrorString(error) + std::string(", in ") + where.function_name()).c_str());
}

Stream::Stream(int device) : device_(device) {
  Check(cudaSetDevice(device));
  Check(cudaDeviceGetAttribute(&processors_, cudaDevAttrMultiProcessorCount, device));
  Check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
  Check(cudaDeviceGetDefaultMemPool(&leases_, device));
  // Otherwise returned leases go back to the driver at every wait.
  uint64_t never = UINT64_MAX;
  Check(cudaMemPoolSetAttribute(leases_, cudaMemPoolAttrReleaseThreshold, &never));
}

Stream::~Stream() {
  // Whoever asked for the downloads is gone.
  open_.landings.clear();
  for (Stretch& stretch : marked_) stretch.landings.clear();
  Await(Mark());
  DropGraphs();
  FreeSlotsBeyond(0);
  for (void* allocation : allocations_) Check(cudaFree(allocation));
  Check(cudaStreamDestroy(stream_));
}

cudaStream_t Stream::get() const {
  thread_local int current = -1;
  if (std::exchange(current, device_) != device_) Check(cudaSetDevice(device_));
  return stream_;
}

DeviceMemory Stream::MeasureMemory() {
  Await(Mark());
  Check(cudaStreamSynchronize(get()));  // only then does the pool count returned leases as free
  Check(cudaMemPoolTrimTo(leases_, 0));
  size_t free = 0;
  size_t total = 0;
  Check(cudaMemGetInfo(&free, &total));
  return {static_cast<int64_t>(free), static_cast<int64_t>(total)};
}

void* Stream::Allocate(size_t bytes) {
  cudaStream_t stream = get();
  void* memory = nullptr;
  Check(cudaMalloc(&memory, std::max<size_t>(bytes, 1)));
  allocations_.push_back(memory);
  Check(cudaMemsetAsync(memory, 0, bytes, stream));
  return memory;
}

Queue::Lease Stream::Borrow(size_t bytes) {
  void* memory = nullptr;
  Check(cudaMallocAsync(&memory, std::max<size_t>(bytes, 1), get()));
  return {static_cast<std::byte*>(memory), [this](void* own) { Check(cudaFreeAsync(own, get())); }};
}

Stream::Slot Stream::Reserve(size_t bytes) {
  bytes = RoundUp(bytes, kAlignment);
  if (bytes > unused_.bytes) {
    const size_t size = std::max(std::bit_ceil(bytes), kLeastSlot);
    const auto spare = std::ranges::find(spare_slots_, size, &Slot::bytes);
    Slot slot{.bytes = size};
    if (spare != spare_slots_.end()) {
      slot = *spare;
      spare_slots_.erase(spare);
    } else {
      get();
      Check(cudaMallocHost(reinterpret_cast<void**>(&slot.host), size));
      Check(cudaMalloc(reinterpret_cast<void**>(&slot.device), size));
    }
    unused_ = open_.slots.emplace_back(slot);
  }
  return std::exchange(unused_,
                       {unused_.host + bytes, unused_.device + bytes, unused_.bytes - bytes});
}

void Stream::Send(const Slot& slot, const void* host, size_t bytes, void* to) const {
  if (bytes == 0) return;
  std::memcpy(slot.host, host, bytes);
  Check(cudaMemcpyAsync(to, slot.host, bytes, cudaMemcpyHostToDevice, get()));
}

void Stream::Upload(const void* host, size_t bytes, void* to) {
  if (TotalBytes(open_.slots) > kMostSlotBytes) Await(Mark());
  Send(Reserve(bytes), host, bytes, to);
}

void Stream::Download(const void* from, size_t bytes, std::function<void(const std::byte*)> land) {
  if (bytes == 0) return;
  std::byte* pinned = Reserve(bytes).host;
  Check(cudaMemcpyAsync(pinned, from, bytes, cudaMemcpyDeviceToHost, get()));
  open_.landings.emplace_back([pinned, land = std::move(land)] { land(pinned); });
}

Queue::Ticket Stream::Mark() {
  cudaStream_t stream = get();
  Check(cudaEventCreateWithFlags(&open_.end, cudaEventDisableTiming));
  Check(cudaEventRecord(open_.end, stream));
  marked_.push_back(std::exchange(open_, {}));
  unused_ = {};
  return awaited_ + marked_.size();
}

void Stream::Await(Queue::Ticket ticket) {
  for (; awaited_ < ticket; ++awaited_, marked_.pop_front()) {
    const Stretch& stretch = marked_.front();
    Check(cudaEventSynchronize(stretch.end));
    Check(cudaEventDestroy(stretch.end));
    for (const std::function<void()>& land : stretch.landings) land();
    spare_slots_.insert(spare_slots_.end(), stretch.slots.begin(), stretch.slots.end());
  }
  FreeSlotsBeyond(kMostSlotBytes);
}

// The longest unused go first: freeing waits for the device, so a step's own slots must stay.
void Stream::FreeSlotsBeyond(size_t bytes) {
  for (; TotalBytes(spare_slots_) > bytes; spare_slots_.pop_front()) {
    Check(cudaFreeHost(spare_slots_.front().host));
    Check(cudaFree(spare_slots_.front().device));
  }
}

void Stream::Time(const std::function<void()>& work, double& seconds) {
  const auto record = [stream = get()] {
    cudaEvent_t event = nullptr;
    Check(cudaEventCreateWithFlags(&event, cudaEventDefault));
    Check(cudaEventRecord(event, stream));
    return std::shared_ptr<CUevent_st>(event, cudaEventDestroy);
  };
  const auto start = record();
  work();
  open_.landings.emplace_back([start, end = record(), &seconds] {
    float milliseconds = 0;
    Check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()));
    seconds = milliseconds / 1e3;
  });
}

void Stream::Repeat(const Queue::PassKey& key, const std::function<void()>& pass) {
  if (!graphs_.contains(key)) {
    pass();  // it may drop the graphs
    graphs_[key] = nullptr;
    return;
  }
  cudaGraphExec_t& executable = graphs_[key];
  if (!executable) {
    cudaGraph_t graph = nullptr;
    Check(cudaStreamBeginCapture(get(), cudaStreamCaptureModeRelaxed));
    pass();
    Check(cudaStreamEndCapture(get(), &graph));
    Check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    Check(cudaGraphDestroy(graph));
  }
  Check(cudaGraphLaunch(executable, get()));
}

void Stream::DropGraphs() {
  // One that is still running is freed when it ends.
  for (const auto& [key, executable] : std::exchange(graphs_, {})) {
    if (executable) Check(cudaGraphExecDestroy(executable));
  }
}

}  // namespace winnow::gpu
