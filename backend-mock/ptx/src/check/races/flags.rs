//! Passes clocks from thread to thread through strong accesses: releases, and the reads that see them.

use rustc_hash::{FxHashMap, FxHashSet};

use super::clock::Clock;
use super::happens_before::BlockClocks;
use super::release_table::ReleaseTable;
use super::scope::Topology;
use super::sealed::{FlagWrite, SealedClocks};
use super::thread_clocks::{FlagRead, Release};
use crate::exec::{Effect, MAX_MISSED, MemoryAccess};
use crate::ir::Scope;
use crate::isa::Space;
use crate::lanes::{LaneMask, WARP};
use crate::passes::Site;
use crate::rules::FollowsFlags;

/// Marks the key under which a table has what a flag's ended sequences have released, for stale reads.
const ENDED: u64 = 1 << 47;

/// What flags release to their writers' block, cluster and GPU.
struct Tables<'a> {
    cta: &'a mut ReleaseTable,
    cluster: &'a mut ReleaseTable,
    gpu: &'a mut ReleaseTable,
    /// Those of flags in global memory.
    sequences: Option<&'a mut Sequences>,
}

impl Tables<'_> {
    fn is_empty(&self) -> bool {
        let has_sequences = self.sequences.as_ref().is_some_and(|all| !all.is_empty());
        self.cta.is_empty() && self.cluster.is_empty() && self.gpu.is_empty() && !has_sequences
    }

    fn get(&mut self, address: u64) -> Release {
        let key = self.nearby_key(address);
        Release {
            cta: self.cta.get(key),
            cluster: self.cluster.get(key),
            gpu: self.gpu.get(address),
        }
    }

    /// At least what has been released by the sequences that a stale read can find.
    fn get_ended(&mut self, address: u64) -> Release {
        let mut release = Release { gpu: self.gpu.get(address ^ ENDED), ..Release::default() };
        let latest = self.sequences.as_ref().and_then(|all| all.get(&address)).map(|it| it.number);
        for number in latest
            .into_iter()
            .flat_map(|it| (0..=MAX_MISSED as u16).map(move |back| it.wrapping_sub(back)))
        {
            for key in [0, ENDED].map(|ended| sequence_key(address ^ ended, number)) {
                release.cta.join(&self.cta.get(key));
                release.cluster.join(&self.cluster.get(key));
            }
        }
        release
    }

    /// Adds what a write by `block` releases, after all that came before is dropped if it `ends` that.
    fn put(&mut self, address: u64, block: u32, release: &Release, ends: bool) {
        let is_nearby = !release.cta.is_empty() || !release.cluster.is_empty();
        if let Some(sequences) = &mut self.sequences {
            if let Some(sequence) = sequences.get_mut(&address).filter(|it| it.block != Some(block))
            {
                if ends {
                    *sequence =
                        Sequence { number: sequence.number.wrapping_add(1), block: Some(block) };
                } else if is_nearby {
                    sequence.block = None;
                }
            } else if is_nearby {
                sequences.entry(address).or_insert(Sequence { number: 0, block: Some(block) });
            }
        }
        let (key, is_global) = (self.nearby_key(address), self.sequences.is_some());
        let put = |table: &mut ReleaseTable, key, clock| {
            if !ends {
                return table.release(key, clock);
            }
            let lost = table.replace(key, clock);
            if is_global {
                table.release(key ^ ENDED, &lost);
            }
        };
        put(self.cta, key, &release.cta);
        put(self.cluster, key, &release.cluster);
        put(self.gpu, address, &release.gpu);
    }

    fn nearby_key(&self, address: u64) -> u64 {
        let sequence = self.sequences.as_ref().and_then(|all| all.get(&address));
        sequence_key(address, sequence.map_or(0, |sequence| sequence.number))
    }
}

fn sequence_key(address: u64, number: u16) -> u64 {
    address ^ u64::from(number) << 48
}

