//! The values that a form runs on: every pair of edge cases, then seeded random values that favour
//! the hard spots.

const EDGES: usize = 32;

/// What an operand holds, named like a PTX type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kind {
    pub(crate) element: Element,
    /// How many elements are packed in the register.
    pub(crate) count: u32,
    /// Values that suit one another across a warp, for instructions that combine many.
    related: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Element {
    Predicate,
    Integer(u32),
    Float(Layout),
    /// A shift distance, field length or lane number: mostly in range.
    Count,
    /// Eight sparsity codes, each one of these.
    Metadata(&'static [u64]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    pub(crate) exponent: u32,
    pub(crate) fraction: u32,
}

impl Kind {
    pub(crate) fn named(name: &str) -> Self {
        let (name, related) = name.strip_prefix('~').map_or((name, false), |name| (name, true));
        let (name, count) =
            name.split_once('x').map_or((name, 1), |(name, count)| (name, count.parse().unwrap()));
        let float = |exponent, fraction| Element::Float(Layout { exponent, fraction });
        let element = match name {
            "pred" => Element::Predicate,
            "count" => Element::Count,
            "two_of_four" => Element::Metadata(&[0b0100, 0b1000, 0b1001, 0b1100, 0b1101, 0b1110]),
            "one_of_two" => Element::Metadata(&[0b0100, 0b1110]),
            "e4m3" => float(4, 3),
            "e5m2" => float(5, 2),
            "f16" => float(5, 10),
            "bf16" => float(8, 7),
            "f32" => float(8, 23),
            "f64" => float(11, 52),
            // PTX keeps bytes in 16-bit registers.
            _ => Element::Integer(
                name[1..].parse::<u32>().unwrap_or_else(|_| panic!("{name} is no kind")).max(16),
            ),
        };
        Self { element, count, related }
    }

    pub(crate) fn register_bits(self) -> u32 {
        self.element.bits() * self.count
    }
}

impl Element {
    pub(crate) fn bits(self) -> u32 {
        match self {
            Self::Integer(bits) => bits,
            Self::Float(layout) => 1 + layout.exponent + layout.fraction,
            Self::Predicate | Self::Count | Self::Metadata(_) => 32,
        }
    }

    fn edge(self, index: usize, random: &mut Random) -> u64 {
        match self {
            Self::Integer(bits) => {
                let top = 1 << (bits - 1);
                let edges: [u64; EDGES / 2] = [
                    0,
                    1,
                    2,
                    7,
                    15,
                    16,
                    31,
                    32,
                    63,
                    64,
                    0x7f,
                    0xff,
                    0x7fff,
                    0x7f_ffff,
                    0xffff_ffff,
                    top - 1,
                ];
                if index.is_multiple_of(2) { edges[index / 2] } else { !edges[index / 2] }
            }
            Self::Float(layout) => layout.edges()[index / 2] | ((index as u64 % 2) * layout.sign()),
            _ => self.random(random),
        }
    }

    fn random(self, random: &mut Random) -> u64 {
        match self {
            Self::Predicate => random.below(2),
            Self::Count if random.below(16) == 0 => random.below(600),
            Self::Count => random.below(40) + random.below(2) * random.below(32),
            Self::Metadata(codes) => (0..8).fold(0, |word, _| word << 4 | random.pick(codes)),
            Self::Integer(bits) => match random.below(6) {
                0 | 1 => random.next(),
                2 => {
                    (1_u64 << (bits - 1)).wrapping_add(random.below(1 << 12)).wrapping_sub(1 << 11)
                }
                _ => {
                    let digits = 1 + random.below(bits.into()) as u32;
                    random.digits(digits) ^ random.pick(&[0, !0])
                }
            },
            Self::Float(layout) => {
                let bias = layout.bias() as i64;
                let exponent = match random.below(8) {
                    0 => random.below(1 << layout.exponent) as i64 - bias,
                    1 => random.pick(&[-bias, bias, -bias / 2]) + random.below(5) as i64 - 2,
                    2 => {
                        random.pick(&[-149, -133, -126, -24, -16, -14, -9, -6])
                            + random.below(5) as i64
                            - 2
                    }
                    3 => {
                        random.pick(&[7, 8, 15, 16, 23, 31, 32, 52, 63, 64, 127])
                            + random.below(3) as i64
                            - 1
                    }
                    _ => random.below(16) as i64 - 8,
                };
                let fraction = random.digits(layout.fraction);
                layout.compose(random.below(2), exponent, fraction)
            }
        }
    }

    /// Each warp has a style of its own: some exact in any order, some that round, some that
    /// underflow or hold NaNs.
    fn related(self, warp: usize, random: &mut Random) -> u64 {
        match (self, warp % 8) {
            (Self::Predicate, style @ (0 | 1)) => style as u64,
            (Self::Predicate, style @ (2 | 3)) => {
                (style as u64 % 2) ^ u64::from(random.below(32) == 0)
            }
            (Self::Integer(_), 0) => warp as u64,
            (Self::Integer(bits), 1..=4) => random.below(3) << (bits - 2) | random.below(2),
            (Self::Float(_), 7) if random.below(24) == 0 => {
                self.edge(random.below(EDGES as u64) as usize, random)
            }
            (Self::Float(layout), style) => {
                let bias = layout.bias() as i64;
                let (exponent, fraction) = match style {
                    0 => (random.below(3) as i64, random.below(4) << (layout.fraction - 2)),
                    4 => {
                        (random.below(bias.min(24) as u64) as i64 - bias.min(24) / 2, random.next())
                    }
                    5 if random.below(4) == 0 => (-bias, 0),
                    5 => (
                        random.pick(&[-bias, -bias, -bias / 2, -2]) + random.below(3) as i64,
                        random.next(),
                    ),
                    6 => (
                        random.below(3) as i64 - random.pick(&[0, 1]) * (bias / 2) - bias / 2,
                        random.next(),
                    ),
                    _ => (random.below(4) as i64 - 2, random.next()),
                };
                layout.compose(if style == 3 { 0 } else { random.below(2) }, exponent, fraction)
            }
            _ => self.random(random),
        }
    }
}

impl Layout {
    pub(crate) fn sign(self) -> u64 {
        1 << (self.exponent + self.fraction)
    }

    pub(crate) fn bias(self) -> u64 {
        (1 << (self.exponent - 1)) - 1
    }

    fn compose(self, sign: u64, exponent: i64, fraction: u64) -> u64 {
        let field = (exponent + self.bias() as i64).clamp(0, (1 << self.exponent) - 1) as u64;
        (sign * self.sign()) | field << self.fraction | fraction & ((1 << self.fraction) - 1)
    }

    fn edges(self) -> [u64; EDGES / 2] {
        let (unit, half) = (1 << self.fraction, 1 << (self.fraction - 1));
        let (one, infinity) = (self.bias() * unit, self.sign() - unit);
        let small = [0, 1, unit - 1, unit, unit + 1];
        let middling = [one - unit, one - 2, one - 1, one, one + 1, one + unit + half / 2];
        // The last is the NaN that marks an element outside a tensor, where the format is 16 bits
        // wide.
        let large = [infinity - 1, infinity, infinity + 1, infinity + half, (self.sign() - 1) & !8];
        [&small[..], &middling, &large].concat().try_into().unwrap()
    }

    /// Nearly `-(a × b)`, so that a fused sum cancels.
    fn negated_product(self, a: u64, b: u64) -> u64 {
        let significand = |x: u64| u128::from(x & ((1 << self.fraction) - 1) | 1 << self.fraction);
        let exponent =
            |x: u64| ((x & (self.sign() - 1)) >> self.fraction) as i64 - self.bias() as i64;
        let product = significand(a) * significand(b);
        let carry = (product >> (2 * self.fraction + 1)) as u32;
        let sign = u64::from((a ^ b) & self.sign() == 0);
        self.compose(
            sign,
            exponent(a) + exponent(b) + i64::from(carry),
            (product >> (self.fraction + carry)) as u64,
        )
    }
}

/// One column of `cases` values for each of `kinds`, end to end. The result depends on the
/// arguments alone.
pub(crate) fn generate(kinds: &[Kind], cases: usize) -> Vec<u64> {
    let crossed = EDGES.pow(kinds.len().min(2) as u32);
    let mut columns = vec![0; kinds.len() * cases];
    for (position, kind) in kinds.iter().enumerate() {
        let (element, bits) = (kind.element, kind.element.bits());
        let random = &mut Random(position as u64 + 1);
        for (case, part) in
            (0..cases).flat_map(|case| (0..kind.count).map(move |part| (case, part)))
        {
            let earlier = |back: usize| {
                let position =
                    position.checked_sub(back).filter(|&position| kinds[position] == *kind)?;
                Some(columns[position * cases + case] >> (part * bits))
            };
            let value = match (element, earlier(2), earlier(1), random.below(8)) {
                _ if kind.related => element.related(case / 32, random),
                _ if case < crossed && cases > EDGES * EDGES && kinds.len() <= 8 => {
                    let index = [case, case / EDGES]
                        .get(position)
                        .copied()
                        .unwrap_or(random.next() as u16 as usize);
                    element.edge((index + 11 * part as usize) % EDGES, random)
                }
                (Element::Float(layout), Some(a), Some(b), 0 | 1) => layout.negated_product(a, b),
                (Element::Float(layout), _, Some(a), 2) => {
                    a ^ random.below(4) ^ random.pick(&[0, layout.sign()])
                }
                (Element::Integer(_), _, Some(a), 2) => {
                    a.wrapping_add(random.below(3)).wrapping_sub(1)
                }
                _ => element.random(random),
            };
            columns[position * cases + case] |=
                (value & (u64::MAX >> (64 - bits))) << (part * bits);
        }
    }
    columns
}

/// SplitMix64. The recording depends on this exact sequence, which a library would be free to
/// change.
pub(crate) struct Random(pub(crate) u64);

impl Random {
    pub(crate) fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        mix(self.0)
    }

    pub(crate) fn below(&mut self, limit: u64) -> u64 {
        self.next() % limit
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    /// `count` binary digits. Half of the results end in a run of zeros, or are one off that: ties
    /// and near ties.
    fn digits(&mut self, count: u32) -> u64 {
        let mask = u64::MAX >> (64 - count);
        let kept = match self.below(4) {
            0 | 1 => return self.next() & mask,
            2 => self.next(),
            _ => self.next() | self.next() | self.next(),
        };
        let run = self.below(count.into());
        ((kept | 1) << run).wrapping_add(self.pick(&[0, 0, 1, !0])) & mask
    }
}

/// A permutation of 64-bit words in which every bit of the result depends on every bit of `word`.
pub(crate) fn mix(word: u64) -> u64 {
    let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}
