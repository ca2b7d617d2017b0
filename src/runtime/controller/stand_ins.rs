//! Turns requests for objects into requests for their stand-ins, and keeps the store of those.

use super::{
    ReconcileRequest,
    stand_in::{Address, Carried, StandIn},
    triggers::reference,
};
use crate::runtime::{
    reflector::{ObjectRef, Store},
    watcher::Event,
};
use futures::{FutureExt, Stream, StreamExt, future::BoxFuture, stream};
use kube_client::Resource;
use kube_runtime::reflector::store as kube_store;
use std::{
    collections::VecDeque,
    sync::atomic::Ordering::Relaxed,
    task::{Context, Poll, Waker, ready},
};
use tokio::sync::mpsc;

/// Fewer stand-ins than this are not worth collecting.
const SLACK: usize = 32;

/// Keeps a stand-in for each object that has been requested, and collects those of objects that are gone.
pub(super) struct StandIns<K: Resource<DynamicType: Clone> + 'static> {
    real: Store<K>,
    reader: kube_store::Store<StandIn<K>>,
    /// Dropped if the real writer goes before its store is ready, which makes the applier fail as it should.
    writer: Option<kube_store::Writer<StandIn<K>>>,
    /// `None` once it has resolved.
    readiness: Option<BoxFuture<'static, bool>>,
    /// How many stand-ins may have become garbage since the last collection.
    debt: usize,
    real_len: usize,
    admitted: VecDeque<ReconcileRequest<StandIn<K>>>,
    /// Requests to be made again, now that their objects can be found. There is at most one for each stand-in.
    misdirected: mpsc::UnboundedReceiver<Address>,
    /// That of the first request.
    dyntype: Option<K::DynamicType>,
}

