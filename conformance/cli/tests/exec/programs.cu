// Correct programs, which check their own results.
#include <cooperative_groups.h>
#include <poll.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "cases.h"
#include "ring.h"

__device__ int table[4] = {1, 2, 3, 4};
__constant__ int factor;
__managed__ int total = 5;

__global__ void scale_table(int *to) { to[threadIdx.x] = table[threadIdx.x] * factor; }
__global__ void count() { atomicAdd(&total, 1); }
__global__ void bump(int *counter) { atomicAdd(counter, 1); }
__global__ void fill_every_other(int *to, int value) { to[2 * threadIdx.x] = value; }
__global__ void greet(int number) { printf("device %d\n", number); }

__global__ void publish(int *data, volatile int *flag) {
    *data = 42;
    __threadfence_system();
    *flag = 1;
}

__global__ void await(int *to, const int *data, volatile int *flag) {
    while (!*flag) {}
    __threadfence_system();
    *to = *data;
}

__global__ void reverse(int *x) {
    auto grid = cooperative_groups::this_grid();
    int value = x[grid.size() - 1 - grid.thread_rank()];
    grid.sync();
    x[grid.thread_rank()] = value;
}

__global__ void count_down(int *left, cudaGraphConditionalHandle again) {
    cudaGraphSetConditional(again, --*left > 0);
}

CASE(the_legacy_stream_orders_blocking_ones) {
    int *x = device(64), *y = device(64);
    fill<<<1, 64, 0, stream(cudaStreamDefault)>>>(x, 2);
    fill<<<1, 64>>>(y, 1);
    add<<<1, 64, 0, stream(cudaStreamDefault)>>>(y, x);
    add<<<1, 64, 0, cudaStreamPerThread>>>(x, zeros(64));
    EXPECT(download(y + 63) == 3);
}

CASE(streams_share_a_buffer_byte_by_byte) {
    int *x = device(128), *counter = zeros(1);
    for (int i = 0; i < 2; i++) {
        cudaStream_t own = stream();
        fill_every_other<<<1, 64, 0, own>>>(x + i, i + 1);
        bump<<<2, 32, 0, own>>>(counter);
    }
    EXPECT(download(x + 126) == 1 && download(x + 127) == 2 && download(counter) == 128);
}

CASE(free_waits_by_itself) {
    int *x = device(64), *y = zeros(64), *host = pinned(64);
    cudaStream_t a = stream();
    fill<<<1, 64, 0, a>>>(x, 7);
    add<<<1, 64, 0, a>>>(y, x);
    OK(cudaMemcpyAsync(host, y, 256, cudaMemcpyDefault, a));
    OK(cudaFree(x));
    EXPECT(host[63] == 7);
}

CASE(variables) {
    int *x = device(4), three = 3, values[4];
    OK(cudaMemcpyToSymbol(factor, &three, 4));
    OK(cudaMemcpyToSymbol(table, &three, 4, 4));
    scale_table<<<1, 4>>>(x);
    OK(cudaMemcpyFromSymbol(values, table, 16));
    EXPECT(values[3] == 4 && download(x) == 3 && download(x + 1) == 9);
    total += 1;
    count<<<1, 4>>>();
    OK(cudaDeviceSynchronize());
    EXPECT(total == 10);
}

CASE(the_host_polls_a_flag) {
    int *shared = pinned(2048);
    publish<<<1, 1>>>(shared + 2000, shared);
    while (!*(volatile int *)shared) {}
    EXPECT(shared[2000] == 42);
}

CASE(the_host_polls_a_plain_store) {
    int *flag = pinned(1);
    fill<<<1, 1>>>(flag, 3);
    while (!*(volatile int *)flag) {}
    EXPECT(*flag == 3);
}

CASE(the_host_polls_slowly_or_between_calls) {
    int *flags = pinned(2), ordinal;
    fill<<<1, 1>>>(flags, 3);
    while (!*(volatile int *)flags) usleep(60000);
    fill<<<1, 1>>>(flags + 1, 4);
    while (!*(volatile int *)(flags + 1)) cudaGetDevice(&ordinal);
    EXPECT(flags[0] + flags[1] == 7);
}

CASE(files_use_the_bytes_beside_running_work) {
    int *halves = pinned(128), *input = managed(1 << 14), *x = zeros(64);
    FILE *zero = fopen("/dev/zero", "r"), *file = tmpfile();
    fill<<<1, 64>>>(halves, 1);
    EXPECT(read(fileno(zero), halves + 64, 256) == 256);
    memset(input, 1, 1 << 16);
    add<<<1, 64>>>(x, input);
    EXPECT(fwrite(input, 4, 1 << 14, file) == 1 << 14);
    iovec parts[] = {{halves + 64, 256}, {input, 512}};
    EXPECT(writev(fileno(file), parts, 2) == 768);
    EXPECT(download(x) == 0x01010101 && halves[63] == 1);
}

CASE(a_host_function_saves_each_download) {
    static FILE *file = tmpfile();
    int *x = device(64), *host = pinned(64);
    for (int round = 0; round < 3; round++) {
        fill<<<1, 64>>>(x, round);
        OK(cudaMemcpyAsync(host, x, 256, cudaMemcpyDeviceToHost));
        OK(cudaLaunchHostFunc(0, [](void *data) { fwrite(data, 4, 64, file); }, host));
    }
    OK(cudaDeviceSynchronize());
    EXPECT(ftell(file) == 768);
}

CASE(a_thread_that_blocks_signals_reads_an_input) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    int *input = managed(64), *x = zeros(64);
    memset(input, 0, 256);
    add<<<1, 64>>>(x, input);
    EXPECT(*(volatile int *)input == 0);
}

CASE(system_calls_use_the_bytes_beside_running_work) {
    int *halves = pinned(128), ends[2];
    OK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
    fill<<<1, 64>>>(halves, 1);
    iovec part = {halves + 64, 256};
    msghdr message = {nullptr, 0, &part, 1};
    EXPECT(syscall(SYS_write, ends[0], halves + 64, 256) == 256 && recvmsg(ends[1], &message, 0) == 256);
    OK(syscall(SYS_clock_gettime, CLOCK_REALTIME, halves + 64));
    EXPECT(download(halves) == 1 && halves[64] > 0);
}

