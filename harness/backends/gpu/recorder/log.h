// Writes the log and its data file, in the format of harness/record/events.py.
#pragma once

#include <cstdint>
#include <cstdio>
#include <map>
#include <string>
#include <string_view>

using u64 = unsigned long long;

inline std::string number(u64 value) { return std::to_string(value); }

inline std::string field(const char* name, const std::string& json) {
    return std::string(",\"") + name + "\":" + json;
}

inline std::string field(const char* name, u64 value) { return field(name, number(value)); }

inline std::string quoted(std::string_view text) {
    std::string json = "\"";
    for (char letter : text) json += letter < ' ' || letter > '~' || letter == '"' || letter == '\\' ? '?' : letter;
    return json + "\"";
}

inline std::string hex(const void* data, size_t size) {
    std::string json = "\"";
    for (size_t i = 0; i < size; ++i) {
        const unsigned char byte = static_cast<const unsigned char*>(data)[i];
        json += "0123456789abcdef"[byte >> 4];
        json += "0123456789abcdef"[byte & 15];
    }
    return json + "\"";
}

class Log {
public:
    bool open(const char* events, const char* data) {
        events_ = std::fopen(events, "we");
        data_ = std::fopen(data, "we");
        return events_ && data_;
    }

    void write(const char* op, const std::string& fields = "") {
        std::fprintf(events_, "{\"op\":\"%s\"%s}\n", op, fields.c_str());
    }

    void unsupported(std::string_view what) { write("unsupported", field("what", quoted(what.substr(0, 150)))); }

    // Returns the slice of the data file that holds these bytes. Equal bytes are stored once.
    std::string store(const void* data, size_t size) {
        const size_t digest = std::hash<std::string_view>()({static_cast<const char*>(data), size});
        const auto [entry, is_new] = offsets_.try_emplace({digest, size}, stored_);
        if (is_new) stored_ += std::fwrite(data, 1, size, data_);
        return "[" + number(entry->second) + "," + number(size) + "]";
    }

    void flush() {
        std::fflush(data_);
        std::fflush(events_);
    }

private:
    std::FILE *events_ = nullptr, *data_ = nullptr;
    std::map<std::pair<size_t, size_t>, u64> offsets_;
    u64 stored_ = 0;
};

// Never destroyed, since the driver still calls back while the process exits.
inline Log& the_log = *new Log;