impl<K: Resource<DynamicType: Clone> + 'static> StandIns<K> {
    /// Also returns where to send the address of a request that was misdirected.
    pub fn new(real: Store<K>) -> (Self, mpsc::UnboundedSender<Address>) {
        let (writer, hub) = (kube_store::Writer::new(Carried(None)), real.hub().clone());
        let (sender, misdirected) = mpsc::unbounded_channel();
        let mut this = Self {
            real,
            reader: writer.as_reader(),
            writer: Some(writer),
            readiness: Some(async move { hub.synced().await }.boxed()),
            debt: 0,
            real_len: 0,
            admitted: VecDeque::new(),
            misdirected,
            dyntype: None,
        };
        // The applier looks at its store before it first polls its queue.
        this.keep_up(&mut Context::from_waker(Waker::noop()));
        (this, sender)
    }

    pub fn reader(&self) -> kube_store::Store<StandIn<K>> {
        self.reader.clone()
    }

    /// The queue for kube's applier, which finds a stand-in for each request in it.
    pub fn admit_all<E>(
        mut self,
        queue: impl Stream<Item = Result<ReconcileRequest<K>, E>>,
    ) -> impl Stream<Item = Result<ReconcileRequest<StandIn<K>>, E>> {
        let mut queue = Box::pin(queue);
        stream::poll_fn(move |cx| {
            if self.admitted.is_empty() {
                let request = match self.take_misdirected(cx) {
                    Some(request) => Poll::Ready(Some(Ok(request))),
                    None => queue.poll_next_unpin(cx),
                };
                self.keep_up(cx);
                let Some(request) = ready!(request).transpose()? else { return Poll::Ready(None) };
                self.admit(request);
            }
            Poll::Ready(self.admitted.pop_front().map(Ok))
        })
    }

    fn take_misdirected(&mut self, cx: &mut Context<'_>) -> Option<ReconcileRequest<K>> {
        let Poll::Ready(Some(Address { namespace, name })) = self.misdirected.poll_recv(cx) else { return None };
        let mut obj_ref = ObjectRef::new_with(&name, self.dyntype.clone()?);
        obj_ref.namespace = namespace.map(Into::into);
        Some(obj_ref.into())
    }

    /// Readdresses the request to each object that it means. If there is none yet, it goes as it is.
    fn admit(&mut self, ReconcileRequest { obj_ref, reason }: ReconcileRequest<K>) {
        self.dyntype.get_or_insert_with(|| obj_ref.dyntype.clone());
        let dyntype = Carried(Some(obj_ref.dyntype.clone()));
        let request = ReconcileRequest::<StandIn<K>> { obj_ref: obj_ref.into_kind_unchecked(dyntype), reason };
        let ObjectRef { namespace, name, extra, .. } = &request.obj_ref;
        let objects = self.real.locate(namespace.as_deref(), name, extra.uid.as_deref());
        for object in &objects {
            let mut obj_ref = match objects.len() {
                1 => request.obj_ref.clone(),
                _ => reference(object, request.obj_ref.dyntype.clone()),
            };
            obj_ref.namespace = Address::of(object, self.real.has_custom_keys()).namespace.map(Into::into);
            self.push(ReconcileRequest { obj_ref, reason: request.reason.clone() });
        }
        if objects.is_empty() {
            self.push(request);
        }
    }

    fn push(&mut self, request: ReconcileRequest<StandIn<K>>) {
        let ObjectRef { namespace, name, .. } = &request.obj_ref;
        // kube's store falls back to the name alone.
        let is_exact = |found: &StandIn<K>| found.address().namespace.as_deref() == namespace.as_deref();
        match self.reader.get(&request.obj_ref).filter(|found| is_exact(found)) {
            Some(stand_in) => stand_in.is_due.store(true, Relaxed),
            None => {
                let address = Address { namespace: namespace.as_deref().map(Into::into), name: name.as_str().into() };
                let stand_in = StandIn::new(address, true);
                self.write(if self.readiness.is_some() { Event::InitApply(stand_in) } else { Event::Apply(stand_in) });
                self.debt += 1;
            }
        }
        self.admitted.push_back(request);
    }

    /// Follows the readiness of the real store, and collects when that costs a constant for each change.
    fn keep_up(&mut self, cx: &mut Context<'_>) {
        if let Some(readiness) = &mut self.readiness {
            let Poll::Ready(is_ready) = readiness.poll_unpin(cx) else { return };
            (self.readiness, self.debt) = (None, 0);
            self.writer.take_if(|_| !is_ready);
            self.write(Event::InitDone);
        }
        let real_len = self.real.len();
        self.debt += std::mem::replace(&mut self.real_len, real_len).saturating_sub(real_len);
        if self.debt > self.reader.len() / 2 + SLACK {
            self.collect();
        }
    }

    /// Writes a new snapshot, since deletes would leave kube's table at its greatest size.
    fn collect(&mut self) {
        self.debt = 0;
        for stand_in in self.reader.state() {
            if stand_in.is_due.load(Relaxed) || stand_in.address().is_in(&self.real) {
                self.write(Event::InitApply(StandIn::clone(&stand_in)));
            }
        }
        self.write(Event::InitDone);
    }

    fn write(&mut self, event: Event<StandIn<K>>) {
        if let Some(writer) = &mut self.writer {
            writer.apply_watcher_event(&event);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::reflector::{store, store::Writer};
    use k8s_openapi::api::core::v1::ConfigMap;
    use kube_client::core::ObjectMeta;
    use std::sync::Arc;

    fn config_map(name: &str) -> ConfigMap {
        ConfigMap { metadata: ObjectMeta { name: Some(name.into()), ..Default::default() }, ..Default::default() }
    }

    fn ready() -> (StandIns<ConfigMap>, Writer<ConfigMap>) {
        let (reader, mut writer) = store();
        writer.apply_watcher_event(&Event::InitDone);
        (StandIns::new(reader).0, writer)
    }

    fn request(stand_ins: &mut StandIns<ConfigMap>, name: &str) -> ObjectRef<StandIn<ConfigMap>> {
        stand_ins.keep_up(&mut Context::from_waker(Waker::noop()));
        stand_ins.admit(ObjectRef::new(name).into());
        stand_ins.admitted.pop_front().unwrap().obj_ref
    }

    fn reconcile(stand_ins: &mut StandIns<ConfigMap>, name: &str) -> Option<Arc<ConfigMap>> {
        let key = request(stand_ins, name);
        stand_ins.reader.get(&key).unwrap().start(&stand_ins.real).ok()
    }

    #[test]
    fn stand_ins_of_objects_that_come_and_go_are_collected() {
        let (mut stand_ins, mut writer) = ready();
        writer.apply_watcher_event(&Event::Apply(config_map("lasting")));
        let lasting = request(&mut stand_ins, "lasting");
        assert!(reconcile(&mut stand_ins, "lasting").is_some());
        let awaited = request(&mut stand_ins, "yet-to-come");
        for number in 0..1000 {
            let name = format!("brief-{number}");
            writer.apply_watcher_event(&Event::Apply(config_map(&name)));
            assert!(reconcile(&mut stand_ins, &name).is_some());
            writer.apply_watcher_event(&Event::Delete(config_map(&name)));
            assert!(reconcile(&mut stand_ins, &format!("never-{number}")).is_none());
            assert!(stand_ins.reader.len() <= 3 * SLACK);
        }
        assert!(stand_ins.reader.get(&lasting).is_some() && stand_ins.reader.get(&awaited).is_some());
    }

    #[test]
    fn stand_ins_are_collected_when_the_store_empties_with_no_further_request() {
        let (mut stand_ins, mut writer) = ready();
        for name in (0..500).map(|number| number.to_string()) {
            writer.apply_watcher_event(&Event::Apply(config_map(&name)));
            assert!(reconcile(&mut stand_ins, &name).is_some());
        }
        assert_eq!(stand_ins.reader.len(), 500);
        writer.apply_watcher_event(&Event::InitDone);
        stand_ins.keep_up(&mut Context::from_waker(Waker::noop()));
        assert_eq!(stand_ins.reader.len(), 0);
    }
}
