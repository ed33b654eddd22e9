// Counts how often a GPU shows the weak outcome of litmus tests on relaxed atomics. It needs a GPU:
//
//     nvcc -arch=native -std=c++17 gpu.cu && ./a.out
//
// Each lane takes part in a test of its own, on scattered words. The parts start together, give or take a random delay, and
// in half of the launches other warps keep a few lines of the L2 cache busy.
#include <cstdio>

constexpr int BLOCKS = 132, WARPS = 6, STRESSORS = 6, ROUNDS = 8, LAUNCHES = 200;
constexpr unsigned WORDS = 1 << 18, STRIDE = 8, FLOOD = 160;

// Where the threads of a test are, and which of its words are then in shared memory.
enum Place { Blocks, Warps, SharedX, SharedY, Shared };
// What lies between the two accesses that may be reordered. With `Late` nothing does, but the first waits for its
// address, which tempts the assembler to swap them.
enum Gap { Nothing, Branch, Pause, Barrier, Flood, Fence, Late };

template <bool shared> struct Word {
    int *at;
#define ACCESS(op, operands, ...)                                                                                  \
    if (shared) asm volatile(op ".relaxed.cta.shared" operands : __VA_ARGS__ "l"(__cvta_generic_to_shared(at)) : "memory"); \
    else asm volatile(op ".relaxed.gpu.global" operands : __VA_ARGS__ "l"(at) : "memory")
    __device__ int load() { int r; ACCESS("ld", ".b32 %0, [%1];", "=r"(r) :); return r; }
    __device__ int swap(int v) { int r; ACCESS("atom", ".exch.b32 %0, [%2], %1;", "=r"(r) : "r"(v),); return r; }
    __device__ void store(int v) { ACCESS("st", ".b32 [%1], %0;", : "r"(v),); }
    __device__ void add(int v) { ACCESS("red", ".add.u32 [%1], %0;", : "r"(v),); }
};

struct Outcome { int a, b, c, x, y, has_run; };
struct Memory { int words[3][WORDS * STRIDE], arrivals[BLOCKS * WARPS * 32], done; Outcome outcomes[WORDS]; };
__device__ int zeros[2], hot[4 * 1024], flooded[BLOCKS * WARPS * 32 * FLOOD];
__device__ unsigned long long counts[2];

__device__ unsigned mix(unsigned x) { x *= 0x9e3779b1; x ^= x >> 15; x *= 0x85ebca6b; return x ^ x >> 13; }

__device__ void spin(unsigned cycles) {
    for (unsigned start = clock(); (unsigned)clock() - start < cycles;) {}
}

template <Gap kind> __device__ void gap(unsigned one) {
    if (kind == Branch) spin(one);
    if (kind == Pause) spin(300 * one);
    if (kind == Barrier) asm volatile("bar.sync %0, 32;" ::"r"(1 + threadIdx.x / 32) : "memory");
    if (kind == Fence) __threadfence();
    for (int i = 0; kind == Flood && i < FLOOD; i++) Word<false>{&flooded[(i * BLOCKS + blockIdx.x) * WARPS * 32 + threadIdx.x]}.store(1);
}

// `weak` is the outcome that no interleaving gives, and `close` the half of it that shows the threads to have overlapped.
#define TEST(name, parts, first, second, third, close, weak)                                                       \
    struct name {                                                                                                  \
        static constexpr int PARTS = parts;                                                                        \
        static constexpr const char *NAME = #name;                                                                 \
        template <Gap kind, class X, class Y> __device__ static void run(int part, X x, Y y, Word<false> z, Outcome &o, unsigned one) { \
            if (part == 0) { LATE(x); first; } else if (part == 1) { LATE(y); second; } else { third; }            \
        }                                                                                                          \
        __device__ static int judge(Outcome o) { return (close) ? 1 + (weak) : 0; }                                \
    }
#define LATE(word) if (kind == Late) word.at += zeros[one]
#define GAP gap<kind>(one)
#define FENCE __threadfence()

