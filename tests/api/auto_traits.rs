//! Auto traits are part of the API, and a private field can take one away unnoticed. These checks fail at compile time.

use kube_informer::{reflector::*, testing::ApiServer, workqueue::*, *};
use std::time::Duration;

/// Neither `Send`, `Sync` nor `Unpin`.
type Local = (std::rc::Rc<()>, std::marker::PhantomPinned);

const fn is_shareable<T: Send + Sync + Unpin>() {}
const fn is_movable<T: Send + Unpin>() {}

const _: () = {
    is_shareable::<(Informer<Local>, InformerSet<Local>, Store<Local>, MutationCache<Local>)>();
    is_shareable::<(Listener<Local>, Follower<Local>, Event<Local>, Object<Local>)>();
    is_shareable::<(InformerBuilder<Local>, Collection<Local>, ListenerOptions<Local>, Index<Local>)>();
    is_shareable::<(InformerFactory, FactoryBuilder, Registration, Owner, Selector, CacheFile)>();
    is_shareable::<(Error, Health, Stats, WatchOptions, Shard, ApiServer)>();
    is_shareable::<(WorkQueue, Builder, Guard, AddOptions)>();
    is_shareable::<(DynamicSet<Local>, Hold<Local>, Next)>();
    is_movable::<(EventHandler<Local>, Run, Reflector)>();
};

fn _futures_can_be_spawned(
    informer: Informer<Local>,
    set: InformerSet<Local>,
    (dynamic, hold): (DynamicSet<Local>, Hold<Local>),
    factory: InformerFactory,
    registration: Registration,
    queue: WorkQueue,
    (reflector, mut sink): (Reflector, impl Sink + Send),
) {
    fn is_send(_: impl Send) {}
    let time = Duration::ZERO;
    is_send((informer.wait_for_sync(), informer.wait_for_sync_within(time), informer.save(), set.wait_for_sync()));
    is_send((informer.shutdown(), informer.shutdown_within(time), informer.follow("").until(|_| true)));
    is_send((factory.wait_for_sync(), factory.wait_for_sync_within(time)));
    is_send((factory.shutdown(), factory.shutdown_within(time), registration.wait_for_sync()));
    is_send((queue.get(), queue.flush(), queue.shut_down_with_drain(), queue.run(1, async |_| Ok::<(), Error>(()))));
    is_send((dynamic.wait_for_sync_within(time), dynamic.wait_until_current(), hold.wait_for_sync()));
    is_send((factory.shutdown_without_drain(time), factory.remove_unused_cache_files(""), registration.flush()));
    is_send((queue.shut_down_without_drain(), queue.run_until(1, async {}, async |_| Ok::<_, Error>(Next::Done))));
    is_send((registration.shutdown(), reflector.run(&mut sink)));
}
