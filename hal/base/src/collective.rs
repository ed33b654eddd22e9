//! What the ranks of a communicator can do together.

use std::fmt;

use crate::dtype::Dtype;

/// How the ranks' elements are combined. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum. Floats are added in an unspecified order, and may be rounded after each addition.
    Sum,
    /// Their product.
    Product,
    /// The greatest. A NaN counts only if all are NaN.
    Max,
    /// The least. A NaN counts only if all are NaN.
    Min,
    /// Their sum over the number of ranks. For integers that is rounded toward zero.
    Average,
}

impl Reduction {
    /// Whether elements of `dtype` can be reduced.
    pub const fn supports(dtype: Dtype) -> bool {
        use Dtype::*;
        matches!(dtype, I8 | U8 | I32 | U32 | I64 | U64 | F16 | Bf16 | F32 | F64)
    }
}

/// One rank's part in a collective, or one end of a message. Its data comes in *blocks* of equal length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// Every rank gets the reduction of all the ranks' blocks.
    AllReduce(Reduction),
    /// Every rank gets all the ranks' blocks, in the order of the ranks.
    AllGather,
    /// Rank `i` gets the reduction of every rank's block `i`.
    ReduceScatter(Reduction),
    /// Every rank gets the block of one.
    Broadcast {
        /// That rank.
        root: usize,
    },
    /// One rank gets the reduction of all the ranks' blocks.
    Reduce {
        /// How they are combined.
        reduction: Reduction,
        /// That rank.
        root: usize,
    },
    /// Block `j` of rank `i` becomes block `i` of rank `j`.
    AllToAll,
    /// Gives a block to the next [`Receive`](Self::Receive) that one rank has for this one.
    Send {
        /// That rank.
        to: usize,
    },
    /// Takes the block of the next [`Send`](Self::Send) that one rank has for this one.
    Receive {
        /// That rank.
        from: usize,
    },
}

impl Operation {
    /// Its name, such as `all_reduce`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::AllReduce(_) => "all_reduce",
            Self::AllGather => "all_gather",
            Self::ReduceScatter(_) => "reduce_scatter",
            Self::Broadcast { .. } => "broadcast",
            Self::Reduce { .. } => "reduce",
            Self::AllToAll => "all_to_all",
            Self::Send { .. } => "send",
            Self::Receive { .. } => "receive",
        }
    }

    /// How it combines elements, if it does.
    pub const fn reduction(self) -> Option<Reduction> {
        match self {
            Self::AllReduce(it) | Self::ReduceScatter(it) | Self::Reduce { reduction: it, .. } => {
                Some(it)
            }
            _ => None,
        }
    }

    /// Its root, if it has one.
    pub const fn root(self) -> Option<usize> {
        match self {
            Self::Broadcast { root } | Self::Reduce { root, .. } => Some(root),
            _ => None,
        }
    }

    /// The rank at the other end, if it is a send or a receive.
    pub const fn peer(self) -> Option<usize> {
        match self {
            Self::Send { to: peer } | Self::Receive { from: peer } => Some(peer),
            _ => None,
        }
    }

    /// How many blocks `rank` of `ranks` reads, and how many it writes.
    #[inline]
    pub const fn blocks(self, rank: usize, ranks: usize) -> [usize; 2] {
        match self {
            Self::AllReduce(_) => [1, 1],
            Self::AllGather => [1, ranks],
            Self::ReduceScatter(_) => [ranks, 1],
            Self::Broadcast { root } => [(rank == root) as usize, 1],
            Self::Reduce { root, .. } => [1, (rank == root) as usize],
            Self::AllToAll => [ranks, ranks],
            Self::Send { .. } => [1, 0],
            Self::Receive { .. } => [0, 1],
        }
    }

    /// When `rank` works in place, by how many blocks its input starts after its output.
    #[inline]
    pub const fn in_place_offset(self, rank: usize) -> i64 {
        match self {
            Self::AllGather => rank as i64,
            Self::ReduceScatter(_) => -(rank as i64),
            _ => 0,
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        self.reduction().map_or(Ok(()), |reduction| write!(f, " ({reduction:?})"))?;
        match *self {
            Self::Broadcast { root: rank } | Self::Receive { from: rank } => {
                write!(f, " from rank {rank}")
            }
            Self::Reduce { root: rank, .. } | Self::Send { to: rank } => {
                write!(f, " to rank {rank}")
            }
            _ => Ok(()),
        }
    }
}
