// A read that the system does by itself, through io_uring or, where that is not permitted, through POSIX's queue.
#include <aio.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <sys/mman.h>
#include <sys/syscall.h>

// The system call with no library in between, as liburing and rustix make it.
static long bare_call(long number, long a, long b, long c = 0, long d = 0) {
    register long fourth asm("r10") = d, fifth asm("r8") = 0;
    asm volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(fourth), "r"(fifth) : "rcx", "r11", "memory");
    return number;
}

struct Ring {
    io_uring_params layout = {};
    int ring = bare_call(SYS_io_uring_setup, 1, (long)&layout), file = open("/proc/self/exe", O_RDONLY);

    // Reads the start of this program, and gives the number of bytes.
    long read(void *to, unsigned bytes) {
        if (ring < 0) {
            aiocb request = {}, *list = &request;
            request.aio_fildes = file, request.aio_buf = to, request.aio_nbytes = bytes;
            return lio_listio(LIO_WAIT, &list, 1, nullptr), aio_return(&request);
        }
        auto map = [&](off_t part) { return (char *)mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, part); };
        io_uring_sqe *request = (io_uring_sqe *)map(IORING_OFF_SQES);
        request->opcode = IORING_OP_READ, request->fd = file, request->addr = (long)to, request->len = bytes;
        *(unsigned *)(map(IORING_OFF_SQ_RING) + layout.sq_off.tail) = 1;
        bare_call(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS);
        return ((io_uring_cqe *)(map(IORING_OFF_CQ_RING) + layout.cq_off.cqes))->res;
    }
};
