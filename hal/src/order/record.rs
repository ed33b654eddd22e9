//! One remembered access, and when it can be forgotten.

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use smallvec::SmallVec;

use super::Point;
use crate::backend::Access;
use crate::sync::Mutex;

/// A call of the user's: its name and its place in their source.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub(crate) operation: &'static str,
    pub(crate) site: &'static Location<'static>,
}

impl Call {
    #[track_caller]
    pub(crate) fn here(operation: &'static str) -> Self {
        Self { operation, site: Location::caller() }
    }
}

/// The point of a command, and the call that issued it.
#[derive(Debug)]
pub(crate) struct Stamp<L> {
    pub(crate) point: Point<L>,
    pub(crate) call: Call,
}

impl<L> Stamp<L> {
    fn set(&mut self, point: &Point<L>, call: Call) {
        self.point.clone_from(point);
        self.call = call;
    }
}

impl<L> Clone for Stamp<L> {
    fn clone(&self) -> Self {
        Self { point: self.point.clone(), call: self.call }
    }
}

/// One stamp shared by all the accesses of a command that is issued again and again on one lane.
///
/// Moving the stamp renews all those accesses at once. Only the ones that another command has
/// disturbed since need a new check, so a replay's cost does not grow with its buffers.
#[derive(Debug)]
pub(crate) struct Repeat<L> {
    stamp: Mutex<Stamp<L>>,
    disturbed: Mutex<Vec<usize>>,
    ended: AtomicBool,
}

impl<L> Repeat<L> {
    /// Which of a command's `count` accesses have to be checked and recorded to issue it at `point`,
    /// given its `latest` repeat.
    pub(crate) fn due(
        latest: &Option<Arc<Self>>,
        point: &Point<L>,
        count: usize,
    ) -> SmallVec<[usize; 8]> {
        match latest {
            Some(repeat) if repeat.is_on(point) => SmallVec::from_slice(&repeat.disturbed.lock()),
            _ => (0..count).collect(),
        }
    }

    /// Issues the command at `point`, and returns the repeat to record its due accesses in.
    pub(crate) fn issue<'a>(
        latest: &'a mut Option<Arc<Self>>,
        point: &Point<L>,
        call: Call,
    ) -> &'a Arc<Self> {
        if let Some(elsewhere) = latest.take_if(|repeat| !repeat.is_on(point)) {
            elsewhere.end();
        }
        let repeat = latest.get_or_insert_with(|| {
            let stamp = Mutex::new(Stamp { point: point.clone(), call });
            Arc::new(Self { stamp, disturbed: Mutex::default(), ended: AtomicBool::new(false) })
        });
        repeat.stamp.lock().set(point, call);
        repeat.disturbed.lock().clear();
        repeat
    }

    fn is_on(&self, point: &Point<L>) -> bool {
        self.stamp.lock().point.shares_timeline(point)
    }

    /// Declares that it will not be issued again, so that its records can be forgotten like any others.
    pub(crate) fn end(&self) {
        self.ended.store(true, Ordering::Relaxed);
    }
}

/// The time of a new access.
#[derive(Debug)]
pub(crate) struct When<'a, L> {
    pub(crate) point: &'a Point<L>,
    pub(crate) call: Call,
    /// The repeat that the access belongs to, and its index there.
    pub(crate) repeat: Option<(&'a Arc<Repeat<L>>, usize)>,
}

#[derive(Debug)]
enum Time<L> {
    Once(Stamp<L>),
    /// `watch` is the index to report at the first disturbance.
    Repeated {
        repeat: Arc<Repeat<L>>,
        watch: Option<usize>,
    },
}

#[derive(Debug)]
pub(super) struct Record<L> {
    pub(super) access: Access,
    time: Time<L>,
}

/// Whether two accesses to the same bytes need an order.
#[inline]
pub(crate) fn conflict(a: Access, b: Access) -> bool {
    a != b || a == Access::Write
}

impl<L> Record<L> {
    fn new(access: Access, when: &When<'_, L>) -> Self {
        let time = match when.repeat {
            None => Time::Once(Stamp { point: when.point.clone(), call: when.call }),
            Some((repeat, at)) => Time::Repeated { repeat: Arc::clone(repeat), watch: Some(at) },
        };
        Self { access, time }
    }