TEST(MP_stores, 2, x.store(1); GAP; y.store(1), int a = y.load(); if (a) o.b = x.load(); o.a = a, , o.a, !o.b);
TEST(MP_stores_fenced_reader, 2, x.store(1); GAP; y.store(1), int a = y.load(); FENCE; o.b = x.load(); o.a = a, , o.a, !o.b);
TEST(MP_loads, 2, x.store(1); FENCE; y.store(1), int a = y.load(); GAP; o.b = x.load(); o.a = a, , o.a, !o.b);
TEST(MP_dependent_loads, 2, x.store(1); FENCE; y.store(1), int a = y.load(); if (a) o.b = x.load(); o.a = a, , o.a, !o.b);
TEST(MP_updates, 2, x.add(1); GAP; y.add(1), int a = y.load(); if (a) o.b = x.swap(2); o.a = a, , o.a, !o.b);
TEST(MP_swap_first, 2, int c = x.swap(1); GAP; y.store(1); o.c = c, int a = y.load(); if (a) o.b = x.swap(2); o.a = a, , o.a, !o.b);
TEST(MP_swaps_read, 2, x.store(1); FENCE; y.store(1), int a = y.swap(2); GAP; o.b = x.swap(2); o.a = a, , o.a, !o.b);
TEST(SB, 2, x.store(1); GAP; o.a = y.load(), y.store(1); GAP; o.b = x.load(), , !o.a, !o.b);
TEST(LB, 2, int a = x.load(); GAP; y.store(1); o.a = a, int b = y.load(); if (b) x.store(1); o.b = b, , o.b, o.a);
TEST(LB_both, 2, int a = x.load(); GAP; y.store(1); o.a = a, int b = y.load(); GAP; x.store(1); o.b = b, , o.b, o.a);
TEST(S_update, 2, x.add(2); GAP; y.store(1), int a = y.load(); if (a) x.store(1); o.a = a, , o.a, o.x == 3);
TEST(TwoWrites, 2, x.store(1); GAP; y.store(2), y.store(1); GAP; x.store(2), , o.x == 1, o.y == 1);
TEST(WRC, 3, x.store(1), if (x.load()) y.store(1), int a = y.load(); if (a) o.b = x.load(); o.a = a, o.a, !o.b);
TEST(ISA2, 3, x.store(1); GAP; y.store(1), if (y.load()) { FENCE; z.store(1); }, int a = z.load(); FENCE; o.b = x.load(); o.a = a, o.a, !o.b);

template <class Test, Place place, Gap kind> __global__ void run(Memory *memory, unsigned seed, unsigned one) {
    constexpr bool x_shared = place == SharedX || place == Shared, y_shared = place >= SharedY;
    __shared__ int shared[2][ROUNDS][WARPS * 32];
    for (int i = threadIdx.x; i < sizeof shared / 4; i += blockDim.x) shared[0][0][i] = 0;
    __syncthreads();
    unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32, parts = Test::PARTS;
    if (warp >= WARPS) {
        for (int i = 0; seed % 2 && i < 100 && Word<false>{&memory->done}.load() < BLOCKS * WARPS; i++)
            for (int j = 0; j < 1 << seed / 2 % 4; j++) Word<false>{&hot[mix(seed + (warp + blockIdx.x) % 4) % 128 * 32 + lane]}.add(1);
    }
    // A team is the warps that share 32 tests.
    unsigned part = place == Blocks ? blockIdx.x / (BLOCKS / parts) : warp % parts;
    unsigned team = place == Blocks ? blockIdx.x % (BLOCKS / parts) * WARPS + warp : blockIdx.x * WARPS + warp - part;
    unsigned own = team % WARPS * 32 + lane;
    auto test = [&](int round) { return (round * BLOCKS * WARPS + team) * 32 + lane; };
    auto word = [&](int which, int round, bool is_shared) {
        return is_shared ? &shared[which][round][own] : &memory->words[which][test(round) * (mix(seed + which) | 1) % WORDS * STRIDE];
    };
    for (int round = 0; warp < WARPS && round < ROUNDS; round++) {
        Word<x_shared> x{word(0, round, x_shared)};
        Word<y_shared> y{word(1, round, y_shared)};
        Word<false> z{word(2, round, false)}, arrivals{&memory->arrivals[32 * team]};
        if (lane == 0) arrivals.add(1);
        for (int i = 0; i < 1000 && arrivals.load() < parts * (round + 1); i++) {}
        unsigned delay = mix(mix(seed + team) + 4 * round + part);
        spin(delay % (16 << seed / 8 % (kind == Flood && part ? 12 : 9)));
        // Few lanes keep the accesses close together, and many keep them long in flight.
        if (kind == Barrier || lane < (seed / 128 % 2 ? 32 : 2)) Test::template run<kind>(part, x, y, z, memory->outcomes[test(round)], one), memory->outcomes[test(round)].has_run = 1;
        __syncwarp();
    }
    if (warp < WARPS && lane == 0) atomicAdd(&memory->done, 1);
    __syncthreads();
    for (int round = 0; place != Blocks && warp < WARPS && part == 0 && round < ROUNDS; round++) {
        if (x_shared) *word(0, round, false) = *word(0, round, true);
        if (y_shared) *word(1, round, false) = *word(1, round, true);
    }
}

