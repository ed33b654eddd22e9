// The state of a line that has matched. The automaton never leaves it.
const unsigned MATCHED = 0;

// What one thread finds in its segment of the text.
struct Summary {
    unsigned newlines;
    unsigned matches;        // The matching lines among those that end here.
    unsigned first_matches;  // Whether the first of those lines is one.
    unsigned rest_matches;   // Whether there is text after the last newline, and it matches.
};

// Runs the automaton `next` over text[from..to], `segment` bytes for each thread. A thread starts
// `lead` bytes early, to see the matches that begin before its segment.
extern "C" __global__ void search(const unsigned char *text, unsigned from, unsigned to,
                                  unsigned segment, unsigned lead, const unsigned *next,
                                  unsigned start, unsigned last_state, Summary *summaries) {
    size_t index = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (index >= to || from + index * segment >= to) return;
    unsigned begin = from + index * segment;
    unsigned end = begin + min(segment, to - begin);

    Summary summary = {};
    unsigned state = start, byte = '\n';
    for (unsigned i = begin - min(lead, begin); i < end; i++) {
        byte = text[i];
        if (byte == '\n' && i >= begin) {
            if (summary.newlines++ == 0) summary.first_matches = state == MATCHED;
            summary.matches += state == MATCHED;
        }
        // The `min` keeps the kernel in bounds whatever the table holds.
        state = byte == '\n' ? start : next[min(state, last_state) * 256 + byte];
    }
    summary.rest_matches = byte != '\n' && state == MATCHED;
    summaries[index] = summary;
}
