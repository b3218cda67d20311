// Stands in for NVIDIA's libnvidia-ml.so.1. With SILENT, the GPU has no load to give.
typedef struct { unsigned gpu, memory; } Utilization;

static int users, only_device;

int nvmlInitWithFlags(unsigned flags) { return ++users, 0; }
int nvmlShutdown(void) { return --users, 0; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) {
    *device = &only_device;
    return users == 1 && index == 0 ? 0 : 1;
}

int nvmlDeviceGetUtilizationRates(void *device, Utilization *utilization) {
#ifdef SILENT
    return 3;
#endif
    *utilization = (Utilization){71, 9};
    return device == &only_device ? 0 : 2;
}
