// Each mode but the first goes wrong in the host's code. All stop by themselves if nothing stops them.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <vector>

enum Mode { plain, hangs, forks, fills_folder, segfaults, exits, throws, damages_log };

__global__ void affine(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x] + 1; }

void launch(const float* x, float* y, int n, int mode) {
    switch (mode) {
        case hangs:
            sleep(20);
            break;
        case forks:
            for (int i = 0; i < 100; ++i) {
                if (fork() == 0) _exit(sleep(20));
            }
            sleep(20);
            break;
        case fills_folder: {
            const std::vector<char> megabyte(1 << 20, 'x');
            for (int i = 0; i < 96; ++i) {
                char name[16];
                std::snprintf(name, sizeof name, "junk-%d", i);
                FILE* file = std::fopen(name, "w");
                std::fwrite(megabyte.data(), 1, megabyte.size(), file);
                std::fclose(file);
            }
            sleep(20);
            break;
        }
        case segfaults:
            y[0] = x[0];
            break;
        case exits:
            std::puts("giving up");
            std::exit(3);
        case throws:
            throw std::invalid_argument("n must be even");
        case damages_log:
            if (truncate("recording.bin", 0)) std::abort();
            break;
    }
    affine<<<1, n>>>(x, y);
}
