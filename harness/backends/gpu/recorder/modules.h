// Keeps each cubin that is loaded, and finds the one that a kernel came from.
#pragma once

#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <execinfo.h>

#include <cstring>
#include <set>
#include <vector>

#include "log.h"

struct Variable {
    std::string name;
    CUdeviceptr address;
    size_t size;
};

struct Module {
    std::string image;
    CUmodule handle = nullptr;  // Known from its first launch, if not from loading it.
    std::vector<Variable> variables;
    bool is_logged = false;

    template <class Visit>
    void for_each_symbol(Visit visit) const {
        const char* base = image.data();
        const auto* header = reinterpret_cast<const Elf64_Ehdr*>(base);
        if (image.size() < sizeof *header || std::memcmp(base, ELFMAG, SELFMAG)) return;
        const auto* sections = reinterpret_cast<const Elf64_Shdr*>(base + header->e_shoff);
        const size_t count = header->e_shnum ? header->e_shnum : sections[0].sh_size;
        for (const auto* table = sections; table < sections + count; ++table) {
            if (table->sh_type != SHT_SYMTAB) continue;
            const auto* symbols = reinterpret_cast<const Elf64_Sym*>(base + table->sh_offset);
            for (size_t i = 0; i < table->sh_size / sizeof *symbols; ++i)
                visit(base + sections[table->sh_link].sh_offset + symbols[i].st_name, symbols[i]);
        }
    }

    bool defines(const char* kernel) const {
        bool found = false;
        for_each_symbol([&](const char* name, const Elf64_Sym& symbol) {
            found |= symbol.st_shndx != SHN_UNDEF && !std::strcmp(name, kernel);
        });
        return found;
    }

    void claim(CUmodule loaded) {
        constexpr int kCudaObject = STT_LOPROC;
        handle = loaded;
        std::set<CUdeviceptr> seen;
        for_each_symbol([&](const char* name, const Elf64_Sym& symbol) {
            const int type = ELF64_ST_TYPE(symbol.st_info);
            if ((type != STT_OBJECT && type != kCudaObject) || !symbol.st_size) return;
            Variable found{name, 0, 0};
            if (!cuModuleGetGlobal(&found.address, &found.size, handle, name) && found.size &&
                seen.insert(found.address).second)
                variables.push_back(found);
        });
    }
};

struct Kernel {
    unsigned module = 0;
    std::string symbol, caller;
    std::vector<std::pair<size_t, size_t>> parameters;  // Each one's offset and size.
    CUfunction function = nullptr;
};

// Returns the file name of the nearest shared library on the stack that is not the driver's plumbing.
inline std::string find_caller() {
    void* frames[48];
    for (int i = 0, depth = backtrace(frames, 48); i < depth; ++i) {
        Dl_info found;
        if (!dladdr(frames[i], &found) || !found.dli_fname) continue;
        const std::string path = found.dli_fname, name = path.substr(path.rfind('/') + 1);
        bool is_plumbing = false;
        for (const char* prefix : {"bench.so", "libcuda.so", "libcudart", "libcupti"})
            is_plumbing |= name.rfind(prefix, 0) == 0;
        if (!is_plumbing) return name.substr(0, 150);
    }
    return "";
}

class Modules {
public:
    std::map<unsigned, Module> loaded;  // By CUPTI's id, which grows.

    void unload(unsigned id) {
        loaded.erase(id);
        for (auto each = kernels_.begin(); each != kernels_.end();)
            each = each->second.module == id ? kernels_.erase(each) : std::next(each);
    }

    // Takes a CUfunction or a CUkernel. Returns null if its cubin was never seen.
    const Kernel* find(CUfunction handle) {
        if (const auto known = kernels_.find(handle); known != kernels_.end()) return &known->second;
        Kernel kernel;
        kernel.function = handle;
        CUmodule module = nullptr;
        const char* symbol = nullptr;
        size_t offset, size;
        if (cuFuncGetParamInfo(handle, 0, &offset, &size) && cuFuncGetModule(&module, handle))
            cuKernelGetFunction(&kernel.function, reinterpret_cast<CUkernel>(handle));
        if (cuFuncGetModule(&module, kernel.function) || cuFuncGetName(&symbol, kernel.function)) return nullptr;
        if (!match(module, symbol, kernel.module)) return nullptr;
        while (!cuFuncGetParamInfo(kernel.function, kernel.parameters.size(), &offset, &size))
            kernel.parameters.emplace_back(offset, size);
        kernel.symbol = symbol;
        kernel.caller = find_caller();
        return &(kernels_[handle] = kernel);
    }

private:
    // Nothing links the handle of a lazily loaded module to its cubin. But it is loaded just before its first
    // launch, so it is the newest one with that kernel which no other handle has.
    bool match(CUmodule handle, const char* symbol, unsigned& id) {
        for (const auto& [known, module] : loaded)
            if (module.handle == handle) return id = known, true;
        for (auto each = loaded.rbegin(); each != loaded.rend(); ++each) {
            if (each->second.handle || !each->second.defines(symbol)) continue;
            each->second.claim(handle);
            return id = each->first, true;
        }
        return false;
    }

    std::map<CUfunction, Kernel> kernels_;
};

inline Modules& the_modules = *new Modules;