CASE(the_c_library_uses_texts_and_structs_beside_running_work) {
    struct Job {
        int results[64];
        char path[16], buffer[256], text[20000];
        struct stat status;
    } *job = (Job *)managed(sizeof(Job) / 4);
    strcpy(job->path, "/dev/null"), memset(job->text, 'a', sizeof job->text - 1);
    fill<<<1, 64>>>(job->results, 1);
    FILE *file = fopen(job->path, "w");
    EXPECT(file && fputs(job->text, file) >= 0 && fprintf(file, "%s\n", job->text) == sizeof job->text);
    OK(fflush(file) || fstat(fileno(file), &job->status) || !S_ISCHR(job->status.st_mode));
    OK(setvbuf(file, job->buffer, _IOFBF, sizeof job->buffer) || fputc('a', file) != 'a' || fclose(file));
    EXPECT(download(job->results) == 1);
}

CASE(any_system_call_of_any_thread_uses_the_bytes_beside_running_work) {
    struct Job {
        int results[64], status;
        char word[8];
        utsname name;
    };
    static std::atomic<Job *> job;
    static int ends[2];
    auto use = [] { OK(bare_call(SYS_uname, (long)&job.load()->name, 0) || getcwd(job.load()->word, 1) || errno != ERANGE); };
    sem_t start;
    OK(pipe(ends) || sem_init(&start, 0, 0));
    std::thread earlier([&] { OK(sem_wait(&start)), use(); });
    usleep(20000);
    job = (Job *)managed(1024);
    strcpy(job.load()->word, "exit 5");
    fill<<<1, 64>>>(job.load()->results, 1);
    OK(sem_post(&start)), earlier.join();
    use(), std::thread(use).join();
    pid_t child;
    const char *arguments[] = {"sh", "-c", "exit 5", nullptr};
    OK(posix_spawnp(&child, "sh", nullptr, nullptr, (char **)arguments, environ));
    EXPECT(waitpid(child, &job.load()->status, 0) == child && WEXITSTATUS(job.load()->status) == 5);
    iovec from = {job.load()->word, 8}, to = {&job.load()->name, 8};
    EXPECT(vmsplice(ends[1], &from, 1, 0) == 8 && readv(ends[0], &to, 1) == 8);
    EXPECT(download(job.load()->results) == 1 && !strcmp(job.load()->name.sysname, "exit 5"));
}

CASE(signals_and_cancellation_interrupt_system_calls_beside_running_work) {
    static int *halves = pinned(128), ends[2];
    sigset_t all, others;
    sigfillset(&all), sigfillset(&others), sigdelset(&others, SIGUSR1);
    fill<<<1, 64>>>(halves, 1);
    for (int it = 1; it < 32; it++) signal(it, SIG_DFL);
    signal(SIGUSR1, [](int) { write(ends[1], halves + 64, 4); });
    OK(pipe(ends) || sigprocmask(SIG_BLOCK, &all, nullptr) || raise(SIGUSR1));
    EXPECT(sigsuspend(&others) == -1 && read(ends[0], halves + 65, 8) == 4);
    OK(raise(SIGUSR1));
    EXPECT(pselect(0, nullptr, nullptr, nullptr, nullptr, &others) == -1 && read(ends[0], halves + 65, 8) == 4);
    for (int round = 0; round < 20; round++) {
        pthread_t reader;
        void *result;
        OK(pthread_create(&reader, nullptr, [](void *) { return (void *)read(ends[0], halves + 64, 4); }, nullptr));
        usleep(20 * round);
        OK(pthread_cancel(reader) || pthread_join(reader, &result) || result != PTHREAD_CANCELED);
    }
}

CASE(a_handler_on_a_small_stack_makes_a_system_call) {
    static char room[4][8192];
    static int *halves, zero = open("/dev/zero", O_RDONLY);
    struct sigaction action = {};
    action.sa_handler = [](int) { halves[65] += read(zero, halves + 64, 4); }, action.sa_flags = SA_ONSTACK;
    stack_t before = {room[1], 0, 8192}, after = {room[3], 0, 8192};
    OK(read(zero, room, 0) || sigaction(SIGUSR1, &action, nullptr) || sigaltstack(&before, nullptr));
    fill<<<1, 64>>>(halves = pinned(128), 1);
    OK(raise(SIGUSR1) || sigaltstack(&after, nullptr) || raise(SIGUSR1));
    EXPECT(halves[65] == 8 && std::count(room[0], room[1], 0) + std::count(room[2], room[3], 0) == 2 * 8192);
}

CASE(crash_handlers_have_an_alternate_stack) {
    static char room[1 << 16];
    struct sigaction action = {};
    action.sa_handler = [](int) { _exit(5); }, action.sa_flags = SA_ONSTACK;
    stack_t on = {room, 0, sizeof room}, off = {nullptr, SS_DISABLE};
    OK(sigaltstack(&on, nullptr));
    for (int it : {SIGSEGV, SIGTRAP, SIGSYS}) OK(sigaction(it, &action, nullptr));
    int *halves = managed(128);
    fill<<<1, 64>>>(halves, 1);
    halves[64] = 2;
    EXPECT(download(halves) + halves[64] == 3);
    OK(sigaltstack(&off, nullptr));
}

CASE(a_small_alternate_stack_is_saved_and_restored) {
    static char room[16384];
    static volatile int handled;
    struct sigaction action = {};
    action.sa_handler = [](int) { handled = getpid(); }, action.sa_flags = SA_ONSTACK;
    stack_t small = {room, 0, sizeof room}, off = {nullptr, SS_DISABLE}, saved;
    fill<<<1, 64>>>(managed(64), 1);
    OK(sigaltstack(&small, nullptr) || sigaltstack(&off, &saved));
    EXPECT(saved.ss_sp == room && saved.ss_size == sizeof room && !saved.ss_flags);
    OK(sigaltstack(&saved, nullptr) || sigaction(SIGUSR1, &action, nullptr) || raise(SIGUSR1));
    EXPECT(handled == getpid());
}

// A thread is in a `call` from before the first shared memory. After its `release` it sends some of that.
template <class Call, class Release> static void block_from_the_start(Call call, Release release) {
    std::atomic<int *> halves;
    int ends[2];
    OK(pipe(ends) || cudaFree(0));
    std::thread blocked([&] { call(), EXPECT(write(ends[1], halves + 64, 4) == 4); });
    usleep(20000);
    halves = managed(128);
    fill<<<1, 64>>>(halves, 1);
    release(blocked.native_handle()), blocked.join();
    EXPECT(download(halves) == 1);
}

