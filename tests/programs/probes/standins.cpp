// Stand-ins for native runtimes, model-written after their public headers: the same entry points, with a sleep for an
// inference. With -DPROGRAM it is a program that uses each of them in the usual way.
#include <unistd.h>

#include <cstddef>
#include <cstdint>

#ifdef PROGRAM
#define BODY(...) ;
#else
#define BODY(...) { __VA_ARGS__; }
#endif

extern "C" {
int vxProcessGraph(void*) BODY(return usleep(1000) < 0)
int vip_run_network(void*) BODY(return usleep(1000))
int AX_ENGINE_RunSync(void*, void*) BODY(return usleep(1000) < 0)
int LiteRtRunCompiledModel(void*, size_t, size_t, void*, size_t, void*) BODY(return usleep(1000))

void* TfLiteModelCreateFromFile(const char*) BODY(return new char)
void* TfLiteInterpreterCreate(void*, void*) BODY(static char reused; return &reused)
int TfLiteInterpreterInvoke(void* interpreter) BODY(return vxProcessGraph(interpreter))  // through a delegate
void TfLiteInterpreterDelete(void*) BODY()

int rknn_run(uint64_t, void*) BODY(return 0)  // it only starts the work
int rknn_outputs_get(uint64_t, uint32_t, void*, void*) BODY(return usleep(2000))
int rknn_destroy(uint64_t) BODY(return 0)

void* whisper_init_from_file_with_params(const char*, long) BODY(return new char)
int whisper_full_with_state(void*) BODY(return usleep(1000))
int whisper_full(void* context) BODY(return whisper_full_with_state(context))

struct llama_batch {
  int32_t n_tokens;
  void* arrays[6];
};
void* llama_model_load_from_file(const char*, long) BODY(return new char)
void* llama_init_from_model(void*, long) BODY(return new char)
int llama_decode(void*, llama_batch batch) BODY(return batch.n_tokens > 512)  // a GPU does the work later
void llama_synchronize(void*) BODY(usleep(2000))
}

namespace ncnn {
struct Extractor {
  ~Extractor() {}
  int extract(int index);
  int extract(const char* name);
};
struct Net {
  int load_param(const char* path);
  Extractor create_extractor() const;
};
#ifndef PROGRAM
int Extractor::extract(int) { return usleep(1000); }
int Extractor::extract(const char* name) { return extract(*name); }
int Net::load_param(const char*) { return 0; }
Extractor Net::create_extractor() const { return {}; }
#endif
}  // namespace ncnn

namespace MNN {
struct Interpreter {
  static Interpreter* createFromFile(const char* path);
  int runSession(void* session) const;
};
#ifndef PROGRAM
Interpreter* Interpreter::createFromFile(const char*) { return new Interpreter; }
int Interpreter::runSession(void*) const { return usleep(1000); }
#endif
}  // namespace MNN

namespace hailort {
struct ConfiguredInferModel {
  int run(void* bindings, long timeout);
  int (*implementation)(unsigned) = usleep;
};
#ifndef PROGRAM
int ConfiguredInferModel::run(void*, long) { return implementation(1000); }
#endif
}  // namespace hailort

#ifdef PROGRAM
#define TIMES(count) for (int n = 0; n < count; n++)

int main() {
  char handle;
  TIMES(2) vxProcessGraph(&handle);
  TIMES(3) vip_run_network(&handle);
  TIMES(4) AX_ENGINE_RunSync(&handle, 0);
  TIMES(5) LiteRtRunCompiledModel(&handle, 0, 0, 0, 0, 0);

  const char* paths[] = {"models/detect.tflite", "models/my classes.tflite"};
  for (int model = 0; model < 2; model++) {
    void* interpreter = TfLiteInterpreterCreate(TfLiteModelCreateFromFile(paths[model]), 0);
    TIMES(6 + model) TfLiteInterpreterInvoke(interpreter);
    TfLiteInterpreterDelete(interpreter);
  }
  for (int model = 0; model < 2; model++) {
    TIMES(8 + model) rknn_run(1, 0), rknn_outputs_get(1, 0, 0, 0);
    rknn_destroy(1);
  }
  void* speech = whisper_init_from_file_with_params("ggml-tiny.bin", 0);
  TIMES(10) whisper_full(speech);

  ncnn::Net nets[2];
  nets[0].load_param("yolo.param"), nets[1].load_param("face.param");
  TIMES(11) for (auto& net : nets) {
    ncnn::Extractor extractor = net.create_extractor();
    extractor.extract("boxes"), extractor.extract("scores");
  }
  MNN::Interpreter* pose = MNN::Interpreter::createFromFile("pose.mnn");
  TIMES(12) pose->runSession(0);
  hailort::ConfiguredInferModel hailo;
  TIMES(13) hailo.run(0, 0);

  void* context = llama_init_from_model(llama_model_load_from_file("chat.gguf", 0), 0);
  llama_decode(context, {513});  // refused
  llama_decode(context, {512}), llama_decode(context, {88}), llama_synchronize(context);
  llama_synchronize(context);  // nothing is left to wait for
  TIMES(500) llama_decode(context, {1}), llama_synchronize(context);
}
#endif
