// A chain of activation layers on real Arm NN. Each argument pair is a step:
//   profile 0|1|2   before anything else: off, counters only, or with the timeline (the default)
//   width N         elements in each tensor of later networks
//   load A,B,C      loads a network with layers of these names
//   run COUNT       runs the latest network, printing the raw clock before and after each inference
//   time COUNT      the same, printing only "RESULT <wall seconds> <CPU seconds>" at the end
//   touch FILE, await FILE
#include <armnn/ArmNN.hpp>

#include <cstdio>
#include <ctime>
#include <fstream>
#include <sstream>
#include <unistd.h>

using namespace armnn;

#ifndef PATIENT_ARMNN // see patient_armnn.h
namespace patient {
static void take_commands() {}
static void send_the_rest() {}
} // namespace patient
#endif

static long long now(clockid_t clock = CLOCK_MONOTONIC_RAW) {
    timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static NetworkId load(IRuntime &runtime, const std::string &names, const TensorInfo &tensor) {
    INetworkPtr network = INetwork::Create();
    IConnectableLayer *last = network->AddInputLayer(0, "in");
    auto append = [&](IConnectableLayer *layer) {
        last->GetOutputSlot(0).SetTensorInfo(tensor);
        last->GetOutputSlot(0).Connect(layer->GetInputSlot(0));
        last = layer;
    };
    std::istringstream list(names);
    for (std::string name; std::getline(list, name, ',');)
        append(network->AddActivationLayer(ActivationDescriptor(), name.c_str()));
    append(network->AddOutputLayer(0, "out"));
    NetworkId id;
    runtime.LoadNetwork(id, Optimize(*network, {Compute::CpuRef}, runtime.GetDeviceSpec()));
    return id;
}

int main(int argc, char **argv) {
    const int profile = argc > 2 && std::string(argv[1]) == "profile" ? atoi(argv[2]) : 2;
    IRuntime::CreationOptions options;
    options.m_ProfilingOptions.m_EnableProfiling = profile >= 1;
    options.m_ProfilingOptions.m_TimelineEnabled = profile >= 2;
    IRuntimePtr runtime = IRuntime::Create(options);
    NetworkId id = 0;
    std::vector<float> in(600000), out(in); // much quicker, and Arm NN 20.08 can outrun its own sender and abort
    for (int i = 1; i + 1 < argc; i += 2) {
        const std::string step = argv[i], text = argv[i + 1];
        const TensorInfo tensor({unsigned(in.size())}, DataType::Float32, 0, 0);
        if (step == "width")
            out = in = std::vector<float>(std::stoi(text));
        if (step == "load")
            id = load(*runtime, text, tensor);
        if (step == "touch")
            std::ofstream{text};
        while (step == "await" && access(text.c_str(), F_OK))
            usleep(5000);
        patient::take_commands();
        const long long began = now();
        for (int left = step == "run" || step == "time" ? std::stoi(text) : 0; left; left--) {
            TensorInfo constant = tensor;
#if ARMNN_MAJOR_VERSION >= 30
            constant.SetConstant();
#endif
            const long long before = now();
            runtime->EnqueueWorkload(id, {{0, ConstTensor(constant, in.data())}}, {{0, Tensor(tensor, out.data())}});
            if (step == "run")
                printf("%lld %lld\n", before, now());
        }
        if (step == "time")
            printf("RESULT %f %f\n", (now() - began) / 1e9, now(CLOCK_PROCESS_CPUTIME_ID) / 1e9);
    }
    fflush(stdout);
    usleep(50000); // for the library's sender; destroying the runtime would take a second
    patient::send_the_rest();
    _exit(0);
}