CASE(an_earlier_thread_writes_more_than_a_pipe_holds) {
    static char bytes[2][1 << 18];
    int ends[2];
    OK(pipe(ends));
    block_from_the_start([&] { EXPECT(write(ends[1], bytes[0], sizeof *bytes) == sizeof *bytes); },
                         [&](pthread_t) { EXPECT(fread(bytes[1], sizeof *bytes, 1, fdopen(ends[0], "r"))); });
}

CASE(an_earlier_thread_waits_for_a_whole_message) {
    char message[2];
    int ends[2];
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) || write(ends[1], "a", 1) != 1);
    block_from_the_start([&] { EXPECT(recv(ends[0], message, 2, MSG_WAITALL) == 2); },
                         [&](pthread_t) { EXPECT(write(ends[1], "b", 1) == 1); });
}

static void terminate(pthread_t thread) { OK(pthread_kill(thread, SIGTERM)); }

CASE(an_earlier_thread_reads_signals_from_a_file) {
    sigset_t all;
    signalfd_siginfo taken;
    OK(sigfillset(&all) || sigprocmask(SIG_BLOCK, &all, nullptr));
    int file = signalfd(-1, &all, 0);
    block_from_the_start([&] { EXPECT(read(file, &taken, sizeof taken) > 0 && taken.ssi_signo == SIGTERM); }, terminate);
}

CASE(an_earlier_thread_waits_for_signals) {
    sigset_t all;
    int taken;
    OK(sigfillset(&all) || sigprocmask(SIG_BLOCK, &all, nullptr));
    block_from_the_start([&] { EXPECT(!sigwait(&all, &taken) && taken == SIGTERM); }, terminate);
}

CASE(an_earlier_thread_sleeps_undisturbed) {
    std::atomic<bool> is_over(false);
    block_from_the_start([&] { while (!is_over) OK(usleep(10)); }, [&](pthread_t) { is_over = true; });
}

CASE(system_calls_refuse_bad_pointers) {
    void *nowhere = (void *)4096;
    msghdr message = {nullptr, 0, (iovec *)nowhere, 1};
    int ends[2];
    OK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
    fill<<<1, 64>>>(managed(64), 1);
    EXPECT(writev(ends[1], (iovec *)nowhere, 1) == -1 && errno == EFAULT);
    for (msghdr *it : {&message, (msghdr *)nowhere}) EXPECT(sendmsg(ends[1], it, 0) == -1 && errno == EFAULT);
    EXPECT(bare_call(SYS_rt_sigprocmask, SIG_BLOCK, (long)nowhere, 0, 8) == -EFAULT);
}

CASE(a_datagrams_sender_is_stored_beside_running_work) {
    int *x = managed(2048), ends[2];
    char byte;
    OK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) || write(ends[1], "a", 1) != 1);
    x[1024] = 64;
    fill<<<1, 64>>>(x, 1);
    EXPECT(recvfrom(ends[0], &byte, 1, MSG_DONTWAIT, (sockaddr *)(x + 64), (socklen_t *)x + 1024) == 1 && byte == 'a');
}

CASE(a_thread_outlives_the_main_one) {
    static int *x = managed(64);
    fill<<<1, 64>>>(x, 1);
    std::thread([] { usleep(30000), EXPECT(download(x) == 1), exit(0); }).detach();
    pthread_exit(nullptr);
}

CASE(wide_accesses_end_just_before_running_work) {
    char *bytes = (char *)pinned(4096), copy[8192];
    for (volatile size_t length = 4; length < 8192; length = length * 3 / 8 * 4 + 4) {
        fill<<<1, 64>>>((int *)bytes, 1), fill<<<1, 64>>>((int *)(bytes + 256 + length), 1);
        memset(bytes + 256, 7, length), memcpy(copy, bytes + 256, length), memmove(bytes + 256, copy, length);
        OK(memcmp(bytes + 256, copy, length) || memcmp(copy, bytes + 256, length) || cudaDeviceSynchronize());
    }
}

CASE(a_text_ends_just_before_running_work) {
    char *volatile text = (char *)managed(1024), copy[1024];
    for (int length = 3; length < 700; length += 36) {
        memset(text, 'a', length), text[length] = 0;
        fill<<<1, 64>>>((int *)(text + length + 1), 1);
        EXPECT(strlen(text) == length && !strchr(text, 'b') && !strcmp(strcpy(copy, text), text));
        OK(cudaDeviceSynchronize());
    }
}

CASE(a_ring_fills_one_half_while_a_kernel_fills_the_other) {
    int *halves = pinned(128);
    Ring ring;
    fill<<<1, 64>>>(halves, 1);
    EXPECT(ring.read(halves + 64, 256) == 256 && !memcmp(halves + 64, "\177ELF", 4));
    EXPECT(download(halves) == 1);
}

// Has a thread that `block`s signals, and makes no call, use the bytes beside running work.
template <class Block> static void use_from_a_worker(Block block) {
    std::atomic<bool> is_ready(false);
    std::atomic<int *> halves(nullptr);
    std::thread worker([&] {
        block(), is_ready = true;
        while (!halves) usleep(100);
        halves[64] = 2;
    });
    while (!is_ready) usleep(100);
    int *x = pinned(128);
    fill<<<1, 64>>>(x, 1);
    halves = x;
    worker.join();
    EXPECT(download(x) + x[64] == 3);
}

CASE(a_worker_blocks_all_signals) {
    sigset_t all;
    sigfillset(&all);
    fill<<<1, 64>>>(pinned(64), 1);
    use_from_a_worker([&] { pthread_sigmask(SIG_BLOCK, &all, nullptr); });
}

CASE(a_worker_has_blocked_faults_unseen) {
    long fault = 1 << SIGSEGV - 1;
    use_from_a_worker([&] { OK(bare_call(SYS_rt_sigprocmask, SIG_BLOCK, (long)&fault, 0, 8)); });
}

CASE(a_worker_has_blocked_all_signals_unseen) {
    long all = ~(3l << 31);
    use_from_a_worker([&] { OK(bare_call(SYS_rt_sigprocmask, SIG_BLOCK, (long)&all, 0, 8)); });
}