/// The current release sequence of each flag that has released something to one block or cluster alone.
/// A store cannot reach into the tables of other blocks to end a sequence, so it gives the flag a new key.
type Sequences = FxHashMap<u64, Sequence>;

#[derive(Debug)]
struct Sequence {
    number: u16,
    /// The only block that has released anything in it, if there is only one.
    block: Option<u32>,
}

/// Each flag and thread that has made a release operation on it, which the thread's later stores go on with.
type Heads = FxHashSet<(u64, usize)>;

/// What flags in global memory release beyond one block.
#[derive(Debug, Default)]
pub(super) struct GridFlags {
    pub gpu: ReleaseTable,
    /// For each cluster that has begun, with how many of its blocks have finished.
    clusters: FxHashMap<u32, (ReleaseTable, u32)>,
    sequences: Sequences,
    pub sealed: SealedClocks,
}

impl GridFlags {
    pub(super) fn finish_block(&mut self, topology: &Topology, block: u32) {
        if topology.blocks_per_cluster > 1 {
            let cluster = topology.cluster_of(block);
            let (_, finished) = self.clusters.entry(cluster).or_default();
            *finished += 1;
            if *finished == topology.blocks_per_cluster {
                self.clusters.remove(&cluster);
            }
        }
    }

    pub(super) fn host_bytes(&self) -> u64 {
        let clusters: u64 = self.clusters.values().map(|(table, _)| table.host_bytes()).sum();
        self.gpu.host_bytes()
            + self.sealed.host_bytes()
            + clusters
            + (self.sequences.capacity() * size_of::<(u64, Sequence)>()) as u64
    }
}

/// What flags release that only one block can read.
#[derive(Debug, Default)]
pub(super) struct BlockFlags {
    /// What flags in any memory release to this block alone.
    cta: ReleaseTable,
    /// What flags in its shared memory release to wider scopes, which their readers may pass on.
    shared_cluster: ReleaseTable,
    shared_gpu: ReleaseTable,
    heads: Heads,
}

impl BlockFlags {
    pub(super) fn clear(&mut self) {
        self.cta.clear();
        self.shared_cluster.clear();
        self.shared_gpu.clear();
        self.heads.clear();
    }
}

/// An atomic or volatile access.
pub(super) struct StrongAccess<'a> {
    pub access: &'a MemoryAccess<'a>,
    pub warp: usize,
    pub scope: Scope,
    pub site: &'a Site,
    pub topology: &'a Topology,
    /// Whether the kernel has an acquire or a release that reaches only its own block or cluster.
    pub has_narrow_scopes: bool,
    pub has_relaxed_stores: bool,
    /// Present if it has been made, and these lanes turn out to have found older values.
    pub stale: Option<LaneMask>,
}

