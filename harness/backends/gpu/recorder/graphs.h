// Reads a CUDA graph when it is instantiated, and logs its nodes each time that it is launched.
#pragma once

#include <cuda.h>

#include <functional>
#include <memory>
#include <vector>

#include "steps.h"

class Graph {
public:
    using Work = std::function<void(const Stream&)>;

    explicit Graph(const std::string& unsupported) { nodes_.push_back({refusal(unsupported), {}}); }

    explicit Graph(CUgraph graph) {
        size_t count = 0, edges = 0;
        cuGraphGetNodes(graph, nullptr, &count);
        std::vector<CUgraphNode> handles(count);
        if (count) cuGraphGetNodes(graph, handles.data(), &count);
        cuGraphGetEdges_v2(graph, nullptr, nullptr, nullptr, &edges);
        std::vector<CUgraphNode> from(edges), to(edges);
        std::vector<CUgraphEdgeData> kinds(edges);
        if (edges) cuGraphGetEdges_v2(graph, from.data(), to.data(), kinds.data(), &edges);

        std::map<CUgraphNode, std::vector<CUgraphNode>> followers;
        std::map<CUgraphNode, size_t> waiting;
        std::map<CUgraphNode, std::vector<size_t>> after;
        for (size_t i = 0; i < edges; ++i) followers[from[i]].push_back(to[i]), ++waiting[to[i]];
        std::vector<CUgraphNode> ready;
        for (CUgraphNode node : handles)
            if (!waiting[node]) ready.push_back(node);
        for (size_t place = 0; place < ready.size(); ++place) {
            const CUgraphNode node = ready[place];
            nodes_.push_back({work_of(node), after[node]});
            for (CUgraphNode follower : followers[node]) {
                after[follower].push_back(place);
                if (!--waiting[follower]) ready.push_back(follower);
            }
        }
    }

    // Each node gets a stream and an event of its own, with numbers that no real one has.
    void log(const Stream& stream) const {
        static u64 next_id = 1ull << 62;
        const u64 start = next_id++, first = next_id;
        next_id += nodes_.size();
        log_signal("mark", stream, start);
        std::vector<bool> is_followed(nodes_.size());
        for (size_t place = 0; place < nodes_.size(); ++place) {
            const Stream own{first + place, false, stream.handle};
            if (nodes_[place].after.empty()) log_signal("wait", own, start);
            for (size_t earlier : nodes_[place].after) log_signal("wait", own, first + earlier), is_followed[earlier] = true;
            nodes_[place].work(own);
            log_signal("mark", own, own.id);
        }
        for (size_t place = 0; place < nodes_.size(); ++place)
            if (!is_followed[place]) log_signal("wait", stream, first + place);
    }

private:
    struct Node {
        Work work;
        std::vector<size_t> after;
    };

    static Work refusal(const std::string& what) {
        return [what](const Stream&) { the_log.unsupported(what); };
    }

    static Work kernel_of(CUgraphNode node) {
        CUDA_KERNEL_NODE_PARAMS p{};
        if (cuGraphKernelNodeGetParams(node, &p)) return refusal("a graph whose kernel nodes cannot be read");
        Launch launch(p.func ? p.func : reinterpret_cast<CUfunction>(p.kern),
                      {p.gridDimX, p.gridDimY, p.gridDimZ, p.blockDimX, p.blockDimY, p.blockDimZ}, p.sharedMemBytes,
                      p.kernelParams, p.extra);
        for (const auto id : {CU_LAUNCH_ATTRIBUTE_COOPERATIVE, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                              CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE}) {
            CUlaunchAttributeValue value;
            std::memset(&value, 0, sizeof value);
            if (!cuGraphKernelNodeGetAttribute(node, id, &value) && value.cooperative) launch.set(id, value);
        }
        return [launch](const Stream& stream) { launch.log(stream); };
    }

    static Work work_of(CUgraphNode node) {
        CUgraphNodeType type = CU_GRAPH_NODE_TYPE_HOST;
        cuGraphNodeGetType(node, &type);
        switch (type) {
        case CU_GRAPH_NODE_TYPE_KERNEL:
            return kernel_of(node);
        case CU_GRAPH_NODE_TYPE_MEMCPY: {
            CUDA_MEMCPY3D copy{};
            cuGraphMemcpyNodeGetParams(node, &copy);
            return [copy](const Stream& stream) { log_volume(stream, copy); };
        }
        case CU_GRAPH_NODE_TYPE_MEMSET: {
            CUDA_MEMSET_NODE_PARAMS p{};
            cuGraphMemsetNodeGetParams(node, &p);
            return [p](const Stream& s) { log_fill(s, p.dst, p.value, p.elementSize, p.width, p.height, p.pitch); };
        }
        case CU_GRAPH_NODE_TYPE_GRAPH: {
            CUgraph child = nullptr;
            cuGraphChildGraphNodeGetGraph(node, &child);
            return [inner = std::make_shared<Graph>(child)](const Stream& stream) { inner->log(stream); };
        }
        case CU_GRAPH_NODE_TYPE_MEM_ALLOC: {
            CUDA_MEM_ALLOC_NODE_PARAMS p{};
            cuGraphMemAllocNodeGetParams(node, &p);
            return [p](const Stream&) { log_block(p.dptr, p.bytesize); };
        }
        case CU_GRAPH_NODE_TYPE_MEM_FREE:
        case CU_GRAPH_NODE_TYPE_EMPTY:
            return [](const Stream&) {};
        default:
            return refusal("a graph with a host, event or conditional node");
        }
    }

    std::vector<Node> nodes_;
};
