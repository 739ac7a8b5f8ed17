//! Is it ours?

use super::Inquiry;
use crate::model::{Blocker, Instance};
use crate::policy::{View, case::SKEW};

/// An instance without our tags never gets this far, since its node's identity is not known.
pub fn to_terminate(Inquiry { case, proposal, view, .. }: &mut Inquiry) -> Result<(), Blocker> {
    let instance = case.instance().filter(|_| proposal.want.terminates());
    instance.and_then(|instance| view.off_limits(instance)).map_or(Ok(()), |why| Err(Blocker::OffLimits(why)))
}

/// While a node's identity is unknown, every instance that could be its is kept.
pub fn and_no_nodes(orphan: &Instance, view: &View) -> Result<(), Blocker> {
    let gaps = &view.gaps;
    Blocker::UnreadableNode.when(gaps.unreadable || gaps.nameless_since >= Some(orphan.launched))?;
    // A fleet's instances carry a token of EC2's own.
    let is_ordered = view.cluster.orders().iter().any(|order| view.now.mark(orphan.launched) + SKEW >= order.placed);
    let is_young = view.now.age(orphan.launched) < view.config.timeouts.drain_hold;
    Blocker::BootingNode.when(is_ordered || gaps.boots_nameless && is_young)
}
