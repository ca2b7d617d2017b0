//! Shards on servers that ignore `shardSelector`, so that the client does all the filtering.

use crate::{
    cluster::Cluster,
    collection::{Collection, contents},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ApiResource;
use kube_informer::Shard;
use std::time::Duration;

#[tokio::test]
#[ignore = "needs KUBEBUILDER_ASSETS"]
async fn four_shards_hold_each_of_4000_objects_once_and_are_balanced() {
    let cluster = Cluster::new().await;
    let maps = Collection::in_default_namespace(cluster.client(), &ApiResource::erase::<ConfigMap>(&()));
    maps.create_many(4000).await;
    let shards = [0, 1, 2, 3].map(|index| maps.informer().watch(|watch| watch.shard(Shard::by_uid(index, 4).unwrap())));
    let shards = shards.map(|builder| builder.spawn());
    for shard in &shards {
        shard.wait_for_sync_within(Duration::from_secs(60)).await.unwrap();
    }
    let sizes = shards.each_ref().map(|shard| shard.store().len());
    println!("the shards hold {sizes:?}");
    assert_eq!(sizes.iter().sum::<usize>(), 4000);
    assert!(contents(shards.iter().flat_map(|shard| shard.store().list())) == maps.fresh_list().await);
    // The server draws the UIDs. The bound is 3.7 standard deviations, which chance passes once in 1,000 runs.
    assert!(sizes.iter().all(|size| (900..=1100).contains(size)), "{sizes:?}");
}
