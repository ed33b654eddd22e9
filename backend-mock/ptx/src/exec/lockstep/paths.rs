//! Where in the code a block's threads are. Those that are furthest behind run, as they do within a warp.

use crate::lanes::{RegisterFilter, ThreadMask, Writers};

#[derive(Debug)]
pub(super) struct Paths<'a> {
    pub active: ThreadMask,
    /// Where the nearest of the others are waiting.
    pub reconvergence: usize,
    /// The others by their instructions, the nearest last.
    waiting: Vec<(usize, ThreadMask)>,
    /// The registers that those may still read.
    kept: RegisterFilter,
    /// The same for threads that wait at each instruction.
    live: &'a [RegisterFilter],
}

impl<'a> Paths<'a> {
    pub(super) fn new(live: &'a [RegisterFilter]) -> Self {
        Self {
            active: ThreadMask::default(),
            reconvergence: 0,
            waiting: Vec::new(),
            kept: RegisterFilter::EMPTY,
            live,
        }
    }

    #[inline(always)]
    pub(super) fn start(&mut self, threads: usize) {
        self.active = ThreadMask::below(threads);
        self.waiting.clear();
        self.survey();
    }

    #[inline(always)]
    pub(super) fn writers(&self) -> Writers<'_> {
        Writers { threads: &self.active, kept: self.kept }
    }

    /// Sends `taking` to `target`, and the other active threads to `next`. Gives where the active ones then are.
    #[inline(always)]
    pub(super) fn split(&mut self, next: usize, target: usize, taking: &ThreadMask) -> usize {
        self.active.remove(taking);
        if target < next {
            let others = std::mem::replace(&mut self.active, taking.clone());
            self.park(next, &others);
        } else {
            self.park(target, taking);
        }
        self.survey();
        next.min(target)
    }

    /// The active threads, at `pc`, have reached or passed others. Gives where the active ones then are.
    #[inline(always)]
    pub(super) fn reconverge(&mut self, pc: usize) -> usize {
        if let Some((_, others)) = self.waiting.pop_if(|(at, _)| *at == pc) {
            self.active.add(&others);
            self.survey();
            return pc;
        }
        self.park(pc, &self.active.clone());
        self.take_next().unwrap_or(pc)
    }

    /// Puts the nearest threads that are waiting in the place of the active ones, and gives where they are.
    #[inline(always)]
    pub(super) fn take_next(&mut self) -> Option<usize> {
        let pc;
        (pc, self.active) = self.waiting.pop()?;
        self.survey();
        Some(pc)
    }

    #[inline(always)]
    fn park(&mut self, pc: usize, threads: &ThreadMask) {
        let place = self.waiting.iter().take_while(|(at, _)| *at > pc).count();
        match self.waiting.get_mut(place) {
            Some((at, others)) if *at == pc => others.add(threads),
            _ => self.waiting.insert(place, (pc, threads.clone())),
        }
    }

    #[inline(always)]
    fn survey(&mut self) {
        self.reconvergence = self.waiting.last().map_or(usize::MAX, |&(pc, _)| pc);
        self.kept = RegisterFilter::EMPTY;
        for (pc, _) in &self.waiting {
            self.kept |= self.live[*pc];
        }
    }
}
