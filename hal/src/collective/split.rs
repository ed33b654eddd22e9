//! Dividing the ranks of a communicator among new ones.

use super::{Communicator, Options, UniqueId};
use crate::runtime::capture;
use crate::{Result, Stream};

impl Communicator {
    /// Makes a communicator of the ranks that give the same `color`, in the order of their `key`s and then
    /// of their ranks here. One that gives `None` gets none. The new one has the same timeouts, and is
    /// independent of this one.
    ///
    /// Every rank has to call it. They exchange their colors on `stream`, which it waits for.
    #[track_caller]
    pub fn split(&self, stream: &Stream, color: Option<u32>, key: i32) -> Result<Option<Self>> {
        let own = self.membership();
        let options = Options::new().timeout(own.timeout).join_timeout(own.join_timeout);
        self.split_with(stream, color, key, options)
    }

    /// Like [`split`](Self::split), for a communicator with other `options`.
    #[track_caller]
    pub fn split_with(
        &self,
        stream: &Stream,
        color: Option<u32>,
        key: i32,
        options: Options,
    ) -> Result<Option<Self>> {
        let device = self.device();
        device.call("Communicator::split", |call| {
            capture::forbid()?;
            let exchange = |own: &[i64]| {
                let (own, all) = (stream.upload(own)?, stream.alloc(own.len() * self.ranks())?);
                self.on(stream).all_gather_as(call, own.view(), all.view())?;
                stream.download(&all)
            };
            let own_color = color.map_or(-1, i64::from);
            let choices = exchange(&[own_color, key.into()])?;
            let mut members = Vec::from_iter(0..self.ranks());
            members.retain(|rank| color.is_some() && choices[2 * rank] == own_color);
            members.sort_by_key(|rank| choices[2 * rank + 1]);
            let new_rank = members.iter().position(|&rank| rank == self.rank());

            // An id that nobody joins would be listened on for good, so only new ranks 0 make one.
            let own_id = match new_rank {
                Some(0) => UniqueId::new(device)?.to_bytes(),
                _ => [0; UniqueId::BYTES],
            };
            let ids = exchange(&bytemuck::pod_collect_to_vec(&own_id))?;
            let ids: &[[u8; UniqueId::BYTES]] = bytemuck::cast_slice(&ids);
            let join = |rank| {
                let id = UniqueId::from_bytes(ids[members[0]]);
                options.join_as(device, call, &id, rank, members.len())
            };
            new_rank.map(join).transpose()
        })
    }
}