template <class Test> __global__ void judge(Memory *memory, unsigned seed) {
    unsigned test = blockIdx.x * blockDim.x + threadIdx.x;
    Outcome outcome = memory->outcomes[test];
    outcome.x = memory->words[0][test * (mix(seed) | 1) % WORDS * STRIDE];
    outcome.y = memory->words[1][test * (mix(seed + 1) | 1) % WORDS * STRIDE];
    for (int i = 0; outcome.has_run && i < Test::judge(outcome); i++) atomicAdd(&counts[i], 1);
}

Memory *memory;

template <class Test, Place place, Gap... kinds> void count() {
    const char *places[] = {"blocks", "warps", "x shared", "y shared", "shared"};
    const char *gaps[] = {"nothing", "branch", "pause", "barrier", "flood", "fence", "late"};
    printf("%-24s %-14s", Test::NAME, places[place]);
    auto one = [&](auto kernel, Gap kind) {
        unsigned long long found[2] = {};
        cudaMemcpyToSymbol(counts, found, sizeof found);
        for (unsigned launch = 0; launch < LAUNCHES; launch++) {
            unsigned seed = launch * 0x9e3779b1 >> 8;
            cudaMemsetAsync(memory, 0, sizeof *memory);
            kernel<<<BLOCKS, 32 * (WARPS + STRESSORS)>>>(memory, seed, 1);
            judge<Test><<<WORDS / 256, 256>>>(memory, seed);
        }
        cudaError_t error = cudaMemcpyFromSymbol(found, counts, sizeof found);
        error ? printf(" %s", cudaGetErrorName(error)) : printf(" %s %llu/%llu", gaps[kind], found[1], found[0]);
    };
    (one(run<Test, place, kinds>, kinds), ...);
    puts(""), fflush(stdout);
}

template <Place place, class... Tests> void in_one_block() { (count<Tests, place, Nothing, Late>(), ...); }
template <class... Tests> void everywhere() {
    (count<Tests, Blocks, Nothing, Branch, Pause, Barrier, Fence>(), ...);
    in_one_block<Warps, Tests...>(), in_one_block<Shared, Tests...>();
    in_one_block<SharedX, Tests...>(), in_one_block<SharedY, Tests...>();
}

int main() {
    cudaMalloc(&memory, sizeof *memory);
    everywhere<MP_stores, MP_loads, MP_updates, MP_swap_first, MP_swaps_read, SB, LB, LB_both, S_update, TwoWrites>();
    count<MP_stores_fenced_reader, Blocks, Nothing, Branch>(), count<MP_dependent_loads, Blocks, Nothing>();
    count<WRC, Blocks, Nothing>(), count<ISA2, Blocks, Nothing, Branch>(), count<MP_stores, Blocks, Flood>();
}
