// The referee's own kernels: they lay the clean slate before a run and check the result after it.
// helper_kernels.py mirrors the enums and the layout of MemoryOp.

typedef unsigned long long u64;
typedef unsigned char u8;

enum Operation { POISON, COPY, DEMOTE, CHECK_POISON, CHECK_SAME, CHECK_CLOSE };
enum Format { INT8, INT16, INT32, INT64, E4M3, E5M2, HALF, BFLOAT, FLOAT, DOUBLE };

struct MemoryOp {
    u8* target;
    const u8* source;
    u64 begin, end;  // bytes from `target`, or elements for CHECK_CLOSE
    u64 seed, poison_bits;
    double atol, rtol;
    int operation;
    short target_format, source_format;
};

struct MemoryOps { MemoryOp at[48]; };

// `last_gap` is the complement of the first bad offset, so that a zeroed BadElements is an empty one.
struct BadElements { u64 count, last_gap; };

__device__ u64 poison_word(const MemoryOp& op, u64 index) {
    u64 x = op.seed + index * 0x9E3779B97F4A7C15ull;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ull;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBull;
    return (x ^ (x >> 31)) | op.poison_bits;
}

__device__ float from_half(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ double load_float(const u8* base, int format, u64 i) {
    switch (format) {
    case E4M3:  // Moved into a half's fields it is 256 times too small. It has one NaN and no infinity.
        if ((base[i] & 0x7F) == 0x7F) return __longlong_as_double(0x7FF8000000000000ll);
        return 256.0f * from_half((base[i] & 0x80) << 8 | (base[i] & 0x7F) << 7);
    case E5M2: return from_half(base[i] << 8);
    case HALF: return from_half(((const unsigned short*)base)[i]);
    case BFLOAT: return __uint_as_float((unsigned)((const unsigned short*)base)[i] << 16);
    case FLOAT: return ((const float*)base)[i];
    default: return ((const double*)base)[i];
    }
}

// The same rule as wrong_elements in compare.py, rounding included.
__device__ bool is_right(const MemoryOp& op, u64 i) {
    switch (op.target_format) {
    case INT8: return op.target[i] == op.source[i];
    case INT16: return ((const short*)op.target)[i] == ((const short*)op.source)[i];
    case INT32: return ((const int*)op.target)[i] == ((const int*)op.source)[i];
    case INT64: return ((const u64*)op.target)[i] == ((const u64*)op.source)[i];
    }
    double got = load_float(op.target, op.target_format, i);
    double want = load_float(op.source, op.source_format, i);
    if (got == want || (isnan(got) && isnan(want))) return true;
    return isfinite(want) && fabs(got - want) <= __dadd_rn(op.atol, __dmul_rn(op.rtol, fabs(want)));
}

// Each row of blocks does one operation. MemoryOps of one launch must not depend on each other.
extern "C" __global__ void do_ops(const __grid_constant__ MemoryOps ops, BadElements* tallies) {
    const MemoryOp op = ops.at[blockIdx.y];
    const u64 first = blockIdx.x * blockDim.x + threadIdx.x, stride = gridDim.x * blockDim.x;
    u64 count = 0, lowest = ~0ull;
    auto note = [&](u64 offset) { ++count; lowest = min(lowest, offset); };

    switch (op.operation) {
    case POISON:
    case CHECK_POISON:
        for (u64 w = op.begin / 8 + first; 8 * w < op.end; w += stride) {
            const u64 word = poison_word(op, w);
            const bool whole = 8 * w >= op.begin && 8 * w + 8 <= op.end;
            if (whole && op.operation == POISON) {
                ((u64*)op.target)[w] = word;
            } else if (!whole || ((const u64*)op.target)[w] != word) {
                for (u64 at = max(8 * w, op.begin); at < min(8 * w + 8, op.end); ++at) {
                    const u8 byte = word >> 8 * (at % 8);
                    if (op.operation == POISON) op.target[at] = byte;
                    else if (op.target[at] != byte) note(at);
                }
            }
        }
        break;
    case COPY: {
        const u64 vectors = (u64)op.target % 16 ? 0 : op.end / 16;
        for (u64 i = first; i < vectors; i += stride) ((uint4*)op.target)[i] = ((const uint4*)op.source)[i];
        for (u64 i = 16 * vectors + first; i < op.end; i += stride) op.target[i] = op.source[i];
        break;
    }
    case DEMOTE:  // Lines that a kernel marked "evict last" would otherwise outlive the flush.
#if __CUDA_ARCH__ >= 800
        for (u64 at = op.begin / 128 * 128 + 128 * first; at < op.end; at += 128 * stride)
            asm volatile("applypriority.global.L2::evict_normal [%0], 128;" ::"l"(op.target + at) : "memory");
#endif
        break;
    case CHECK_SAME:
    case CHECK_CLOSE:
        for (u64 i = first; i < op.end; i += stride)
            if (op.operation == CHECK_SAME ? op.target[i] != op.source[i] : !is_right(op, i)) note(i);
        break;
    }
    if (count) {
        atomicAdd(&tallies[blockIdx.y].count, count);
        atomicMax(&tallies[blockIdx.y].last_gap, ~lowest);
    }
}

__device__ u64 now_ns() {
    u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

// Launched with one block for each multiprocessor, each claiming all of its shared memory.
extern "C" __global__ void scrub_shared(unsigned words, unsigned seed) {
    extern __shared__ unsigned shared[];
    const long long start = clock64();
    for (unsigned i = threadIdx.x; i < words; i += blockDim.x)
        ((volatile unsigned*)shared)[i] = (seed + i) * 0x9E3779B9u | 0x7E007E00u;
    // A block that left at once could make room for a second on the same multiprocessor.
    while (clock64() - start < 8000) {}
}

// Pulls memory through L2 without dirtying it: the flush, and the touch of a warm cache.
extern "C" __global__ void read_through(const uint4* data, u64 vectors, unsigned* sink) {
    unsigned seen = 0;
#pragma unroll 4
    for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < vectors; i += gridDim.x * blockDim.x) {
        const uint4 value = __ldcg(data + i);
        seen ^= value.x ^ value.y ^ value.z ^ value.w;
    }
    if (sink) *sink = seen;  // Always null; it keeps the loads alive.
}

// Holds the stream until the host has queued a whole run. It gives up by itself, because the
// driver may wait for an idle GPU in the middle of a launch.
extern "C" __global__ void hold_stream(const volatile unsigned* ticket, unsigned wanted, u64 longest_ns) {
    const u64 start = now_ns();
    while (*ticket != wanted && now_ns() - start < longest_ns) {}
}

// `@zero`. A kernel rather than a memset, so that the timer sees it like any other launch.
extern "C" __global__ void zero_bytes(u8* data, u64 bytes) {
    const u64 first = blockIdx.x * blockDim.x + threadIdx.x, stride = gridDim.x * blockDim.x;
    const u64 vectors = (u64)data % 16 ? 0 : bytes / 16;
    for (u64 i = first; i < vectors; i += stride) ((uint4*)data)[i] = make_uint4(0, 0, 0, 0);
    for (u64 i = 16 * vectors + first; i < bytes; i += stride) data[i] = 0;
}
