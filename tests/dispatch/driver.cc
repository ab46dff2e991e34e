// A CUDA driver that runs nothing, and writes down what it is asked.
// A device's ordinal is its compute capability, such as 100, plus 1000 if it has no room for
// clusters. Plus 2000 gives it a driver for CUDA 12.2 that refuses all code, and 3000 one for 11.8.

#include <cuda.h>

#include <cstring>
#include <map>
#include <string>

namespace {

thread_local std::string journal;
thread_local CUcontext current;
// The start and the end of each of this thread's allocations.
thread_local std::map<CUdeviceptr, CUdeviceptr> allocations;

// They follow one another from here, below the buffers that tests place themselves.
constexpr CUdeviceptr kHeap = 1 << 20;

size_t flaw() { return (size_t)current / 1000; }

CUresult note(const std::string& line) {
  journal += line + "\n";
  return CUDA_SUCCESS;
}

template <class T>
std::string list(const T* values, unsigned count) {
  std::string text;
  for (unsigned i = 0; i < count; ++i) text += (i ? "," : "") + std::to_string(values[i]);
  return text;
}

template <class Handle>
CUresult give(Handle* out, size_t value, const char* name) {
  *out = (Handle)value;
  return note(name);
}

}  // namespace

// What this thread has asked since it last looked.
extern "C" const char* take_journal() {
  static thread_local std::string taken;
  taken = std::move(journal);
  journal.clear();
  return taken.c_str();
}

extern "C" void write_journal(const char* line) { note(line); }

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) {
  return give(version, flaw() == 2 ? 12020 : (flaw() == 3 ? 11080 : 13000), __func__);
}
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return give(device, ordinal, __func__); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return give(context, device, __func__);
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, (size_t)current, __func__); }
CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary, const char*) {
  return give(kernel, 1, __func__);
}
CUresult cuKernelGetFunction(CUfunction* function, CUkernel) {
  return flaw() == 2 ? CUDA_ERROR_INVALID_IMAGE : give(function, 1, __func__);
}
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { return note(__func__); }
CUresult cuEventCreate(CUevent* event, unsigned) { return give(event, 1, __func__); }
CUresult cuEventDestroy(CUevent) { return note(__func__); }
CUresult cuStreamSynchronize(CUstream) { return note(__func__); }

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  const CUdeviceptr start = allocations.empty() ? kHeap : (allocations.rbegin()->second | 255) + 1;
  allocations[start] = start + bytes;
  return give(address, start, __func__);
}

CUresult cuMemFree(CUdeviceptr address) {
  allocations.erase(address);
  return note(__func__);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream) {
  return note("copy " + std::to_string(bytes) + " to " + std::to_string(to) + " from " +
              std::to_string((size_t)from));
}

// Answers with the allocation's start and its size.
CUresult cuPointerGetAttributes(unsigned, CUpointer_attribute*, void** answers,
                                CUdeviceptr address) {
  for (const auto& [start, end] : allocations) {
    if (address < start || address >= end) continue;
    *(CUdeviceptr*)answers[0] = start;
    *(size_t*)answers[1] = end - start;
  }
  return note(__func__);
}

CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status) {
  return give(status, CU_STREAM_CAPTURE_STATUS_NONE, __func__);
}

CUresult cuEventRecord(CUevent, CUstream) { return note(__func__); }
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) { return note(__func__); }

CUresult cuCtxSetCurrent(CUcontext context) {
  current = context;
  return note(__func__);
}

CUresult cuGetErrorString(CUresult, const char** text) {
  *text = "an error of the recording driver";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int len, CUdevice) {
  std::strncpy(name, "Recorder", len);
  return note(__func__);
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return give(value, device % 1000 / 10, __func__);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return give(value, device % 10, __func__);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return give(value, 132, __func__);
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
      return give(value, 1'980'000, __func__);
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
      return give(value, 3'200'000, __func__);
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
      return give(value, 6016, __func__);
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
      return give(value, 50 << 20, __func__);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return give(value, 227 << 10, __func__);
    default:
      return give(value, 0, __func__);
  }
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int, size_t) {
  return give(blocks, 2, __func__);
}

CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction, const CUlaunchConfig* config) {
  return give(clusters, flaw() == 1 ? 0 : 132 / (config->gridDimX * config->gridDimY), __func__);
}

CUresult cuLibraryLoadData(CUlibrary* library, const void* image, CUjit_option*, void**, unsigned,
                           CUlibraryOption*, void**, unsigned) {
  const bool is_known = !std::memcmp(image, "\177ELF", 4) || !std::memcmp(image, ".version", 8);
  return is_known ? give(library, 1, __func__) : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuLibraryGetGlobal(CUdeviceptr* address, size_t*, CUlibrary, const char*) {
  return give(address, 4096, __func__);
}

CUresult cuGetProcAddress(const char*, void** function, int, cuuint64_t,
                          CUdriverProcAddressQueryResult*) {
  return give(function, (size_t)&cuTensorMapEncodeTiled, __func__);
}

// Refuses the one address 16, so that a test can see a failure arrive.
CUresult cuTensorMapEncodeTiled(CUtensorMap*, CUtensorMapDataType, cuuint32_t rank, void* address,
                                const cuuint64_t* extents, const cuuint64_t* strides,
                                const cuuint32_t*, const cuuint32_t*, CUtensorMapInterleave,
                                CUtensorMapSwizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill) {
  if ((size_t)address == 16) return CUDA_ERROR_INVALID_VALUE;
  return note("map at " + std::to_string((size_t)address) + " extents " + list(extents, rank) +
              " strides " + list(strides, rank - 1));
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char, size_t bytes, CUstream) {
  return note("clear " + std::to_string(address) + " " + std::to_string(bytes));
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction, void**, void**) {
  std::string line =
      "launch " + list(&config->gridDimX, 3) + " on " + std::to_string((size_t)config->hStream);
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    const auto& [id, padding, value] = config->attrs[i];
    if (id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) line += " dependent";
    if (id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) line += " cooperative";
    if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      line += " cluster " + list(&value.clusterDim.x, 3);
  }
  return note(line);
}