CASE(the_program_handles_its_own_faults_and_signals) {
    static sigjmp_buf retry;
    static volatile int faults, *halves = pinned(128);
    volatile int *guard = (int *)mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    fill<<<1, 64>>>((int *)halves, 1);
    EXPECT(signal(SIGSEGV, [](int) { faults++, siglongjmp(retry, 1); }) == SIG_DFL);
    for (int round = 0; round < 2; round++) {
        if (!sigsetjmp(retry, 1)) *guard = 1;
        halves[64]++;
    }
    sysv_signal(SIGSEGV, [](int) { _exit(3); });
    EXPECT(halves[64] == 2);
    struct sigaction action = {};
    action.sa_handler = [](int) { halves[64]++; }, sigfillset(&action.sa_mask);
    OK(sigaction(SIGUSR1, &action, nullptr) || raise(SIGUSR1));
    EXPECT(faults == 2 && halves[64] == 3);
}

CASE(a_timer_and_threads_use_the_bytes_beside_running_work) {
    static int *quarters = pinned(256), zero = open("/dev/zero", O_RDWR);
    std::atomic<bool> is_over(false);
    signal(SIGALRM, [](int) { quarters[64]++, write(zero, quarters + 64, 4); });
    ualarm(300, 300);
    std::thread reader([&] { while (!is_over) EXPECT(read(zero, quarters + 128, 256) == 256), usleep(10); });
    for (int round = 0; round < 100; round++) {
        fill<<<1, 64>>>(quarters, round);
        quarters[192]++;
        EXPECT(cudaDeviceSynchronize() == cudaSuccess && quarters[0] == round);
    }
    is_over = true;
    reader.join();
}

CASE(threads_wait_for_a_lock_beside_running_work) {
    int *x = managed(128);
    pthread_mutex_t *lock = (pthread_mutex_t *)(x + 64);
    fill<<<1, 64>>>(x, 1);
    OK(pthread_mutex_lock(lock));
    std::thread other([&] { OK(pthread_mutex_lock(lock)); });
    usleep(20000);
    OK(pthread_mutex_unlock(lock));
    other.join();
}

CASE(the_child_of_a_fork_has_no_watch) {
    int *halves = (int *)memset(aligned_alloc(4096, 4096), 0, 4096), status;
    OK(cudaHostRegister(halves, 4096, 0));
    fill<<<1, 64>>>(halves, 1);
    if (!fork()) _exit(halves[64] + (bare_call(SYS_getrandom, (long)halves, 4) != 4));
    EXPECT(wait(&status) > 0 && status == 0);
    EXPECT(download(halves) == 1);
}

CASE(the_child_of_a_fork_runs_none_of_its_parents_work) {
    int *shared = (int *)mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), status;
    cudaStream_t a = stream();
    OK(cudaHostRegister(shared, 4096, 0));
    shared[1] = 1;
    add<<<1, 1, 0, a>>>(shared, shared + 1);
    if (!fork()) exit(cudaStreamSynchronize(a) != cudaErrorInitializationError);
    EXPECT(wait(&status) > 0 && status == 0 && download(shared) == 1);
}

CASE(a_graphs_pageable_memory_is_the_hosts_again_after_its_copy) {
    static const int constants[4096] = {7};
    int *x = device(4096), *host = (int *)malloc(16384);
    cudaStream_t a = stream();
    cudaEvent_t copied = event();
    OK(cudaGraphLaunch(instantiate(captured(a, [&] {
        OK(cudaMemcpyAsync(x, constants, 16384, cudaMemcpyHostToDevice, a));
        OK(cudaMemcpyAsync(host, x, 16384, cudaMemcpyDeviceToHost, a));
        OK(cudaEventRecordWithFlags(copied, a, cudaEventRecordExternal));
        fill<<<1, 64, 0, a>>>(x, 1);
    })), a));
    OK(cudaEventSynchronize(copied));
    EXPECT(host[0] == 7 && bare_call(SYS_getrandom, (long)(host + 2048), 4) == 4);
    free(host);
    EXPECT(download(x) == 1);
}

CASE(the_host_polls_a_registered_word) {
    static volatile int flag;
    OK(cudaHostRegister((int *)&flag, 4, 0));
    for (int round = 0; round < 2; round++, flag = 0) {
        OK(cudaMemsetAsync((int *)&flag, 1, 4));
        while (!flag) {}
    }
    int ordinal;
    OK(cudaMemsetAsync((int *)&flag, 1, 4));
    while (!flag) usleep(300000), cudaGetDevice(&ordinal);
}

CASE(the_host_works_beside_a_registered_word) {
    int words[3] = {1, 2, 3};
    OK(cudaHostRegister(words, sizeof words, 0));
    fill<<<1, 1>>>(words + 1, 7);
    EXPECT(words[0] + words[2] == 4);
    std::thread([] {}).join();
    fill<<<1, 1>>>(words + 1, 8);
    OK(system("true") || cudaDeviceSynchronize() || words[1] != 8 || cudaHostUnregister(words));
}

CASE(a_kernel_polls_the_host) {
    int *shared = pinned(2), *x = device(1);
    cudaStream_t a = stream();
    await<<<1, 1, 0, a>>>(x, shared + 1, shared);
    usleep(50000);
    EXPECT(cudaStreamQuery(a) == cudaErrorNotReady);
    shared[1] = 9;
    std::atomic_thread_fence(std::memory_order_seq_cst);
    *(volatile int *)shared = 1;
    EXPECT(download(x) == 9);
}

CASE(the_host_works_beside_the_device) {
    int *x = managed(128), *staging = pinned(1 << 16), *y = device(1 << 16);
    fill<<<1, 64>>>(x, 1);
    x[64] = 2;
    OK(cudaMemcpyAsync(y, staging, 100000, cudaMemcpyDefault, stream()));
    FILE *zero = fopen("/dev/zero", "r");
    EXPECT(staging[0] == 0 && read(fileno(zero), staging + 25000, 100000) == 100000);
    OK(cudaDeviceSynchronize());
    EXPECT(x[63] + x[64] == 3);
}

