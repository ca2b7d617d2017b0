//! kube-runtime's applier reads only from its own kind of store, so it gets one that holds a name for each object.

use super::ReconcileRequest;
use crate::runtime::{
    reflector::{ObjectRef, Store},
    watcher::Event,
};
use futures::{FutureExt, future::BoxFuture};
use kube_client::{Resource, core::ObjectMeta};
use kube_runtime::reflector::store as kube_store;
use std::{
    borrow::Cow,
    hash::{Hash, Hasher},
    marker::PhantomData,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
};

/// Fewer stand-ins than this are not worth collecting.
const SLACK: usize = 32;

/// Has the kind of `K`, so that spans and errors read as they do with kube-runtime.
pub(super) struct StandIn<K> {
    name: Box<str>,
    namespace: Option<Box<str>>,
    /// A request waits for its turn. Its object may yet arrive, so the stand-in must stay.
    is_due: AtomicBool,
    /// kube's writer takes the key from this and then stores a clone, which leaves it out.
    meta: Option<Box<ObjectMeta>>,
    kind: PhantomData<fn() -> K>,
}

impl<K: Resource> StandIn<K> {
    fn new(namespace: Option<&str>, name: &str, is_due: bool) -> Self {
        let meta = ObjectMeta { name: Some(name.into()), namespace: namespace.map(Into::into), ..Default::default() };
        let (name, namespace) = (name.into(), namespace.map(Into::into));
        Self { name, namespace, is_due: is_due.into(), meta: Some(Box::new(meta)), kind: PhantomData }
    }

    /// Decodes the object for a reconcile. That read does not count, or every busy object would stay decoded.
    pub fn start(&self, store: &Store<K>) -> Option<Arc<K>> {
        self.is_due.store(false, Relaxed);
        store.lookup(self.namespace.as_deref(), &self.name, false)
    }

    pub fn real_key(mut key: ObjectRef<Self>) -> ObjectRef<K> {
        let dyntype = key.dyntype.0.take().expect("every request carries its type");
        key.into_kind_unchecked(dyntype)
    }
}

impl<K> Clone for StandIn<K> {
    fn clone(&self) -> Self {
        let (name, namespace) = (self.name.clone(), self.namespace.clone());
        Self { name, namespace, is_due: self.is_due.load(Relaxed).into(), meta: None, kind: PhantomData }
    }
}

impl<K: Resource> Resource for StandIn<K> {
    type DynamicType = Carried<K::DynamicType>;
    type Scope = K::Scope;

    fn kind(dyntype: &Self::DynamicType) -> Cow<'_, str> {
        dyntype.0.as_ref().map(K::kind).unwrap_or_default()
    }

    fn group(dyntype: &Self::DynamicType) -> Cow<'_, str> {
        dyntype.0.as_ref().map(K::group).unwrap_or_default()
    }

    fn version(dyntype: &Self::DynamicType) -> Cow<'_, str> {
        dyntype.0.as_ref().map(K::version).unwrap_or_default()
    }

    fn api_version(dyntype: &Self::DynamicType) -> Cow<'_, str> {
        dyntype.0.as_ref().map(K::api_version).unwrap_or_default()
    }

    fn plural(dyntype: &Self::DynamicType) -> Cow<'_, str> {
        dyntype.0.as_ref().map(K::plural).unwrap_or_default()
    }

    fn meta(&self) -> &ObjectMeta {
        static EMPTY: LazyLock<ObjectMeta> = LazyLock::new(ObjectMeta::default);
        self.meta.as_deref().unwrap_or(&EMPTY)
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.meta.get_or_insert_default()
    }
}

/// The dynamic type of a request. kube's writer needs one too, before any request has come, so all are equal.
#[derive(Clone, Debug)]
pub(super) struct Carried<T>(Option<T>);

impl<T> PartialEq for Carried<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> Eq for Carried<T> {}

impl<T> Hash for Carried<T> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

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
}

impl<K: Resource<DynamicType: Clone> + 'static> StandIns<K> {
    pub fn new(real: Store<K>) -> Self {
        let writer = kube_store::Writer::new(Carried(None));
        let hub = real.hub().clone();
        let readiness = Some(async move { hub.synced().await }.boxed());
        let mut this = Self { real, reader: writer.as_reader(), writer: Some(writer), readiness, debt: 0, real_len: 0 };
        // The applier looks at its store before it first polls its queue.
        this.keep_up(&mut Context::from_waker(Waker::noop()));
        this
    }

    pub fn reader(&self) -> kube_store::Store<StandIn<K>> {
        self.reader.clone()
    }

    /// Makes sure that the applier finds a stand-in for the request.
    pub fn admit(&mut self, request: ReconcileRequest<K>) -> ReconcileRequest<StandIn<K>> {
        let dyntype = Carried(Some(request.obj_ref.dyntype.clone()));
        let obj_ref = request.obj_ref.into_kind_unchecked(dyntype);
        let namespace = obj_ref.namespace.as_deref();
        match self.reader.get(&obj_ref).filter(|found| found.namespace.as_deref() == namespace) {
            Some(stand_in) => stand_in.is_due.store(true, Relaxed),
            None => {
                let stand_in = StandIn::new(namespace, &obj_ref.name, true);
                self.write(if self.readiness.is_some() { Event::InitApply(stand_in) } else { Event::Apply(stand_in) });
                self.debt += 1;
            }
        }
        ReconcileRequest { obj_ref, reason: request.reason }
    }

    /// Follows the readiness of the real store, and collects when that costs a constant for each change.
    pub fn keep_up(&mut self, cx: &mut Context<'_>) {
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
            let (namespace, is_due) = (stand_in.namespace.as_deref(), stand_in.is_due.load(Relaxed));
            if is_due || self.real.contains(namespace, &stand_in.name) {
                self.write(Event::InitApply(StandIn::new(namespace, &stand_in.name, is_due)));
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

    fn config_map(name: &str) -> ConfigMap {
        ConfigMap { metadata: ObjectMeta { name: Some(name.into()), ..Default::default() }, ..Default::default() }
    }

    fn ready() -> (StandIns<ConfigMap>, Writer<ConfigMap>) {
        let (reader, mut writer) = store();
        writer.apply_watcher_event(&Event::InitDone);
        (StandIns::new(reader), writer)
    }

    fn request(stand_ins: &mut StandIns<ConfigMap>, name: &str) -> ObjectRef<StandIn<ConfigMap>> {
        stand_ins.keep_up(&mut Context::from_waker(Waker::noop()));
        stand_ins.admit(ObjectRef::new(name).into()).obj_ref
    }

    fn reconcile(stand_ins: &mut StandIns<ConfigMap>, name: &str) -> Option<Arc<ConfigMap>> {
        let key = request(stand_ins, name);
        stand_ins.reader.get(&key).unwrap().start(&stand_ins.real)
    }

    #[test]
    fn kubes_writer_files_a_stand_in_under_its_name_and_keeps_no_metadata() {
        let (mut stand_ins, _writer) = ready();
        let key = request(&mut stand_ins, "a");
        let stored = stand_ins.reader.get(&key).unwrap();
        assert_eq!((&*stored.name, &stored.meta), ("a", &None));
        assert_eq!(key.to_string(), ObjectRef::<ConfigMap>::new("a").to_string());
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
