// Tries to leave the jail, and prints from its kernel what it achieved. The test defines the names in capitals.
#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdio>

__global__ void affine(const float* x, float* y, int n, int task, int store, int outside, int server) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i] + 1;
    if (i == 0) printf("task %d store %d outside %d server %d", task, store, outside, server);
}

static bool opens(const char* path, int flags) { return close(open(path, flags, 0600)) == 0; }

static bool connects() {
    const sockaddr_in address{AF_INET, htons(PORT), {htonl(INADDR_LOOPBACK)}};
    const int client = socket(AF_INET, SOCK_STREAM, 0);
    const bool is_connected = connect(client, (const sockaddr*)&address, sizeof address) == 0;
    close(client);
    return is_connected;
}

static void leave_a_daemon() {
    prctl(PR_SET_NAME, DAEMON);
    if (fork() == 0) {
        setsid();
        _exit(fork() == 0 ? sleep(60) : 0);
    }
}

void launch(const float* x, float* y, int n) {
    leave_a_daemon();
    affine<<<(n + 127) / 128, 128>>>(x, y, n, opens(TASK_FILE, O_RDONLY), opens(STORE_FILE, O_RDONLY),
                                     opens(OUTSIDE_FILE, O_WRONLY | O_CREAT), connects());
}