CASE(registered_memory) {
    std::vector<int> host(5000, 1);
    int *mapped, *x = device(5000);
    OK(cudaHostRegister(host.data(), 20000, cudaHostRegisterMapped));
    OK(cudaHostGetDevicePointer(&mapped, host.data() + 100, 0));
    fill<<<1, 64>>>(mapped, 5);
    add<<<1, 64>>>(host.data(), mapped);
    OK(cudaMemcpyAsync(x, host.data(), 20000, cudaMemcpyHostToDevice));
    EXPECT(download(x) == 6 && host[163] == 5 && host[164] == 1);
    OK(cudaHostUnregister(host.data()));
}

CASE(a_host_function_tells_the_host) {
    static std::atomic<int> seen;
    int *x = device(64), *host = pinned(64);
    cudaStream_t a = stream();
    fill<<<1, 64, 0, a>>>(x, 4);
    OK(cudaMemcpyAsync(host, x, 256, cudaMemcpyDefault, a));
    OK(cudaLaunchHostFunc(a, [](void *host) { seen = *(int *)host; }, host));
    while (!seen) {}
    EXPECT(seen + host[63] == 8);
}

CASE(streams_wait_for_values) {
    int *flag = zeros(1), *x = zeros(64), *y = zeros(64);
    cudaStream_t a = stream(), b = stream();
    fill<<<1, 64, 0, a>>>(x, 0), add<<<1, 64, 0, a>>>(y, x);
    OK(cudaDeviceSynchronize());
    OK(cuStreamWaitValue32(b, (CUdeviceptr)flag, 2, CU_STREAM_WAIT_VALUE_GEQ));
    add<<<1, 64, 0, b>>>(y, x);
    fill<<<1, 64, 0, a>>>(x, 6);
    OK(cuStreamWriteValue32(a, (CUdeviceptr)flag, 3, 0));
    EXPECT(download(y) == 6);
}

CASE(pitched_copies) {
    int host[2][3][5], back[2][3][5] = {};
    for (int i = 0; i < 30; i++) (&host[0][0][0])[i] = i;
    cudaPitchedPtr box;
    cudaExtent all = make_cudaExtent(20, 3, 2);
    OK(cudaMalloc3D(&box, all));
    cudaMemcpy3DParms up = {0, {}, {host, 20, 20, 3}, 0, {}, box, all, cudaMemcpyHostToDevice};
    OK(cudaMemcpy3D(&up));
    OK(cudaMemset2D((char *)box.ptr + 4, box.pitch, 0, 4, 6));
    cudaMemcpy3DParms down = {0, {4, 1, 1}, box, 0, {}, {back, 20, 20, 3}, {8, 2, 1}, cudaMemcpyDefault};
    OK(cudaMemcpy3D(&down));
    EXPECT(back[0][0][0] == 0 && back[0][0][1] == 22 && back[0][1][1] == 27 && back[0][1][2] == 0);
    OK(cudaMemcpy2D(back, 20, box.ptr, box.pitch, 20, 6, cudaMemcpyDeviceToHost));
    EXPECT(back[1][2][4] == 29 && back[1][2][1] == 0);
}

CASE(virtual_memory_keeps_its_contents) {
    int *x = reserve();
    CUdeviceptr start = (CUdeviceptr)x;
    CUmemGenericAllocationHandle memory;
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    fill<<<1, 64>>>(x, 8);
    OK(cudaDeviceSynchronize());
    OK(cuMemRetainAllocationHandle(&memory, x));
    OK(cuMemUnmap(start, GRANULE));
    OK(cuMemMap(start + GRANULE, GRANULE, 0, memory, 0));
    OK(cuMemSetAccess(start + GRANULE, GRANULE, &access, 1));
    EXPECT(download(x + GRANULE / 4 + 63) == 8);
}

__global__ void fill_in_turns(int *even, int *odd) { (threadIdx.x % 2 ? odd : even)[threadIdx.x] = threadIdx.x; }

CASE(memory_with_two_addresses_wraps_around) {
    int *first = ring_buffer(), *second = first + GRANULE / 4;
    fill<<<1, 64>>>(second - 32, 4);
    add<<<1, 32>>>(first, second + GRANULE / 4 - 32);
    fill_in_turns<<<1, 64>>>(first + 64, second + 64);
    EXPECT(download(second + 31) == 8 && download(first + 127) == 63 && download(second + 126) == 62);
    fill<<<1, 64>>>(second, 5);
    OK(cuMemUnmap((CUdeviceptr)first, GRANULE));
    EXPECT(download(second + 63) == 5 && download(second + 127) == 63);
}

CASE(physical_memory_on_the_host_is_shared_at_each_address) {
    int *first = reserve_on_the_host(true), *second = first + GRANULE / 4;
    first[64] = 3;
    fill<<<1, 64>>>(first, 4);
    add<<<1, 1>>>(second + 63, second + 64);
    EXPECT(download(first + 63) == 7 && first[63] == 7 && second[0] == 4);
    OK(cuMemUnmap((CUdeviceptr)first, GRANULE));
    second[1] = 9;
    EXPECT(download(second + 63) == 7 && download(second + 1) == 9);
    OK(cuMemUnmap((CUdeviceptr)second, GRANULE) || cuMemAddressFree((CUdeviceptr)first, 2 * GRANULE));
}

CASE(a_cooperative_launch) {
    int *x = zeros(128);
    void *arguments[] = {&x};
    fill<<<1, 1>>>(x, 1);
    OK(cudaLaunchCooperativeKernel(reverse, 4, 32, arguments));
    EXPECT(download(x + 127) == 1);
}

CASE(a_captured_graph_is_replayed_and_updated) {
    int *y = zeros(64);
    cudaStream_t a = stream(), b = stream();
    auto add_constant = [&](int value) {
        return captured(a, [&] {
            int *x;
            OK(cudaMallocAsync(&x, 256, a));
            order(a, b);
            fill<<<1, 64, 0, b>>>(x, value);
            order(b, a);
            add<<<1, 64, 0, a>>>(y, x);
            OK(cudaFreeAsync(x, a));
        });
    };
    cudaGraphExec_t executable = instantiate(add_constant(1));
    OK(cudaGraphLaunch(executable, a));
    OK(cudaGraphLaunch(executable, b));
    EXPECT(download(y) == 2);

    auto set = [&](int value) { return captured(a, [&] { fill<<<1, 64, 0, a>>>(y, value); }); };
    cudaGraphExecUpdateResultInfo result;
    executable = instantiate(set(5));
    OK(cudaGraphExecUpdate(executable, set(6), &result));
    OK(cudaGraphLaunch(executable, a));
    EXPECT(download(y) == 6);
}

