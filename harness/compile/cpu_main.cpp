// The program around a C++ reference. It reads each argument's bytes from standard input, calls the function, and
// writes back those that are outputs. What the function prints goes to standard error.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <vector>

void kernel_mcp_reference(void** slots);

namespace {

struct Header {
    uint64_t bytes;
    uint64_t is_output;
};

// Memory that ends at an unmapped stretch, so that a function that runs past its buffer crashes.
char* guarded(size_t bytes) {
    const size_t page = sysconf(_SC_PAGESIZE), guard = size_t{1} << 30;
    const size_t used = (bytes + 15) / 16 * 16, pages = (used + page - 1) / page * page;
    void* all = mmap(nullptr, page + pages + guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (all == MAP_FAILED) return nullptr;
    char* start = static_cast<char*>(all) + page;
    return mprotect(start, pages, PROT_READ | PROT_WRITE) ? nullptr : start + pages - used;
}

}  // namespace

int main() {
    FILE* results = fdopen(dup(STDOUT_FILENO), "wb");
    dup2(STDERR_FILENO, STDOUT_FILENO);
    std::vector<Header> headers;
    std::vector<void*> slots;
    for (Header header; std::fread(&header, sizeof header, 1, stdin);) {
        char* slot = guarded(header.bytes);
        if (!slot || std::fread(slot, 1, header.bytes, stdin) != header.bytes) {
            std::fputs("There is not enough memory for its buffers.\n", stderr);
            return 1;
        }
        headers.push_back(header);
        slots.push_back(slot);
    }
    kernel_mcp_reference(slots.data());
    for (size_t i = 0; i < slots.size(); ++i) {
        if (headers[i].is_output) std::fwrite(slots[i], 1, headers[i].bytes, results);
    }
    return std::fclose(results) != 0;
}
