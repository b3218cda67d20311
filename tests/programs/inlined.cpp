// Spends its CPU time on two marked lines of inlined functions. It needs no headers, so it builds for any processor.
extern "C" long clock();
extern "C" int atoi(const char *);

#define INLINED __attribute__((always_inline)) inline
#ifdef __clang__
#define CALLED __attribute__((noinline))
#else
#define CALLED __attribute__((noipa))  // nor cloned under another name
#endif

static volatile unsigned sink;

namespace image {

template <typename T> INLINED void accumulate(T count) {
    for (T i = 0; i < count; i++) sink = sink + i;  // accumulating
}

struct Filter {
    INLINED void rows() const { accumulate(200000); }
    CALLED void blur(long ms) const {
        for (long end = clock() + ms * 1000; clock() < end;) rows();
    }
};

}  // namespace image

namespace {
struct Tracker {
    INLINED void step() {
        for (unsigned i = 0; i < 200000; i++) sink = sink ^ i;  // stepping
    }
};
}  // namespace

CALLED void track(long ms) {
    auto frame = []() __attribute__((always_inline)) { Tracker().step(); };  // the lambda
    for (long end = clock() + ms * 1000; clock() < end;) frame();
}

// The stores keep each call from becoming a jump.
CALLED void preview(long ms) { image::Filter().blur(ms), sink = 1; }
CALLED void render(long ms) { image::Filter().blur(ms), sink = 2; }
CALLED void descend(int levels, long ms) { levels ? descend(levels - 1, ms) : track(ms), sink = 3; }

int main(int, char **arguments) {
    long unit_ms = atoi(arguments[1]);
    preview(unit_ms);
    render(3 * unit_ms);
    descend(5, unit_ms);
}