impl StrongAccess<'_> {
    /// Takes in what has been released through its addresses, and passes on what it releases.
    #[inline(never)]
    pub(super) fn synchronize(
        &self,
        clocks: &mut BlockClocks,
        own: &mut BlockFlags,
        grid: &mut GridFlags,
    ) {
        let &MemoryAccess { span, effect, .. } = self.access;
        let BlockFlags { cta, shared_cluster, shared_gpu, heads } = own;
        let is_sparse = grid.sealed.is_sparse(grid.gpu.len());
        let has_clusters = self.topology.blocks_per_cluster > 1;
        let (cluster, gpu) = match span.space {
            Space::Shared => (shared_cluster, shared_gpu),
            // With one block to a cluster, nothing is released to the cluster alone.
            _ if !has_clusters => (shared_cluster, &mut grid.gpu),
            _ => {
                let own = self.topology.cluster_of(clocks.block);
                (&mut grid.clusters.entry(own).or_default().0, &mut grid.gpu)
            }
        };
        let sequences = (span.space != Space::Shared).then_some(&mut grid.sequences);
        let mut tables = Tables { cta, cluster, gpu, sequences };
        if let Some(lanes) = self.stale {
            return self.read(lanes, clocks, &mut tables, &mut grid.sealed);
        }
        let are_empty = tables.is_empty();
        let reads = matches!(effect, Effect::Read | Effect::Modify { returns: true });
        if reads && !are_empty {
            self.read(span.lanes, clocks, &mut tables, &mut grid.sealed);
        }
        if effect.writes() {
            let replaces = effect == Effect::Write && !self.access.is_overwritten;
            self.write(clocks, &mut tables, heads, replaces && !are_empty);
        }
        // Lanes that update one word read what the others have released.
        if reads && effect.writes() && !tables.is_empty() {
            let groups = span.by_address(span.lanes).filter(|(_, lanes)| lanes.size() > 1);
            let lanes = groups.fold(LaneMask::NONE, |all, (_, lanes)| all | lanes);
            self.read(lanes, clocks, &mut tables, &mut grid.sealed);
        }
        if effect.writes() && is_sparse {
            let write = match reads {
                _ if self.site.counts => FlagWrite::Counts,
                true => FlagWrite::Other,
                false => FlagWrite::Sets,
            };
            for (address, _) in span.by_address(span.lanes) {
                grid.sealed.shorten(tables.gpu, address, write);
                if effect == Effect::Write {
                    grid.sealed.shorten(tables.gpu, address ^ ENDED, write);
                }
            }
        }
    }

    fn read(
        &self,
        lanes: LaneMask,
        clocks: &mut BlockClocks,
        tables: &mut Tables<'_>,
        sealed: &mut SealedClocks,
    ) {
        let read = FlagRead {
            acquires: self.access.access.ordering.acquires.then_some(self.scope),
            relays: self.site.annotations.follows_flags != FollowsFlags::Never,
        };
        for (address, lanes) in self.access.span.by_address(lanes) {
            let release =
                if self.stale.is_some() { tables.get_ended(address) } else { tables.get(address) };
            if !release.is_empty() {
                clocks.read_flag(self.warp, lanes, &release, read, sealed);
            }
        }
    }

    /// An atomic update goes on with a flag's release sequence. A store `may_end` it.
    fn write(
        &self,
        clocks: &mut BlockClocks,
        tables: &mut Tables<'_>,
        heads: &mut Heads,
        may_end: bool,
    ) {
        let (span, releases) = (self.access.span, self.access.access.ordering.releases);
        let head = |lane: usize| (span.address(lane), self.warp * WARP + lane);
        let (block, mut ending) = (clocks.block, LaneMask::NONE);
        if may_end {
            ending = span.lanes.filter(|&lane| !heads.contains(&head(lane))).collect();
        }
        let mut write = |lanes: LaneMask, release: &Release| {
            // What the GPU gets, a narrower scope needs for itself only if the kernel uses one.
            let mut release = release.clone();
            if !self.has_narrow_scopes {
                release.cta = Clock::EMPTY;
            } else if self.topology.blocks_per_cluster > 1 {
                release.cluster.join(&release.gpu);
            }
            for (address, lanes) in span.by_address(lanes) {
                let ends = !(ending & lanes).is_empty();
                if ends {
                    ending -= LaneMask::from_fn(|lane| span.address(lane) == address);
                }
                tables.put(address, block, &release, ends);
            }
        };
        if releases {
            // Otherwise the thread's next store there releases all of it again.
            if self.has_relaxed_stores || self.has_narrow_scopes {
                heads.extend(span.lanes.map(head));
            }
            return clocks.release(self.warp, span.lanes, self.scope, write);
        }
        let mut unfenced = span.lanes;
        for (lanes, release) in
            clocks.fenced(self.warp).filter(|(lanes, _)| !(*lanes & span.lanes).is_empty())
        {
            write(lanes & span.lanes, release);
            unfenced -= lanes;
        }
        if may_end {
            write(unfenced, &Release::default());
        }
    }
}
