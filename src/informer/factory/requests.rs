//! How a request gets its informers: for as long as the factory runs, or for as long as it has a share in them.

use super::{
    Collection, Extent, Identity, InformerFactory,
    members::{Member, Members},
    settings::{AnyBuilder, Resolved},
};
use crate::{
    error::{Error, ErrorKind},
    informer::Informer,
};
use kube_client::{Resource, core::DynamicObject};
use std::sync::Arc;
use tokio::time::Instant;

/// One count on an informer of a factory. The last to be dropped stops it, unless a plain request has had it too.
pub(in crate::informer) struct Share {
    factory: InformerFactory,
    pub identity: Identity,
    pub informer: Informer<DynamicObject>,
}

impl InformerFactory {
    /// Gets the informers of a plain request, each with its namespace.
    pub(super) fn pin<K: 'static>(&self, resolved: Resolved) -> Result<Vec<(String, Informer<K>)>, Error> {
        let is_strict = self.0.settings.is_strict;
        let empty_list = |identity: &Identity| {
            format!("the list of namespaces for {identity} is empty; name `ALL_NAMESPACES` if you mean all of them")
        };
        // So that a refused request leaves no informers behind.
        for (_, builder) in &resolved.parts {
            let identity = Identity::of::<K>(builder);
            if resolved.is_from_empty_list && is_strict {
                return Err(Error::new(ErrorKind::InvalidInput, empty_list(&identity)));
            }
            self.0.members.lock().find(&identity, builder, is_strict)?;
        }
        let pin_part = |(extent, builder): (Extent, AnyBuilder)| {
            let (identity, mut was_pinned) = (Identity::of::<K>(&builder), false);
            let pin = |member: &mut Member| was_pinned = std::mem::replace(&mut member.is_pinned, true);
            let informer = self.obtain(&identity, builder, pin)?;
            if !was_pinned {
                if resolved.is_from_empty_list {
                    tracing::warn!("mirroring the whole cluster: {}", empty_list(&identity));
                }
                self.see_to_latecomer(&identity);
            }
            Ok((extent.namespace, informer.cast()))
        };
        resolved.parts.into_iter().map(pin_part).collect()
    }

    /// Starts an informer that has missed `start`, or else makes its health say so.
    fn see_to_latecomer(&self, identity: &Identity) {
        let mut members = self.0.members.lock();
        if !members.has_started {
            return;
        }
        if self.0.settings.is_strict {
            drop(members);
            return self.start_one(identity);
        }
        if let Some(member) = members.get_mut(identity).filter(|member| member.unstarted.is_some()) {
            let message =
                format!("{identity} was asked for after `InformerFactory::start`, which must be called again");
            *member.informer.shared().remark.lock() = Some(Error::new(ErrorKind::NotCurrent, message));
        }
        drop(members);
        self.0.changed.notify_waiters();
    }

    fn start_one(&self, identity: &Identity) {
        let scheduled = self.0.members.lock().schedule_one(identity, Instant::now());
        if let Some((run, delay)) = scheduled {
            run.spawn_after(delay);
            self.0.changed.notify_waiters();
        }
    }

    /// Takes a share in each informer of a collection. New ones wait for [`Share::start`].
    pub(in crate::informer) fn share<K: Resource + 'static>(
        &self,
        collection: &Collection<K>,
    ) -> Result<Vec<(Extent, Arc<Share>)>, Error> {
        let Resolved { parts, is_from_empty_list } = self.0.settings.resolve(collection)?;
        let share_part = |(extent, builder): (Extent, AnyBuilder)| {
            let identity = Identity::of::<K>(&builder);
            let informer = self.obtain(&identity, builder, |member| member.holds += 1)?;
            Ok((extent, Arc::new(Share { factory: self.clone(), identity, informer })))
        };
        parts.into_iter().filter(|_| !is_from_empty_list).map(share_part).collect()
    }

    /// Finds or makes the informer. `claim` runs under the same lock, so that nothing retires it in between.
    fn obtain(
        &self,
        identity: &Identity,
        builder: AnyBuilder,
        claim: impl FnOnce(&mut Member),
    ) -> Result<Informer<DynamicObject>, Error> {
        let mut members = self.0.members.lock();
        let Some(member) = members.find(identity, &builder, self.0.settings.is_strict)? else {
            let mut member = Member::new(identity.clone(), builder);
            claim(&mut member);
            let informer = member.informer.clone();
            _ = informer.shared().monitor.group_changed.set(self.0.changed.clone());
            let leaving = members.insert(member);
            drop(members);
            drop(leaving);
            return Ok(informer);
        };
        claim(member);
        let dropped = member.dropped_setting(&builder);
        let dropped = dropped.filter(|dropped| member.last_warning.replace(dropped.clone()).as_ref() != Some(dropped));
        member.note_indexes(&builder);
        let informer = member.informer.clone();
        drop(members);
        if let Some(dropped) = dropped {
            tracing::warn!("a setting of a later request is dropped: {dropped}");
        }
        for (name, index) in builder.indexes {
            // It fails only if the name is taken, which is how requests share an index.
            _ = informer.store().add_index(name, index);
        }
        Ok(informer)
    }
}

impl Share {
    pub fn start(&self) {
        self.factory.start_one(&self.identity);
    }

    /// Gives the member if this was the last claim on it. After a shutdown there is none, and so the files are kept.
    fn release(&self, members: &mut Members) -> Option<Member> {
        let is_ours = |member: &&mut Member| Arc::ptr_eq(member.informer.shared(), self.informer.shared());
        let member = members.get_mut(&self.identity).filter(is_ours)?;
        member.holds -= 1;
        if member.holds > 0 || member.is_pinned { None } else { members.retire_one(&self.identity) }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let leaving = self.release(&mut self.factory.0.members.lock());
        if let Some(member) = leaving {
            member.stop_for_good();
        }
    }
}