    #[inline]
    pub(super) fn with_stamp<R>(&self, look: impl FnOnce(&Stamp<L>) -> R) -> R {
        match &self.time {
            Time::Once(stamp) => look(stamp),
            Time::Repeated { repeat, .. } => look(&repeat.stamp.lock()),
        }
    }

    /// Tells the record's repeat, if it has one, that its next issue needs a check.
    pub(super) fn disturb(&mut self) {
        if let Time::Repeated { repeat, watch } = &mut self.time {
            repeat.disturbed.lock().extend(watch.take());
        }
    }

    /// Meets a later access that has passed the check. Returns whether the record still matters.
    ///
    /// `covers` says that the later access includes all of this record's bytes. Whatever would
    /// conflict with a record that is forgotten here conflicts with the later access instead.
    fn survives(&mut self, access: Access, when: &When<'_, L>, covers: bool) -> bool {
        let is_own = matches!((&self.time, when.repeat),
            (Time::Repeated { repeat, .. }, Some((own, _))) if Arc::ptr_eq(repeat, own));
        if is_own {
            return !(covers && (access == Access::Write || access == self.access));
        }
        if conflict(self.access, access) {
            self.disturb();
        }
        let replaces = covers && (access == Access::Write || access == self.access);
        self.is_watched()
            || !self.with_stamp(|Stamp { point, .. }| {
                point.is_observed() || (replaces && when.point.follows(point))
            })
    }

    /// Whether nothing can conflict with it any more.
    pub(super) fn is_over(&self) -> bool {
        !self.is_watched() && self.with_stamp(|stamp| stamp.point.is_observed())
    }

    /// Whether its repeat counts on it to stand for the next issue too.
    fn is_watched(&self) -> bool {
        matches!(&self.time,
            Time::Repeated { repeat, watch: Some(_) } if !repeat.ended.load(Ordering::Relaxed))
    }
}

impl<L> Clone for Record<L> {
    fn clone(&self) -> Self {
        let time = match &self.time {
            Time::Once(stamp) => Time::Once(stamp.clone()),
            Time::Repeated { repeat, watch } => {
                Time::Repeated { repeat: Arc::clone(repeat), watch: *watch }
            }
        };
        Self { access: self.access, time }
    }
}

impl<L> PartialEq for Record<L> {
    fn eq(&self, other: &Self) -> bool {
        self.access == other.access
            && match (&self.time, &other.time) {
                (Time::Once(a), Time::Once(b)) => a.point == b.point,
                (
                    Time::Repeated { repeat: a, watch: i },
                    Time::Repeated { repeat: b, watch: j },
                ) => Arc::ptr_eq(a, b) && i == j,
                _ => false,
            }
    }
}

/// The accesses to some bytes that a later one may still conflict with.
pub(super) type Records<L> = SmallVec<[Record<L>; 2]>;

/// Shows `records` a later access, and forgets those that no longer matter.
pub(super) fn meet<L>(records: &mut Records<L>, access: Access, when: &When<'_, L>, covers: bool) {
    records.retain(|record| record.survives(access, when, covers));
}

/// Adds an access to all the bytes of `records`.
#[inline]
pub(super) fn add<L>(records: &mut Records<L>, access: Access, when: &When<'_, L>) {
    // A loop on one stream repeats its last access, and moving that record allocates nothing.
    let repeated =
        records.iter_mut().enumerate().find_map(|(index, record)| match &mut record.time {
            Time::Once(stamp)
                if record.access == access && stamp.point.shares_timeline(when.point) =>
            {
                Some((index, stamp))
            }
            _ => None,
        });
    let Some((moved, stamp)) = repeated.filter(|_| when.repeat.is_none()) else {
        meet(records, access, when, true);
        return records.push(Record::new(access, when));
    };
    stamp.set(when.point, when.call);
    for index in (0..records.len()).rev().filter(|&index| index != moved) {
        if !records[index].survives(access, when, true) {
            records.remove(index);
        }
    }
}
