// For `g++ -include`: Arm NN 20.08 then waits where a stall of the machine would make it abort or drop its timeline.
// It has five buffers and aborts for want of a sixth, and it drops what does not fit its socket.
// While the file `may-abort` or `may-drop` exists, it does that as usual.
#define PATIENT_ARMNN

#include <atomic>
#include <cstring>
#include <dlfcn.h>
#include <linux/sockios.h>
#include <memory>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

namespace patient {
static std::atomic<int> unsent_buffers;

// False after three seconds, which no stall explains.
template <class Condition> static bool wait_until(Condition is_met) {
    for (int waits = 0; !is_met(); usleep(1000))
        if (++waits > 3000)
            return false;
    return true;
}

static int socket_bytes(unsigned long which_queue) {
    for (int fd = 3, bytes; fd < 64; fd++) {
        sockaddr_un peer{};
        socklen_t size = sizeof peer;
        if (!getpeername(fd, (sockaddr *)&peer, &size) && !strcmp(peer.sun_path + 1, "gatord_namespace"))
            return ioctl(fd, which_queue, &bytes) ? 0 : bytes;
    }
    return 0;
}

static void take_commands() {
    wait_until([] { return !socket_bytes(SIOCINQ); });
}

static void send_the_rest() {
    wait_until([] { return unsent_buffers <= 0; });
}
} // namespace patient

// These take the place of the library's own methods, and call them.
#define LIBRARYS(symbol, ...) static const auto librarys = (__VA_ARGS__)dlsym(RTLD_NEXT, "_ZN5armnn9profiling" symbol)

namespace armnn::profiling {
struct IPacketBuffer {
    virtual ~IPacketBuffer();
};
using Buffer = std::unique_ptr<IPacketBuffer>;

struct BufferManager {
    Buffer Reserve(unsigned size, unsigned &reserved);
    void Commit(Buffer &buffer, unsigned size, bool notifies);
    void MarkRead(Buffer &buffer);
};

struct SocketProfilingConnection {
    bool WritePacket(const unsigned char *data, unsigned size);
};

Buffer BufferManager::Reserve(unsigned size, unsigned &reserved) {
    LIBRARYS("13BufferManager7ReserveEjRj", Buffer(*)(void *, unsigned, unsigned &));
    Buffer buffer;
    while (!(buffer = librarys(this, size, reserved)) && access("may-abort", F_OK))
        usleep(1000);
    return buffer;
}

void BufferManager::Commit(Buffer &buffer, unsigned size, bool notifies) {
    LIBRARYS("13BufferManager6CommitERSt10unique_ptrINS0_13IPacketBufferESt14default_deleteIS3_EEjb",
             void (*)(void *, Buffer &, unsigned, bool));
    patient::unsent_buffers++;
    librarys(this, buffer, size, notifies);
}

void BufferManager::MarkRead(Buffer &buffer) {
    LIBRARYS("13BufferManager8MarkReadERSt10unique_ptrINS0_13IPacketBufferESt14default_deleteIS3_EE",
             void (*)(void *, Buffer &));
    librarys(this, buffer);
    patient::unsent_buffers--;
}

bool SocketProfilingConnection::WritePacket(const unsigned char *data, unsigned size) {
    LIBRARYS("25SocketProfilingConnection11WritePacketEPKhj", bool (*)(void *, const unsigned char *, unsigned));
    static bool is_heard = true;
    is_heard = is_heard && patient::wait_until([] {
        return patient::socket_bytes(SIOCOUTQ) < 64 << 10 || !access("may-drop", F_OK);
    });
    return librarys(this, data, size);
}
} // namespace armnn::profiling
