// Model-written. GPT-2's output layer on tensor cores. Its 50,257 columns are odd, which sends cuBLAS to a slow kernel.
// Only the stores need care: a tile goes through shared memory, and leaves it in aligned 16-byte pieces.

#include <cuda_bf16.h>

constexpr int WIDTH = 768, WORDS = 50257;
constexpr int TILE = 128, DEPTH = 64, THREADS = 128, GROUP = 16;
constexpr int SLAB_BYTES = TILE * DEPTH * 2, PITCH = TILE + 8;

// @launch project<<<ceil_div(batch * tokens, TILE) * ceil_div(WORDS, TILE), THREADS, 4 * SLAB_BYTES>>>(input, weight, out, batch * tokens)

// A row's eight chunks of 16 bytes are permuted, so that ldmatrix meets no bank twice.
__device__ unsigned place(int row, int chunk) { return row * 128 + (chunk ^ row % 8) * 16; }

// Rows past the matrix repeat its last, and their results are never stored.
__device__ void copy_slab(unsigned to, const __nv_bfloat16* matrix, int first_row, int rows, int first_column) {
#pragma unroll
  for (int row = threadIdx.x / 8, n = 0; n < TILE * 8 / THREADS; ++n, row += THREADS / 8) {
    const __nv_bfloat16* from = matrix + (size_t)min(first_row + row, rows - 1) * WIDTH + first_column + threadIdx.x % 8 * 8;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to + place(row, threadIdx.x % 8)), "l"(from) : "memory");
  }
}

__device__ void load_matrices(unsigned (&to)[4], unsigned address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address) : "memory");
}

__device__ void multiply(float (&sum)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

__global__ void __launch_bounds__(THREADS)
project(const __nv_bfloat16* input, const __nv_bfloat16* weight, __nv_bfloat16* out, int rows) {
  extern __shared__ __align__(128) __nv_bfloat16 shared[];
  const unsigned ring = __cvta_generic_to_shared(shared);
  // Blocks go down GROUP tiles before they move right, so those that run together share slabs in L2.
  const int down = (rows + TILE - 1) / TILE, across = (WORDS + TILE - 1) / TILE;
  const int top = blockIdx.x / (GROUP * across) * GROUP, index = blockIdx.x % (GROUP * across);
  const int height = min(GROUP, down - top);
  const int first_row = (top + index % height) * TILE, first_word = index / height * TILE;
  const int lane = threadIdx.x % 32, warp_row = threadIdx.x / 64 * 64, warp_word = threadIdx.x / 32 % 2 * 64;

  auto fetch = [&](int slab) {
    copy_slab(ring + slab % 2 * 2 * SLAB_BYTES, input, first_row, rows, slab * DEPTH);
    copy_slab(ring + (slab % 2 * 2 + 1) * SLAB_BYTES, weight, first_word, WORDS, slab * DEPTH);
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
  fetch(0);
  float sum[4][8][4] = {};
  for (int slab = 0; slab < WIDTH / DEPTH; ++slab) {
    asm volatile("cp.async.wait_group 0;" ::: "memory");
    __syncthreads();
    if (slab + 1 < WIDTH / DEPTH) fetch(slab + 1);
    const unsigned inputs = ring + slab % 2 * 2 * SLAB_BYTES, weights = inputs + SLAB_BYTES;
#pragma unroll
    for (int chunk = 0; chunk < 8; chunk += 2) {
      unsigned a[4][4], b[4][4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        load_matrices(a[i], inputs + place(warp_row + 16 * i + lane % 16, chunk + lane / 16));
        load_matrices(b[i], weights + place(warp_word + 16 * i + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2));
      }
#pragma unroll
      for (int i = 0; i < 4; ++i)
#pragma unroll
        for (int j = 0; j < 8; ++j) multiply(sum[i][j], a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
    }
  }

  // Each row is shifted in shared memory by as many elements as it starts past a 16-byte boundary in `out`.
  auto start_of = [&](int row) { return (size_t)(first_row + row) * WORDS + first_word; };
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int row = warp_row + 8 * i + lane / 4;
    __nv_bfloat16* to = shared + row * PITCH + start_of(row) % 8 + warp_word + lane % 4 * 2;
#pragma unroll
    for (int j = 0; j < 16; ++j) to[j / 2 * 8 + j % 2] = __float2bfloat16_rn(sum[i / 2][j / 2][i % 2 * 2 + j % 2]);
  }
  __syncthreads();
  const int words = min(TILE, WORDS - first_word);
  for (int n = threadIdx.x; n < TILE * (PITCH / 8); n += THREADS) {
    const int row = n / (PITCH / 8), word = n % (PITCH / 8) * 8 - (int)(start_of(row) % 8);
    if (first_row + row >= rows) break;
    __nv_bfloat16* to = out + start_of(row) + word;
    if (word >= 0 && word + 8 <= words) {
      *reinterpret_cast<uint4*>(to) = reinterpret_cast<const uint4*>(shared)[n];
    } else {
      for (int k = max(-word, 0); k < min(8, words - word); ++k) to[k] = shared[8 * n + k];
    }
  }
}