CASE(a_node_is_read_back_and_changed) {
    int *x = zeros(64), seven = 7;
    cudaStream_t a = stream();
    cudaGraph_t graph = captured(a, [&] { fill<<<1, 64, 0, a>>>(x, 1); });
    cudaGraphExec_t executable = instantiate(graph);
    cudaGraphNode_t node;
    size_t nodes = 1;
    cudaKernelNodeParams parameters;
    OK(cudaGraphGetNodes(graph, &node, &nodes));
    OK(cudaGraphKernelNodeGetParams(node, &parameters));
    EXPECT(parameters.func == (void *)fill && *(int *)parameters.kernelParams[1] == 1);
    void *arguments[] = {parameters.kernelParams[0], &seven};
    parameters.kernelParams = arguments;
    OK(cudaGraphExecKernelNodeSetParams(executable, node, &parameters));
    OK(cudaGraphLaunch(executable, a));
    EXPECT(download(x) == 7);
}

CASE(a_graph_loops) {
    int *left = device(1), *rounds = zeros(1);
    fill<<<1, 1>>>(left, 5);
    cudaGraph_t graph;
    cudaGraphNode_t node;
    cudaGraphNodeParams loop = {cudaGraphNodeTypeConditional};
    OK(cudaGraphCreate(&graph, 0));
    OK(cudaGraphConditionalHandleCreate(&loop.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
    loop.conditional.type = cudaGraphCondTypeWhile, loop.conditional.size = 1;
    OK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &loop));
    cudaStream_t a = stream();
    cudaGraph_t body = loop.conditional.phGraph_out[0];
    OK(cudaStreamBeginCaptureToGraph(a, body, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
    bump<<<1, 1, 0, a>>>(rounds);
    count_down<<<1, 1, 0, a>>>(left, loop.conditional.handle);
    OK(cudaStreamEndCapture(a, &body));
    OK(cudaGraphLaunch(instantiate(graph), 0));
    EXPECT(download(rounds) == 5);
}

CASE(the_host_sees_a_graphs_event_while_its_later_nodes_wait) {
    static std::atomic<bool> may_end;
    int *x = pinned(64);
    cudaStream_t a = stream();
    cudaEvent_t filled = event();
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal));
    fill<<<1, 64, 0, a>>>(x, 5);
    OK(cudaEventRecordWithFlags(filled, a, cudaEventRecordExternal));
    OK(cudaLaunchHostFunc(a, [](void *) { while (!may_end.exchange(false)) usleep(100); }, nullptr));
    OK(cudaStreamEndCapture(a, &graph));
    OK(cudaGraphInstantiate(&executable, graph));
    for (int round = 0; round < 2; round++) {
        x[63] = 0;
        OK(cudaGraphLaunch(executable, a));
        OK(cudaEventSynchronize(filled));
        EXPECT(x[63] == 5 && cudaStreamQuery(a) == cudaErrorNotReady);
        may_end = true;
        OK(cudaStreamSynchronize(a));
    }
}

CASE(threads_have_streams_of_their_own) {
    std::vector<std::thread> threads;
    for (int i = 0; i < 4; i++) {
        threads.emplace_back([i] {
            int *x = device(64), *host = pinned(64);
            for (int round = 0; round < 20; round++) {
                fill<<<1, 64, 0, cudaStreamPerThread>>>(x, i + round);
                OK(cudaMemcpyAsync(host, x, 256, cudaMemcpyDefault, cudaStreamPerThread));
                OK(cudaStreamSynchronize(cudaStreamPerThread));
                EXPECT(host[63] == i + round);
            }
        });
    }
    for (auto &thread : threads) thread.join();
}

CASE(a_reset_starts_afresh) {
    for (int round = 0; round < 2; round++) {
        int values[4], *x = device(64);
        OK(cudaMemcpyFromSymbol(values, table, 16));
        EXPECT(values[0] == 1);
        fill<<<1, 64>>>(x, 9);
        OK(cudaMemcpyToSymbol(table, x, 16, 0, cudaMemcpyDeviceToDevice));
        OK(cudaDeviceReset());
    }
}

CASE(the_driver_loads_ptx) {
    const char *ptx = ".version 8.0\n.target sm_70\n.address_size 64\n.global .u32 seed = 11;\n"
                      ".entry put(.param .u64 to) { .reg .u64 a; .reg .u32 v; ld.param.u64 a, [to];"
                      " ld.global.u32 v, [seed]; st.u32 [a], v; }";
    CUcontext context;
    CUlibrary library;
    CUkernel kernel;
    CUdeviceptr x;
    decltype(&cuMemAlloc) allocate;
    int value;
    OK(cuInit(0));
    OK(cuCtxCreate(&context, nullptr, 0, 0));
    OK(cuGetProcAddress("cuMemAlloc", (void **)&allocate, CUDA_VERSION, 0, nullptr));
    OK(allocate(&x, 4));
    OK(cuLibraryLoadData(&library, ptx, nullptr, nullptr, 0, nullptr, nullptr, 0));
    OK(cuLibraryGetKernel(&kernel, library, "put"));
    size_t size = sizeof x;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &x, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, nullptr};
    OK(cuLaunchKernel((CUfunction)kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra));
    OK(cuMemcpyDtoH(&value, x, 4));
    EXPECT(value == 11);
    OK(cuCtxDestroy(context));
}

