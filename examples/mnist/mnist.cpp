// A small convolutional network of MNIST's shape on Arm NN, with profiling switched on.
//
//     mnist MODE COUNT    runs COUNT inferences on CpuRef (0) or CpuAcc (1)
//
// Its weights are made up: it is here to be timed, not to read digits.
#include <armnn/ArmNN.hpp>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <random>
#include <string>
#include <vector>

using namespace armnn;

class Chain {
  public:
    INetworkPtr network = INetwork::Create();

    explicit Chain(const TensorShape &shape) { append(network->AddInputLayer(0, "input"), shape); }

    void convolve(const char *name, unsigned channels) {
        Convolution2dDescriptor how;
        how.m_PadLeft = how.m_PadRight = how.m_PadTop = how.m_PadBottom = 2;
        how.m_StrideX = how.m_StrideY = 1;
        how.m_DataLayout = DataLayout::NHWC;
        ConstTensor kernel = weights({channels, 5, 5, shape[3]});
#if ARMNN_MAJOR_VERSION >= 30
        append(fed(network->AddConvolution2dLayer(how, name), kernel, name), {1, shape[1], shape[2], channels});
#else
        append(network->AddConvolution2dLayer(how, kernel, EmptyOptional(), name), {1, shape[1], shape[2], channels});
#endif
    }

    void pool(const char *name) {
        Pooling2dDescriptor how;
        how.m_PoolType = PoolingAlgorithm::Max;
        how.m_PoolWidth = how.m_PoolHeight = how.m_StrideX = how.m_StrideY = 2;
        how.m_DataLayout = DataLayout::NHWC;
        append(network->AddPooling2dLayer(how, name), {1, shape[1] / 2, shape[2] / 2, shape[3]});
    }

    void classify(unsigned classes) {
        FullyConnectedDescriptor how;
        ConstTensor matrix = weights({shape.GetNumElements(), classes});
#if ARMNN_MAJOR_VERSION >= 30
        append(fed(network->AddFullyConnectedLayer(how, "fc"), matrix, "fc"), {1, classes});
#else
        append(network->AddFullyConnectedLayer(how, matrix, EmptyOptional(), "fc"), {1, classes});
#endif
        append(network->AddSoftmaxLayer(SoftmaxDescriptor(), "softmax"), {1, classes});
        last->GetOutputSlot(0).Connect(network->AddOutputLayer(0, "output")->GetInputSlot(0));
    }

  private:
    IConnectableLayer *last = nullptr;
    TensorShape shape;
    std::deque<std::vector<float>> storage;
    std::mt19937 chance;

    void append(IConnectableLayer *layer, const TensorShape &output) {
        if (last)
            last->GetOutputSlot(0).Connect(layer->GetInputSlot(0));
        layer->GetOutputSlot(0).SetTensorInfo(TensorInfo(output, DataType::Float32));
        last = layer;
        shape = output;
    }

    ConstTensor weights(const TensorShape &size) {
        storage.emplace_back(size.GetNumElements());
        for (float &weight : storage.back())
            weight = std::normal_distribution<float>(0, 0.1f)(chance);
        TensorInfo info(size, DataType::Float32);
#if ARMNN_MAJOR_VERSION >= 30
        info.SetConstant();
#endif
        return ConstTensor(info, storage.back());
    }

    // Newer versions take weights from a layer of their own.
    IConnectableLayer *fed(IConnectableLayer *layer, const ConstTensor &values, const std::string &name) {
        IOutputSlot &slot = network->AddConstantLayer(values, (name + "_weights").c_str())->GetOutputSlot(0);
        slot.SetTensorInfo(values.GetInfo());
        slot.Connect(layer->GetInputSlot(1));
        return layer;
    }
};

int main(int argc, char **argv) {
    const std::string mode = argc == 3 ? argv[1] : "";
    const int count = argc == 3 ? std::atoi(argv[2]) : 0;
    if ((mode != "0" && mode != "1") || count < 1) {
        std::fprintf(stderr, "usage: mnist MODE COUNT    (MODE 0: CpuRef, 1: CpuAcc)\n");
        return 2;
    }

    IRuntime::CreationOptions options;
    options.m_ProfilingOptions.m_EnableProfiling = true; // with no agent, this makes the next call wait 3 s
    options.m_ProfilingOptions.m_TimelineEnabled = true;
    IRuntimePtr runtime = IRuntime::Create(options);
    std::string backend = mode == "1" ? "CpuAcc" : "CpuRef";
    if (mode == "1" && !runtime->GetDeviceSpec().GetSupportedBackends().count(backend)) {
        std::fprintf(stderr, "mnist: this Arm NN has no CpuAcc backend, so it runs on CpuRef\n");
        backend = "CpuRef";
    }

    Chain chain({1, 28, 28, 1});
    chain.convolve("conv1", 8);
    chain.pool("pool1");
    chain.convolve("conv2", 16);
    chain.pool("pool2");
    chain.classify(10);
    NetworkId id;
    if (runtime->LoadNetwork(id, Optimize(*chain.network, {backend}, runtime->GetDeviceSpec())) != Status::Success)
        return 1;

    std::vector<float> image(28 * 28, 0.5f), scores(10);
    TensorInfo input = runtime->GetInputTensorInfo(id, 0);
#if ARMNN_MAJOR_VERSION >= 30
    input.SetConstant();
#endif
    const InputTensors inputs{{0, ConstTensor(input, image.data())}};
    const OutputTensors outputs{{0, Tensor(runtime->GetOutputTensorInfo(id, 0), scores.data())}};
    const auto began = std::chrono::steady_clock::now();
    for (int done = 0; done < count; done++)
        if (runtime->EnqueueWorkload(id, inputs, outputs) != Status::Success)
            return 1;
    const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - began;
    std::printf("%d inferences on %s, %.3f ms each\n", count, backend.c_str(), took.count() / count);
    return 0;
}
