// task: sort
// unusual: Calls Thrust, which allocates, waits and frees inside each call.

#include <thrust/copy.h>
#include <thrust/device_ptr.h>
#include <thrust/sort.h>

void launch(const float* x, float* y, int n) {
    const auto sorted = thrust::device_pointer_cast(y);
    thrust::copy_n(thrust::device_pointer_cast(x), n, sorted);
    thrust::sort(sorted, sorted + n);
}