CASE(the_driver_links_ptx) {
#define HEADER ".version 8.0\n.target sm_70\n.address_size 64\n"
    // Each has its own `seed`, and the strong `step` replaces the weak one.
    char caller[] = HEADER ".global .u32 seed = 11;\n.weak .global .u32 step = 1;\n"
                           ".extern .func (.reg .u32 v) next();\n"
                           ".visible .entry put(.param .u64 to) { .reg .u64 a; .reg .u32 v, w; ld.param.u64 a, [to];"
                           " call (v), next, (); ld.global.u32 w, [seed]; add.u32 v, v, w;"
                           " ld.global.u32 w, [step]; add.u32 v, v, w; st.u32 [a], v; }";
    char callee[] = HEADER ".global .u32 seed = 200;\n.visible .global .u32 step = 3000;\n"
                           ".visible .func (.reg .u32 v) next() { ld.global.u32 v, [seed]; ret; }";
    int *x = device(1);
    for (int is_twice = 0; is_twice < 2; is_twice++) {
        char log[200];
        CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
        void *values[] = {log, (void *)sizeof log}, *image, *arguments[] = {&x};
        CUlinkState linker;
        CUmodule module;
        CUfunction function;
        OK(cuLinkCreate(2, options, values, &linker));
        for (char *ptx : {caller, callee}) OK(cuLinkAddData(linker, CU_JIT_INPUT_PTX, ptx, strlen(ptx) + 1, "", 0, 0, 0));
        if (is_twice) {
            EXPECT(cuLinkAddData(linker, CU_JIT_INPUT_PTX, callee, sizeof callee, "", 0, 0, 0));
            EXPECT(cuLinkComplete(linker, &image, nullptr) && strstr(log, "step"));
        } else {
            OK(cuLinkComplete(linker, &image, nullptr));
            OK(cuModuleLoadData(&module, image));
            OK(cuModuleGetFunction(&function, module, "put"));
            OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
            EXPECT(download(x) == 3211);
        }
        OK(cuLinkDestroy(linker));
    }
}

CASE(a_user_object_outlives_its_graphs_and_their_launches) {
    static std::atomic<int> destroyed, may_run;
    cudaStream_t s = stream();
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaUserObject_t object;
    int *x = zeros(64);
    OK(cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal));
    OK(cudaLaunchHostFunc(s, [](void *) { while (!may_run) usleep(100); }, nullptr));
    fill<<<1, 64, 0, s>>>(x, 4);
    OK(cudaStreamEndCapture(s, &graph));
    OK(cudaUserObjectCreate(&object, nullptr, [](void *) { destroyed++; }, 2, cudaUserObjectNoDestructorSync));
    OK(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
    OK(cudaUserObjectRelease(object));
    OK(cudaGraphInstantiate(&executable, graph));
    OK(cudaGraphDestroy(graph));
    OK(cudaGraphLaunch(executable, s));
    OK(cudaGraphExecDestroy(executable));
    usleep(10000);
    EXPECT(!destroyed);
    may_run = true;
    EXPECT(download(x) == 4);
    for (int tries = 0; tries < 10000 && !destroyed; tries++) usleep(1000);
    EXPECT(destroyed == 1);
}

CASE(nodes_read_back_what_they_do) {
    int *x = zeros(64), *y = zeros(64), *host = pinned(64);
    cudaGraph_t graph;
    cudaGraphNode_t copy, record;
    cudaGraphExec_t executable;
    cudaEvent_t done = event(), found;
    cudaMemcpy3DParms parameters;
    fill<<<1, 64>>>(y, 8);
    OK(cudaGraphCreate(&graph, 0));
    OK(cudaGraphAddMemcpyNode1D(&copy, graph, nullptr, 0, host, x, 256, cudaMemcpyDeviceToHost));
    OK(cudaGraphAddEventRecordNode(&record, graph, &copy, 1, done));
    OK(cudaGraphEventRecordNodeGetEvent(record, &found));
    OK(cudaGraphMemcpyNodeGetParams(copy, &parameters));
    EXPECT(found == done && parameters.srcPtr.ptr == x && parameters.dstPtr.ptr == host);
    EXPECT(parameters.extent.width == 256 && parameters.kind == cudaMemcpyDeviceToHost);
    parameters.srcPtr.ptr = y;
    OK(cudaGraphMemcpyNodeSetParams(copy, &parameters));
    OK(cudaGraphInstantiate(&executable, graph));
    OK(cudaGraphLaunch(executable, 0));
    OK(cudaEventSynchronize(done));
    EXPECT(host[63] == 8);

    char text[999] = {};
    OK(cudaGraphDebugDotPrint(graph, "graph.dot", 0));
    EXPECT(fread(text, 1, sizeof text - 1, fopen("graph.dot", "r")) && strstr(text, "MEMCPY") && strstr(text, " -> "));
}

CASE(a_batch_of_copies_is_in_stream_order) {
    int *x = zeros(64), *y = zeros(64), *host = pinned(64);
    cudaStream_t s = stream();
    void *targets[] = {y, host};
    const void *sources[] = {x, x + 32};
    size_t sizes[] = {256, 128}, first = 0;
    cudaMemcpyAttributes attributes = {cudaMemcpySrcAccessOrderStream};
    fill<<<1, 64, 0, s>>>(x, 6);
    OK(cudaMemcpyBatchAsync(targets, sources, sizes, 2, &attributes, &first, 1, s));
    add<<<1, 64, 0, s>>>(x, y);
    OK(cudaStreamSynchronize(s));
    EXPECT(host[31] == 6 && host[32] == 0 && download(x + 63) == 12);
}

CASE(a_batch_of_waits_and_writes_orders_streams) {
    int *x = zeros(64), *y = zeros(64), *flags = zeros(2);
    cudaStream_t a = stream(), b = stream();
    CUstreamBatchMemOpParams operations[2] = {};
    operations[0].waitValue = {CU_STREAM_MEM_OP_WAIT_VALUE_32, (CUdeviceptr)flags, {1}, CU_STREAM_WAIT_VALUE_EQ};
    operations[1].writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, (CUdeviceptr)(flags + 1), {9}};
    fill<<<1, 64, 0, b>>>(x, 5);
    OK(cuStreamWriteValue32(b, (CUdeviceptr)flags, 1, 0));
    OK(cuStreamBatchMemOp(a, 2, operations, 0));
    add<<<1, 64, 0, a>>>(y, x);
    EXPECT(download(y) == 5 && download(flags + 1) == 9);
}

CASE(a_contexts_event_orders_all_its_streams) {
    int *x = zeros(64), *y = zeros(64);
    cudaEvent_t point = event();
    fill<<<1, 64, 0, stream()>>>(x, 5);
    CUcontext context;
    OK(cuCtxGetCurrent(&context));
    OK(cuCtxRecordEvent(context, point));
    OK(cuCtxWaitEvent(context, point));
    add<<<1, 64, 0, stream()>>>(y, x);
    EXPECT(download(y) == 5);
}

