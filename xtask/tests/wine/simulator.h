/* mlx4sim's socket, for Windows code under Wine. Wine's Winsock has no Unix sockets, but its
 * programs and drivers are Linux processes, and can make system calls. SOCKET_PATH is given by the test.
 * The frames are those of tools/mlx4-client/src/frame.rs. */

enum { ENUMERATE = 1, OPEN = 2, IOCTL = 3, CANCEL = 4 };
enum { SYS_READ = 0, SYS_CLOSE = 3, SYS_SOCKET = 41, SYS_CONNECT = 42, SYS_SENDTO = 44, SYS_SHUTDOWN = 48 };
enum { LINUX_EINTR = 4, LINUX_NOSIGNAL = 0x4000 };

struct frame {
    char magic[4];
    unsigned kind, tag, argument, output_length, payload_length;
};

static long long linux_call(long long number, long long first, long long second, long long third, long long fourth)
{
    register long long r10 __asm__("r10") = fourth, r8 __asm__("r8") = 0, r9 __asm__("r9") = 0;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(first), "S"(second), "d"(third), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

/* Reads or sends all of the bytes, and says whether it could. */
static int transfer(int call, int stream, void *bytes, long long length)
{
    while (length) {
        long long done = linux_call(call, stream, (long long)bytes, length, LINUX_NOSIGNAL);
        if (done == -LINUX_EINTR)
            continue;
        if (done <= 0)
            return 0;
        bytes = (char *)bytes + done, length -= done;
    }
    return 1;
}

static int send_frame(int stream, struct frame frame, void *payload)
{
    __builtin_memcpy(frame.magic, "m4i2", sizeof frame.magic);
    return transfer(SYS_SENDTO, stream, &frame, sizeof frame) &&
           transfer(SYS_SENDTO, stream, payload, frame.payload_length);
}

/* Connects, makes a first call, and reads the answer's frame. A simulator that has gone gives none. */
static int first_call(int *stream, unsigned kind, unsigned argument, struct frame *answer)
{
    static const struct { short family; char path[108]; } address = {1, SOCKET_PATH};
    *stream = linux_call(SYS_SOCKET, address.family, 1, 0, 0);
    return !linux_call(SYS_CONNECT, *stream, (long long)&address, sizeof address, 0) &&
           send_frame(*stream, (struct frame){.kind = kind, .argument = argument}, 0) &&
           transfer(SYS_READ, *stream, answer, sizeof *answer);
}

/* The path of an adapter's device interface, after \\?\ or \??\. The last character is its number. */
#define INTERFACE_PATH L"PCI#VEN_15B3&DEV_1003#0"