CASE(advice_reads_back_by_the_page) {
    int *x = managed(4096), value;
    auto attribute = [&](cudaMemRangeAttribute which, int *start, size_t bytes) {
        return OK(cudaMemRangeGetAttribute(&value, 4, which, start, bytes)), value;
    };
    cudaMemLocation gpu = {cudaMemLocationTypeDevice, 0};
    OK(cudaMemAdvise(x, 16384, cudaMemAdviseSetReadMostly, gpu));
    OK(cudaMemAdvise(x + 1024, 4096, cudaMemAdviseUnsetReadMostly, gpu));
    OK(cudaMemPrefetchAsync(x, 4096, gpu, 0));
    EXPECT(attribute(cudaMemRangeAttributeReadMostly, x + 2048, 8192) == 1);
    EXPECT(attribute(cudaMemRangeAttributeReadMostly, x, 16384) == 0);
    EXPECT(attribute(cudaMemRangeAttributeLastPrefetchLocation, x, 4096) == 0);
    EXPECT(attribute(cudaMemRangeAttributeLastPrefetchLocation, x, 8192) == cudaInvalidDeviceId);
}

CASE(a_prefetch_and_an_attachment_are_operations_of_a_stream) {
    int *x = managed(64), *y = managed(64);
    auto prefetch = [&](cudaStream_t on) { return cudaMemPrefetchAsync(x, 256, {cudaMemLocationTypeDevice}, 0, on); };
    auto attach = [&](cudaStream_t on) { return cudaStreamAttachMemAsync(on, x, 0, cudaMemAttachGlobal); };
    cudaStream_t a = stream(cudaStreamDefault), b = stream(cudaStreamDefault);
    fill<<<1, 64, 0, a>>>(x, 1);
    OK(prefetch(0));
    add<<<1, 64, 0, b>>>(y, x);
    OK(attach(0));
    add<<<1, 64, 0, a>>>(y, x);
    EXPECT(download(y) == 2);
    for (bool attaches : {false, true}) {
        cudaGraph_t graph;
        OK(cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal));
        EXPECT((attaches ? attach(a) : prefetch(a)) == cudaErrorStreamCaptureUnsupported);
        EXPECT(cudaStreamEndCapture(a, &graph) == cudaErrorStreamCaptureInvalidated);
    }
}

CASE(small_pitched_uploads_are_staged) {
    static std::atomic<bool> is_open;
    int *x = zeros(4096), host[4096];
    cudaStream_t a = stream();
    for (int i = 0; i < 4096; i++) host[i] = i;
    OK(cudaLaunchHostFunc(a, [](void *) { while (!is_open) usleep(100); }, nullptr));
    OK(cudaMemcpy2DAsync(x, 8, host, 12, 4, 1200, cudaMemcpyHostToDevice, a));
    OK(cudaMemcpy2DAsync(x + 3000, 8, host, 64, 8, 4, cudaMemcpyHostToDevice, a));
    memset(host, 0, sizeof host);
    is_open = true;
    EXPECT(download(x + 2398) == 3597 && download(x + 2397) == 0 && download(x + 3007) == 49);
}

CASE(a_graphs_memory_lives_from_its_allocation_to_its_free) {
    int *x, *y = zeros(64);
    cudaStream_t a = stream();
    cudaGraphExec_t allocate = instantiate(captured(a, [&] { OK(cudaMallocAsync(&x, 256, a)); }));
    cudaGraphExec_t release = instantiate(captured(a, [&] { OK(cudaFreeAsync(x, a)); }));
    for (int round = 0; round < 3; round++) {
        OK(cudaGraphLaunch(allocate, a));
        fill<<<1, 64, 0, a>>>(x, 2);
        add<<<1, 64, 0, a>>>(y, x);
        if (round == 0) OK(cudaGraphLaunch(release, a));
        if (round == 1) OK(cudaFreeAsync(x, a));
    }
    EXPECT(download(y) == 6);
    OK(cudaFree(x));
}

CASE(a_graph_with_memory_nodes_has_one_instance_and_keeps_its_nodes) {
    int *x;
    cudaStream_t a = stream();
    cudaGraph_t graph = captured(a, [&] { OK(cudaMallocAsync(&x, 256, a)), OK(cudaFreeAsync(x, a)); });
    cudaGraphExec_t first = instantiate(graph), second;
    cudaGraphNode_t nodes[2], again;
    size_t count = 2;
    OK(cudaGraphGetNodes(graph, nodes, &count));
    EXPECT(cudaGraphInstantiate(&second, graph) && cudaGraphDestroyNode(nodes[1]));
    EXPECT(cudaGraphRemoveDependencies(graph, nodes, nodes + 1, nullptr, 1));
    EXPECT(cudaGraphAddMemFreeNode(&again, graph, nodes + 1, 1, x));
    OK(cudaGraphExecDestroy(first));
    OK(cudaGraphInstantiate(&second, graph));
}

CASE(an_update_keeps_what_a_node_is_built_for) {
    int *x = zeros(128), *y = zeros(128), *host = pinned(64);
    void *arguments[] = {&x};
    cudaStream_t a = stream();
    auto copy = [&](int *from) { return captured(a, [&] { OK(cudaMemcpyAsync(x, from, 4, cudaMemcpyDefault, a)); }); };
    auto clear = [&](int *to, int rows) { return captured(a, [&] { OK(cudaMemset2DAsync(to, 64, 0, 8, rows, a)); }); };
    EXPECT(updates(copy(y), copy(y + 1)) && updates(copy(host), copy(y)));
    EXPECT(updates(clear(x, 2), clear(y, 2)) && !updates(clear(x, 2), clear(x, 3)));
    cudaGraph_t cooperative = captured(a, [&] { OK(cudaLaunchCooperativeKernel(reverse, 4, 32, arguments, 0, a)); });
    EXPECT(!updates(cooperative, captured(a, [&] { bump<<<1, 1, 0, a>>>(x); })));
}

CASE(a_free_after_a_reset_only_fails) {
    int *x = device(1);
    OK(cudaDeviceReset());
    EXPECT(cudaFree(x) == cudaErrorInvalidValue);
}

CASE(output_is_in_order) {
    printf("host 1\n");
    greet<<<1, 1>>>(2);
    OK(cudaDeviceSynchronize());
    printf("host 3\n");
}
